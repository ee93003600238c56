"""Operators that combine elements along axes."""

import math

from ...ir import builder
from ...ir.graph import BOOL, INT32, INT64, Node, constant, require
from ..lowerings import activations, indexing, movement, reductions
from . import views
from .call import TorchCall, aten

FUNCTIONS = {"sum": "sum", "prod": "prod", "amax": "max", "amin": "min", "any": "max", "all": "min"}


def _axes(x: Node, dim: list[int] | None) -> list[int]:
    """No axes stand for all of them. A scalar may be reduced along an axis that it lacks."""
    return sorted({builder.axis_of(x, axis) for axis in dim}) if dim and x.rank else list(range(x.rank))


def _kept(result: Node, axes: list[int], keepdim: bool) -> Node:
    return result if keepdim else movement.squeeze(result, axes)


@aten(*FUNCTIONS)
def reduce(call: TorchCall, x: Node, dim: list[int] | None = None, keepdim: bool = False) -> Node:
    is_logical = call.name in ("any", "all")
    axes = [] if is_logical and dim == [] else _axes(x, dim)
    terms = builder.cast(x, BOOL) if is_logical else call.promoted(x)
    return _kept(reductions.reduce_any_size(FUNCTIONS[call.name], terms, axes), axes, keepdim)


@aten("mean")
def mean(call: TorchCall, x: Node, dim: list[int] | None = None, keepdim: bool = False) -> Node:
    return builder.reduce("mean", call.promoted(x), _axes(x, dim), keepdim)


@aten("count_nonzero")
def count_nonzero(x: Node, dim: list[int] | None = None) -> Node:
    return builder.reduce("sum", builder.cast(builder.cast(x, BOOL), INT32), _axes(x, dim), keep_axes=False)


@aten("max", "min")
def extreme(
    call: TorchCall, x: Node, other: Node | None = None, dim: int | None = None, keepdim: bool = False
) -> list[Node]:
    if other:
        return [builder.binary(call.name, call.promoted(x), call.promoted(other))]
    values = builder.reduce(call.name, x, _axes(x, None if dim is None else [dim]), keepdim)
    return [values, arg_extreme(call, x, dim, keepdim)] if call.needs(1) else [values]


@aten("aminmax")
def both_extremes(x: Node, dim: list[int] | None = None, keepdim: bool = False) -> list[Node]:
    return [builder.reduce(function, x, _axes(x, dim), keepdim) for function in ("min", "max")]


@aten("argmax", "argmin")
def arg_extreme(call: TorchCall, x: Node, dim: int | None = None, keepdim: bool = False) -> Node:
    smallest = call.name.endswith("min")
    if dim is None or not x.rank:
        return builder.reshape(indexing.arg_max(views.flatten(x), 0, INT64, smallest), [1] * x.rank * keepdim)
    return indexing.arg_max(x, dim, INT64, smallest, keepdim)


@aten("median", note="NaN sorts last")
def median(x: Node, dim: int | None = None, keepdim: bool = False) -> list[Node]:
    """Of the two in the middle, the lower."""
    x, axis = (views.flatten(x), 0) if dim is None else (x, builder.axis_of(x, dim))
    count = (x.shape[axis] + 1) // 2
    require(count, "an empty axis has no median")
    lower_half = indexing.top_k(x, count, axis, smallest=True)
    return [_kept(builder.narrow(part, axis, count - 1, count), [axis], keepdim) for part in lower_half]


@aten("var", "std", "var_mean", "std_mean")
def variance(
    call: TorchCall,
    x: Node,
    dim: list[int] | None = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Node]:
    axes, lost = _axes(x, dim), float(unbiased) if correction is None else correction
    average = builder.reduce("mean", x, axes)
    centred = builder.sub(x, average)
    spread = builder.reduce("mean", builder.mul(centred, centred), axes)
    if lost:
        count = builder.cast(constant(math.prod(x.shape[axis] for axis in axes)), x.dtype)
        spread = builder.mul(spread, builder.div(count, builder.clip(builder.sub(count, lost), 0)))
    spread = builder.unary("sqrt", spread) if call.name.startswith("std") else spread
    return [_kept(result, axes, keepdim) for result in (spread, average)]


@aten("linalg_vector_norm")
def vector_norm(call: TorchCall, x: Node, ord: float = 2, dim: list[int] | None = None, keepdim: bool = False) -> Node:
    return _kept(reductions.p_norm(call.promoted(x), _axes(x, dim), ord), _axes(x, dim), keepdim)


@aten("norm", "frobenius_norm")
def norm(call: TorchCall, x: Node, p: float | None = None, dim: list[int] | None = None, keepdim: bool = False) -> Node:
    return vector_norm(call, x, 2 if p is None else p, dim, keepdim)


@aten("linalg_norm", note="of vectors, and Frobenius's")
def linalg_norm(
    call: TorchCall, x: Node, ord: float | str | None = None, dim: list[int] | None = None, keepdim: bool = False
) -> Node:
    if ord is None or isinstance(ord, str) or len(_axes(x, dim)) != 1:
        require(ord in (None, "fro"), f"the matrix norm of order {ord} is not supported")
        return vector_norm(call, x, 2, dim, keepdim)
    return vector_norm(call, x, ord, dim, keepdim)


@aten("logsumexp", "special_logsumexp")
def log_sum_exp(call: TorchCall, x: Node, dim: list[int], keepdim: bool = False) -> Node:
    return _kept(activations.log_sum_exp(call.promoted(x), _axes(x, dim)), _axes(x, dim), keepdim)


@aten("cumsum")
def cumulative_sum(call: TorchCall, x: Node, dim: int) -> Node:
    return indexing.cumulative_sum(call.promoted(x), dim)


@aten("cumprod")
def cumulative_product(call: TorchCall, x: Node, dim: int) -> Node:
    return reductions.cumulative_product(call.promoted(x), dim)


@aten("diff")
def difference(
    call: TorchCall, x: Node, n: int = 1, dim: int = -1, prepend: Node | None = None, append: Node | None = None
) -> Node:
    x = builder.concat([call.promoted(part) for part in (prepend, x, append) if part], dim)
    for _ in range(n):
        x = builder.sub(builder.narrow(x, dim, 1, None), builder.narrow(x, dim, 0, -1))
    return x
