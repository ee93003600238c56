"""Operators that give a tensor with some of its elements replaced, or combined with others."""

import math
from collections.abc import Callable

import numpy as np

from ...ir import builder, ops
from ...ir.graph import BOOL, INT32, Input, Node, apply, constant, placeholder, require
from ...ir.ops.movement import count_of, indices_from
from ..core.checks import look_up
from ..lowerings import indexing, movement
from ..lowerings.reductions import identity_element
from ..lowerings.scatter import SCATTER_NOTE, scatter
from . import views
from .call import Subgraph, TorchCall, aten
from .creation import fitted
from .elementwise import scaled
from .indexing import Subscript

REDUCTIONS = {
    "sum": "sum",
    "add": "sum",
    "prod": "prod",
    "multiply": "prod",
    "mean": "mean",
    "amax": "max",
    "amin": "min",
}


def overwritten(x: Node, view: Callable[[Node], Node], value: Node) -> Node:
    """x after `view(x)[...] = value`. The view is taken of a placeholder, and its nodes are undone one by one."""
    steps: list[Node] = []
    node = view(placeholder(x.name, x.shape, x.dtype))
    if not node.size:
        return x
    value = fitted(value, node)
    while not isinstance(node.op, Input):
        require(node.op.moves_data, "it writes through a view that is not supported; clone() the tensor first")
        steps.insert(0, node)
        node = node.inputs[0]
    sources = [x]
    for step in steps[:-1]:
        sources.append(apply(step.op, sources[-1], *step.inputs[1:]))
    for step, source in reversed(list(zip(steps, sources, strict=False))):
        value = _undone(step, source, value)
    return value


def _undone(step: Node, source: Node, value: Node) -> Node:
    match step.op:
        case ops.Reshape():
            return builder.reshape(value, source.shape)
        case ops.Transpose(order):
            return builder.transpose(value, np.argsort(order))
        case ops.Slice(ranges):
            axis, *others = (i for i, kept in enumerate(ranges) if kept != indices_from(0, source.shape[i]))
            if not others and ranges[axis].step == 1:
                start, stop = ranges[axis].start, ranges[axis].start + count_of(ranges[axis])
                before, after = builder.narrow(source, axis, 0, start), builder.narrow(source, axis, stop, None)
                return builder.concat([before, value, after], axis)
    positions = apply(step.op, builder.reshape(builder.arange(source.size), source.shape), *step.inputs[1:])
    return scatter(source, 1, positions, value)


def write_through_view(call: TorchCall, x: Node, value: Node, view: Subgraph) -> Node:
    return overwritten(x, lambda stand_in: call.run_subgraph(view, [stand_in])[0], value)


@aten("slice_scatter")
def slice_scatter(
    x: Node, src: Node, dim: int = 0, start: int | Node | None = None, end: int | Node | None = None, step: int = 1
) -> Node:
    if isinstance(start, Node) or isinstance(end, Node):
        require(step == 1, "its bounds depend on the input data, and its step is not 1")
        return overwritten(x, lambda x: views.narrow(x, dim, start or 0, builder.size_of(src, dim)), src)
    return overwritten(x, lambda x: builder.narrow(x, dim, start, end, step), src)


@aten("select_scatter")
def select_scatter(x: Node, src: Node, dim: int, index: int | Node) -> Node:
    return overwritten(x, lambda x: views.select(x, dim, index), src)


