"""Operators that produce or consume indices."""

import math

from ...errors import ModelError
from ...ir import builder
from ...ir.graph import INT64, Node, constant, require
from ..lowerings import counts, indexing, masks
from ..lowerings.movement import align_to_axis, unstack
from ..lowerings.scatter import SCATTER_NOTE, scatter
from .call import OPERATORS, OnnxCall, to_compute_type

SCATTER_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "mean"}


@OPERATORS.add("Gather")
def gather(call: OnnxCall) -> Node:
    return builder.gather(call.input(0), call.input(1), call.attribute("axis"))


@OPERATORS.add("GatherElements")
def gather_elements(call: OnnxCall) -> Node:
    return indexing.gather_elements(call.input(0), call.input(1), call.attribute("axis"))


@OPERATORS.add("GatherND")
def gather_nd(call: OnnxCall) -> Node:
    return indexing.gather_nd(call.input(0), call.input(1), call.attribute("batch_dims", 0))


@OPERATORS.add("Scatter", "ScatterElements", note=SCATTER_NOTE)
def scatter_elements(call: OnnxCall) -> Node:
    x = call.input(0)
    return _scatter(call, x, 1, indexing.element_offsets(x, call.input(1), call.attribute("axis")))


@OPERATORS.add("ScatterND", note=SCATTER_NOTE)
def scatter_nd(call: OnnxCall) -> Node:
    x, indices = call.input(0), call.input(1)
    return _scatter(call, x, math.prod(x.shape[builder.size_of(indices, -1) :]), indexing.nd_offsets(x, indices))


def _scatter(call: OnnxCall, x: Node, width: int, offsets: Node) -> Node:
    reduction = call.enum_attribute("reduction", "none", *SCATTER_REDUCTIONS)
    return scatter(x, width, offsets, call.input(2), SCATTER_REDUCTIONS.get(reduction))


@OPERATORS.add("TensorScatter")
def tensor_scatter(call: OnnxCall) -> Node:
    cache, update = call.input(0), call.input(1)
    axis = builder.axis_of(cache, call.attribute("axis"))
    starts = align_to_axis(call.input(2), 0, cache) if call.has(2) else constant(0, INT64)
    positions = builder.sub(align_to_axis(builder.arange(cache.shape[axis], INT64), axis, cache), starts)
    if call.enum_attribute("mode", "linear", "circular") == "circular":
        positions = builder.binary("mod", positions, cache.shape[axis])
    nearest = builder.binary("min", builder.clip(positions, 0), builder.size_of(update, axis) - 1)
    updated = indexing.gather_elements(update, builder.broadcast(nearest, cache.shape), axis)
    return builder.where(builder.binary("equal", positions, nearest), updated, cache)


@OPERATORS.add("ArgMax", "ArgMin")
def arg_max(call: OnnxCall) -> Node:
    keep_axis, last = bool(call.attribute("keepdims")), bool(call.attribute("select_last_index"))
    return indexing.arg_max(call.input(0), call.attribute("axis"), INT64, call.kind == "ArgMin", keep_axis, last)


@OPERATORS.add("TopK")
def top_k(call: OnnxCall) -> list[Node]:
    x, axis = call.input(0), call.attribute("axis")
    count = (
        counts.one_count(call.raw_input(1), "count", builder.size_of(x, axis)) if call.has(1) else call.attribute("k")
    )
    values, indices = indexing.top_k(x, count, axis, not call.attribute("largest", 1))
    return [values, builder.cast(indices, INT64)]


@OPERATORS.add("OneHot")
def one_hot(call: OnnxCall) -> Node:
    indices, depth = builder.cast(to_compute_type(call.raw_input(0)), INT64), call.integer(1, "depth")
    if call.opset >= 11:
        indices = builder.where(builder.binary("less", indices, 0), builder.add(indices, depth), indices)
    require(builder.size_of(call.input(2), 0) == 2, "its values must be a pair: off and on")
    off, on = unstack(call.input(2), 0)
    return indexing.one_hot(indices, depth, on, off, call.attribute("axis"))


@OPERATORS.add("ReverseSequence")
def reverse_sequence(call: OnnxCall) -> Node:
    time_axis, batch_axis = call.attribute("time_axis"), call.attribute("batch_axis")
    return indexing.reverse_sequence(call.input(0), call.input(1), time_axis, batch_axis)


@OPERATORS.add("Compress")
def compress(call: OnnxCall) -> Node:
    x, mask, axis = call.input(0), call.input(1), call.attribute("axis")
    return masks.compress(builder.reshape(x, [x.size]), mask, 0) if axis is None else masks.compress(x, mask, axis)


@OPERATORS.add("NonZero")
def non_zero(call: OnnxCall) -> Node:
    return masks.true_coordinates(call.input(0), axis=0)


@OPERATORS.add("Unique", shape_from_data=True, note="never; cut the model before it")
def unique(call: OnnxCall) -> Node:
    raise ModelError("the shape of its output depends on the input data")
