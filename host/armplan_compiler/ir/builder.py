"""NumPy-like functions that make nodes. They normalise axes and dtypes, and make no node that does nothing."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import limits
from ..errors import LengthError, ModelError
from . import ops
from .graph import BOOL, FLOAT32, INT32, INT64, Array, Constant, DType, Node, Sizes, apply, constant, require
from .ops.elementwise import BITWISE, COMPARISONS, broadcast_shapes
from .ops.movement import Indices, indices_from
from .sizes import SymbolicSize, as_size, capacity, difference, least, maximum, minimum, varies
from .weights import scales_of

Operand: TypeAlias = Node | ArrayLike


def known(node: Node, what: str) -> Array:
    """The value of an operand that must not depend on the model's inputs."""
    if isinstance(node.op, Sizes):
        raise LengthError(
            f"its {what} must be fixed when compiling, but is {list(node.op.values)}. Fix that with --dim"
        )
    if node.data is None:
        raise ModelError(f"its {what} must be known when compiling, but depends on the input data")
    require(node.dtype.kind not in "OSUc", f"its {what} must hold plain numbers")
    return node.data


def known_scalar(node: Node, what: str) -> Any:
    """The Python number in a constant operand of one element."""
    require(node.size == 1, f"its {what} must be one number, not a tensor of shape {list(node.shape)}")
    return known(node, what).item()


def known_sizes(node: Node, what: str) -> list[Any]:
    """The elements of an operand that may depend on lengths, but not on the data."""
    return list(node.op.values) if isinstance(node.op, Sizes) else list(known(node, what).reshape(-1).tolist())


def axis_of(x: Node, axis: int) -> int:
    require(-x.rank <= axis < x.rank, f"{list(x.shape)} has no axis {axis}")
    return int(axis) % x.rank


def size_of(x: Node, axis: int) -> int:
    return x.shape[axis_of(x, axis)]


def integer_range(dtype: DType) -> tuple[int, int]:
    require(dtype.kind in "iu", f"it needs an integer type, not {dtype}")
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def cast(x: Node, dtype: DTypeLike) -> Node:
    return x if x.dtype == dtype else apply(ops.Cast(np.dtype(dtype)), x)


def widened(x: Node) -> Node:
    """In the nearest dtype that has arithmetic: float32, int32 or int64."""
    if x.dtype.kind == "f":
        return cast(x, FLOAT32)
    require(x.dtype.name != "uint64", "arithmetic on uint64 is not supported")
    return cast(x, INT32 if np.can_cast(x.dtype, INT32) else INT64)


def unary(function: str, x: Node) -> Node:
    return cast(apply(ops.Unary(function), x if x.dtype == BOOL else widened(x)), x.dtype)


def binary(function: str, a: Operand, b: Operand) -> Node:
    """A plain number or array takes the dtype of the other operand."""
    dtype = a.dtype if isinstance(a, Node) else b.dtype if isinstance(b, Node) else FLOAT32
    x, y = (_as_node(operand, dtype) for operand in (a, b))
    require(x.dtype == y.dtype, f"{function} of {x.dtype} and {y.dtype}: the types must match")
    if dtype != BOOL or function not in BITWISE:
        x, y = widened(x), widened(y)
    result = apply(ops.Binary(function), x, y)
    return result if function in COMPARISONS else cast(result, dtype)


def _as_node(operand: Operand, dtype: DType) -> Node:
    if isinstance(operand, Node):
        return operand
    return cast(constant(operand, INT32), dtype) if isinstance(operand, SymbolicSize) else constant(operand, dtype)


def add(a: Operand, b: Operand) -> Node:
    return binary("add", a, b)


def sub(a: Operand, b: Operand) -> Node:
    return binary("sub", a, b)


def mul(a: Operand, b: Operand) -> Node:
    return binary("mul", a, b)


def div(a: Operand, b: Operand) -> Node:
    return binary("div", a, b)


def clip(x: Node, low: float = -math.inf, high: float = math.inf) -> Node:
    if (low, high) == (-math.inf, math.inf):
        return x
    if x.dtype.kind == "f":
        return cast(apply(ops.Clip(float(low), float(high)), widened(x)), x.dtype)
    lowest, highest = integer_range(x.dtype)
    return binary("min", binary("max", x, max(low, lowest)), min(high, highest))


def where(condition: Node, chosen: Node, otherwise: Node) -> Node:
    return apply(ops.Where(), condition, chosen, otherwise)