@aten("diagonal_scatter")
def diagonal_scatter(x: Node, src: Node, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Node:
    return overwritten(x, lambda x: views.diagonal(x, offset, dim1, dim2), src)


@aten("as_strided_scatter", note="within a tensor that has no gaps in memory")
def as_strided_scatter(
    call: TorchCall, x: Node, src: Node, size: list[int], stride: list[int], storage_offset: int | None = None
) -> Node:
    return overwritten(x, lambda x: views.as_strided(call, x, size, stride, storage_offset), src)


@aten("fill_diagonal", note="of a matrix")
def fill_diagonal(x: Node, fill_value: Node, wrap: bool = False) -> Node:
    require(x.rank == 2 and not wrap, "it is supported only for a matrix, without wrap")
    return diagonal_scatter(x, fill_value)


@aten("diag_embed")
def diag_embed(x: Node, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Node:
    side = builder.size_of(x, -1) + abs(offset)
    matrices = diagonal_scatter(movement.filled((*x.shape[:-1], side, side), 0, x.dtype), x, offset, -2, -1)
    return views.move_axes(matrices, [-2, -1], [dim1, dim2])


@aten("diag")
def diag(x: Node, diagonal: int = 0) -> Node:
    return diag_embed(x, diagonal) if x.rank == 1 else views.diagonal(x, diagonal)


@aten("index_put", "_unsafe_index_put", note=SCATTER_NOTE)
def index_put(x: Node, indices: list[Node | None], values: Node, accumulate: bool = False) -> Node:
    masks = [(axis, index) for axis, index in enumerate(indices) if index]
    if len(masks) == 1 and masks[0][1].dtype == BOOL and values.size == 1:
        (axis, mask), value = masks[0], builder.reshape(builder.cast(values, x.dtype), ())
        chosen = builder.reshape(mask, mask.shape + (1,) * (x.rank - axis - mask.rank))
        return builder.where(chosen, builder.add(x, value) if accumulate else value, x)
    return _put(x, Subscript(x, indices), values, "sum" if accumulate else None)


def _put(x: Node, subscript: Subscript, values: Node, reduction: str | None = None) -> Node:
    axes, offsets, first = subscript.axes, subscript.offsets, subscript.first_result_axis
    rows = views.move_axes(x, axes, list(range(len(axes))))
    rest = rows.shape[len(axes) :]
    updates = fitted(values, placeholder(x.name, (*rest[:first], *offsets.shape, *rest[first:]), x.dtype))
    updates = views.move_axes(updates, list(range(first, first + offsets.rank)), list(range(offsets.rank)))
    return views.move_axes(scatter(rows, math.prod(rest), offsets, updates, reduction), list(range(len(axes))), axes)


def _along(x: Node, dim: int, index: Node) -> Subscript:
    return Subscript(x, [*[None] * builder.axis_of(x, dim), builder.reshape(index, [index.size])])


@aten("index_copy")
def index_copy(x: Node, dim: int, index: Node, source: Node) -> Node:
    return _put(x, _along(x, dim, index), source)


@aten("index_fill")
def index_fill(x: Node, dim: int, index: Node, value: Node) -> Node:
    return _put(x, _along(x, dim, index), value)


@aten("index_add", note=SCATTER_NOTE)
def index_add(x: Node, dim: int, index: Node, source: Node, alpha: Node | None = None) -> Node:
    return _put(x, _along(x, dim, index), scaled(source, alpha), "sum")


@aten("scatter", "scatter_add", "scatter_reduce", note=SCATTER_NOTE)
def scatter_elements(
    call: TorchCall,
    x: Node,
    dim: int,
    index: Node,
    src: Node | None = None,
    value: Node | None = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> Node:
    require(src or value, "its values are missing")
    updates = value or builder.select(src or x, *map(slice, index.shape))
    updates, offsets = builder.broadcast(call.promoted(updates), index.shape), indexing.element_offsets(x, index, dim)
    reduction = "sum" if call.name == "scatter_add" else reduce and look_up(REDUCTIONS, reduce, "reduction")
    if include_self or not reduction:
        return scatter(x, 1, offsets, updates, reduction)
    function = "sum" if reduction == "mean" else reduction
    result = scatter(builder.broadcast(identity_element(function, x.dtype), x.shape), 1, offsets, updates, function)
    hits = scatter(movement.filled(x.shape, 0, x.dtype), 1, offsets, movement.filled(index.shape, 1, x.dtype), "sum")
    if reduction == "mean":
        result = builder.binary("div" if x.dtype.kind == "f" else "floor_div", result, hits)
    return builder.where(builder.cast(hits, BOOL), result, x)


@aten("masked_scatter")
def masked_scatter(x: Node, mask: Node, source: Node) -> Node:
    flags = builder.reshape(builder.cast(builder.broadcast(mask, x.shape), INT32), [x.size])
    places = builder.binary("max", builder.sub(indexing.cumulative_sum(flags, 0), 1), constant(0, INT32))
    return builder.where(mask, builder.gather(views.flatten(source), builder.reshape(places, x.shape)), x)
