"""Operators that make tensors from sizes and numbers, and those that copy or convert one."""

import math

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT64, Node, constant, require
from ...ir.sizes import varies
from ..core.checks import look_up, with_min_rank, with_rank
from ..lowerings import indexing, movement
from .call import TorchCall, aten

COSINE_WINDOWS = {"hann_window": (0.5, 0.5, 0), "hamming_window": (0.54, 0.46, 0), "blackman_window": (0.42, 0.5, 0.08)}


@aten("full", "new_full", "full_like", "fill")
def full(
    call: TorchCall,
    x: Node | None = None,
    size: list[int] | None = None,
    fill_value: Node | None = None,
    value: Node | None = None,
) -> Node:
    number, shape = fill_value or value, x.shape if size is None and x else size
    require(number and shape is not None, "its size or its value is missing")
    assert number and shape is not None
    return builder.broadcast(call.promoted(builder.reshape(number, ())), shape)


@aten("ones", "new_ones", "ones_like")
def ones(call: TorchCall, x: Node | None = None, size: list[int] | None = None) -> Node:
    return full(call, x, size, constant(1))


@aten("zeros", "new_zeros", "zeros_like", "zero")
@aten("empty", "new_empty", "empty_like", "empty_strided", "new_empty_strided", "empty_permuted", note="gives zeros")
def zeros(
    call: TorchCall,
    x: Node | None = None,
    size: list[int] | None = None,
    stride: list[int] | None = None,
    physical_layout: list[int] | None = None,
) -> Node:
    return full(call, x, size, constant(0))


@aten("scalar_tensor")
def scalar_tensor(s: Node) -> Node:
    return s


@aten("arange", note="bounds that are constants or lengths")
def arange(call: TorchCall, end: int | float, start: int | float = 0, step: int | float = 1) -> Node:
    if varies(start, end, step):  # type: ignore[arg-type]
        return indexing.varying_range(constant(start), constant(end), constant(step), call.dtype)
    start_, end_, step_ = np.array([start, end, step])
    return indexing.arithmetic_range(start_, end_, step_, call.dtype)


@aten("linspace")
def linspace(start: Node, end: Node, steps: int) -> Node:
    limits.require_tensor([steps], itemsize=8)
    if start.data is not None and end.data is not None and start.size == end.size == 1:
        return constant(np.linspace(start.data.item(), end.data.item(), steps), FLOAT32)
    start, end = builder.cast(start, FLOAT32), builder.cast(end, FLOAT32)
    return builder.add(start, builder.mul(builder.sub(end, start), np.linspace(0, 1, steps)))


@aten("eye")
def eye(n: int, m: int | None = None) -> Node:
    return builder.binary("equal", indexing.diagonal_numbers(n, n if m is None else m), 0)


@aten(*COSINE_WINDOWS)
def cosine_window(call: TorchCall, window_length: int, periodic: bool = True) -> Node:
    limits.require_tensor([window_length], itemsize=8)
    angles = 2 * math.pi * np.arange(window_length) / max(window_length - (not periodic), 1)
    a, b, c = COSINE_WINDOWS[call.name]
    return constant(a - b * np.cos(angles) + c * np.cos(2 * angles) if window_length != 1 else [1], FLOAT32)


@aten("tril", "triu")
def triangle(call: TorchCall, x: Node, diagonal: int = 0) -> Node:
    numbers = indexing.diagonal_numbers(*with_min_rank(x, 2).shape[-2:])
    bounds = (diagonal, numbers) if call.name == "triu" else (numbers, diagonal)
    return builder.where(builder.binary("less_equal", *bounds), x, constant(0, x.dtype))


@aten("one_hot", note="with num_classes")
def one_hot(x: Node, num_classes: int) -> Node:
    require(num_classes > 0, "its number of classes depends on the input data; give it num_classes")
    return indexing.one_hot(x, num_classes, constant(1, INT64), constant(0, INT64))


@aten("meshgrid")
def meshgrid(tensors: list[Node], indexing: str = "ij") -> list[Node]:
    axes = list(range(len(tensors)))
    if look_up({"ij": False, "xy": True}, indexing, "indexing"):
        axes[:2] = axes[1::-1]
    shape = [tensors[axis].size for axis in axes]
    vectors = (
        builder.reshape(x, (x.size, *[1] * (len(axes) - 1 - axis))) for x, axis in zip(tensors, axes, strict=True)
    )
    return [builder.broadcast(vector, shape) for vector in vectors]


@aten("cartesian_prod")
def cartesian_product(tensors: list[Node]) -> Node:
    columns = [builder.reshape(grid, [grid.size]) for grid in meshgrid([with_rank(x, 1) for x in tensors])]
    return columns[0] if len(columns) == 1 else movement.stack(columns, 1)


@aten(
    "alias",
    "alias_copy",
    "clone",
    "contiguous",
    "detach",
    "detach_copy",
    "lift_fresh",
    "lift_fresh_copy",
    "resolve_conj",
    "positive",
)
@aten("to", "_to_copy", "type_as", note="every float type is computed as float32")
def same_values(x: Node, other: Node | None = None) -> Node:
    return x


@aten("copy")
def copy(x: Node, src: Node) -> Node:
    return fitted(src, x)


def fitted(value: Node, target: Node) -> Node:
    """Prepares a value for assignment, which also drops its surplus leading axes of size 1."""
    value = movement.squeeze(builder.cast(value, target.dtype), range(value.rank - target.rank))
    return builder.broadcast(value, target.shape)