def reshape(x: Node, shape: Iterable[int]) -> Node:
    """One size may be -1."""
    sizes = tuple(map(as_size, shape))
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) and least(rest) >= 0 and x.size % rest == 0:
        sizes = tuple(x.size // rest if size == -1 else size for size in sizes)
    if isinstance(x.op, ops.Reshape):
        x = x.inputs[0]
    return x if sizes == x.shape else apply(ops.Reshape(sizes), x)


def transpose(x: Node, order: Iterable[int]) -> Node:
    axes = tuple(axis_of(x, axis) for axis in order)
    return x if axes == tuple(range(x.rank)) else apply(ops.Transpose(axes), x)


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.rank) if axis != axis_of(x, source)]
    order.insert(axis_of(x, destination), source)
    return transpose(x, order)


def select(x: Node, *slices: slice) -> Node:
    """x[slices], as Python reads it."""
    require(len(slices) <= x.rank, f"{len(slices)} slices are too many for {list(x.shape)}")
    require(all(part.step != 0 for part in slices), "a slice's step cannot be 0")
    padded = [*slices, *[slice(None)] * (x.rank - len(slices))]
    ranges = tuple(map(sliced, x.shape, padded))
    return x if ranges == tuple(indices_from(0, size) for size in x.shape) else apply(ops.Slice(ranges), x)


def sliced(size: int, part: slice) -> Indices:
    if not varies(size, part.start, part.stop):
        return range(size)[part]
    step = int(part.step or 1)
    first, last = (0, size) if step > 0 else (-1, size - 1)

    def clamped(index: int | None, default: int) -> int:
        if index is None:
            return default
        return minimum(maximum(as_size(index) + (size if index < 0 else 0), first), last)

    start, stop = (clamped(part.start, first), clamped(part.stop, last))
    if step < 0:
        start, stop = clamped(part.start, last), clamped(part.stop, first)
    span = difference(stop, start)
    return indices_from(start, maximum((span + step - (1 if step > 0 else -1)) // step, 0), step)


def narrow(x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
    return select(x, *[slice(None)] * axis_of(x, axis), slice(start, stop, step))


def arange(count: int, dtype: DTypeLike = INT32) -> Node:
    limits.require_tensor([capacity(count)], itemsize=8)
    return narrow(constant(np.arange(capacity(count)), dtype), 0, 0, count)


def broadcast(x: Node, shape: Iterable[int]) -> Node:
    sizes = tuple(map(as_size, shape))
    x = reshape(x, (1,) * (len(sizes) - x.rank) + x.shape)
    return x if x.shape == sizes else apply(ops.Broadcast(sizes), x)


def gather(x: Node, indices: Node, axis: int = 0) -> Node:
    axis, indices = axis_of(x, axis), widened(indices)
    require(may_index(indices, x.shape[axis]), f"an index is outside axis {axis} of {list(x.shape)}")
    return apply(ops.Gather(axis), x, indices)


def may_index(indices: Node, size: int) -> bool:
    """Constant indices must be inside the axis at its least length.

    The first and the last element of an axis that may be empty are allowed too, since models take those under a
    condition that it is not.
    """
    reach = max(least(size), min(capacity(size), 1))
    return indices.data is None or bool(((-reach <= indices.data) & (indices.data < reach)).all())


def concat(parts: Sequence[Node], axis: int) -> Node:
    require(parts, "there is nothing to join")
    parts = [part for part in parts if part.size] or parts
    if len(parts) == 1:
        return parts[0]
    op = ops.Concat(axis_of(parts[0], axis))
    whole = apply(op, *parts)
    steps = [part.op.step for part in parts if isinstance(part.op, Constant) and part.op.step is not None]
    return (
        constant(whole.data, step=op.evaluate(*steps)) if whole.data is not None and len(steps) == len(parts) else whole
    )


def pad(x: Node, pads: Iterable[Sequence[int]], value: float = 0) -> Node:
    """Negative pads crop."""
    pairs = [(as_size(before), as_size(after)) for before, after in pads]
    require(len(pairs) <= x.rank, f"{len(pairs)} pairs of pads are too many for {list(x.shape)}")
    crops_what_varies = any(
        varies(size, amount) and least(amount) < 0
        for size, pair in zip(x.shape, pairs, strict=False)
        for amount in pair
    )
    if crops_what_varies:  # In some runs, the crop may reach into the other side's padding.
        grown = pad(x, [(maximum(before, 0), maximum(after, 0)) for before, after in pairs], value)
        return cropped_after_padding(grown, x.shape, pairs)
    x = select(
        x,
        *(
            slice(maximum(-before, 0), maximum(size + minimum(after, 0), 0) if least(after) < 0 else None)
            for size, (before, after) in zip(x.shape, pairs, strict=False)
        ),
    )
    added = tuple((maximum(before, 0), maximum(after, 0)) for before, after in pairs)
    return apply(ops.Pad(added, np.asarray(value).astype(x.dtype).item()), x) if any(map(any, added)) else x


def cropped_after_padding(grown: Node, shape: Sequence[int], pads: Sequence[Sequence[int]]) -> Node:
    """Applies the negative pads to a tensor of this shape that has had the positive ones.

    It asks for the final sizes, so that n rows padded by 300 - n are known to be 300.
    """
    starts = [maximum(-before, 0) for before, _ in pads]
    sizes = [maximum(size + sum(pair), 0) for size, pair in zip(shape, pads, strict=False)]
    return select(grown, *(slice(start, start + size) for start, size in zip(starts, sizes, strict=True)))


def reduce(function: str, x: Node, axes: Iterable[int], keep_axes: bool = True) -> Node:
    chosen = tuple(sorted({axis_of(x, axis) for axis in axes}))
    if not chosen:
        return x
    result = cast(apply(ops.Reduce(function, chosen), widened(x)), x.dtype)
    return result if keep_axes else reshape(result, (size for axis, size in enumerate(x.shape) if axis not in chosen))


def softmax(x: Node, axis: int = -1) -> Node:
    return cast(apply(ops.Softmax(axis_of(x, axis)), widened(x)), x.dtype)


def conv(x: Node, weights: Node, bias: Node | None, window: ops.Window, groups: int = 1) -> Node:
    """A channels-last image by constant weights [output channels, height, width, input channels per group]."""
    filters = known(weights, "weights").astype(FLOAT32, copy=False)
    require(filters.ndim == 4 and filters.size and groups > 0, f"weights {list(filters.shape)} are not a 2-D filter")
    shifts = np.zeros(len(filters), FLOAT32) if bias is None else known(bias, "bias").astype(FLOAT32).reshape(-1)
    op = ops.Conv(filters, shifts, window, groups, weight_scales=_weight_scales(weights))
    return cast(apply(op, widened(x)), x.dtype)


def _weight_scales(weights: Node) -> Array | None:
    if not isinstance(weights.op, Constant) or weights.op.step is None:
        return None
    scales = scales_of(weights.op.step.reshape(weights.shape[0], -1))
    return scales if scales is None or scales.ndim == 1 or weights.shape[1:3] == (1, 1) else None


def dense(x: Node, weights: Node, bias: Node | None = None) -> Node:
    """The last axis of x by constant weights [outputs, inputs]."""
    require(weights.rank == 2 and x.rank, f"cannot multiply {list(x.shape)} by weights {list(weights.shape)}")
    image = x if x.rank == 4 else reshape(x, (1, math.prod(x.shape[:-1]), 1, x.shape[-1]))
    filters = reshape(weights, (weights.shape[0], 1, 1, weights.shape[1]))
    return reshape(conv(image, filters, bias, ops.Window()), (*x.shape[:-1], weights.shape[0]))


def matmul(a: Node, b: Node) -> Node:
    """As NumPy's."""
    require(a.rank and b.rank, "cannot multiply scalars as matrices")
    if b.rank == 1:
        return reshape(matmul(a, reshape(b, (-1, 1))), a.shape[:-1])
    if a.rank == 1:
        return reshape(matmul(reshape(a, (1, -1)), b), (*b.shape[:-2], b.shape[-1]))
    if b.data is not None and a.dtype.kind == "f" and b.size == math.prod(b.shape[-2:]):
        if not b.size:  # A convolution cannot have an empty filter, and an empty sum is zero.
            require(a.shape[-1] == b.shape[-2], f"cannot multiply {list(a.shape)} by {list(b.shape)}")
            batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
            return broadcast(constant(0, a.dtype), (*batch, a.shape[-2], b.shape[-1]))
        product = dense(a, transpose(reshape(b, b.shape[-2:]), (1, 0)))
        return reshape(product, (1,) * (b.rank - a.rank) + product.shape)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return cast(apply(ops.MatMul(), *(broadcast(widened(x), batch + x.shape[-2:]) for x in (a, b))), a.dtype)
