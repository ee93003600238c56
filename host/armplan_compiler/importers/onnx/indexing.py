"""Operators that produce or consume indices."""

import math

import numpy as np

from ...errors import ModelError
from ...ir import build
from ...ir.graph import INT32, INT64, Node, constant, require
from ..lowerings import indexing
from ..lowerings.movement import align_to_axis, unstack
from .call import OPERATORS, OnnxCall, to_compute_type
from .reductions import identity_element

LARGEST_SCATTER = 1 << 22
SCATTER_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "sum"}
SCATTER_NOTE = "with a reduction, or indices that depend on the data, only small tensors"


@OPERATORS.add("Gather")
def gather(call: OnnxCall) -> Node:
    return build.gather(call.input(0), call.input(1), call.attribute("axis"))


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
    return _scatter(call, x, math.prod(x.shape[build.size_of(indices, -1) :]), indexing.nd_offsets(x, indices))


def _scatter(call: OnnxCall, x: Node, width: int, offsets: Node) -> Node:
    """Lowers a scatter to a gather: each row of x looks for the updates whose offset names it."""
    if not offsets.size or not x.size:
        return x
    rows, updates = build.reshape(x, (-1, width)), build.reshape(call.input(2), (offsets.size, width))
    count, reduction = rows.shape[0], call.enum_attribute("reduction", "none", *SCATTER_REDUCTIONS)
    own, updated = np.arange(count, dtype=INT32), np.arange(count, count + offsets.size, dtype=INT32)
    if reduction == "none" and offsets.data is not None:
        own[offsets.data.reshape(-1)] = updated
        return build.reshape(build.gather(build.concat([rows, updates], 0), constant(own)), x.shape)

    work = count * offsets.size * (1 if reduction == "none" else width)
    require(work <= LARGEST_SCATTER, "it is too large, unless its indices are constant and it has no reduction")
    matches = build.binary("equal", build.reshape(offsets, (1, -1)), own[:, None])
    if reduction == "none":
        latest = build.reduce("max", build.where(matches, constant(updated), constant(own[:, None])), [1])
        return build.reshape(build.gather(build.concat([rows, updates], 0), latest), x.shape)
    function = SCATTER_REDUCTIONS[reduction]
    terms = build.where(build.reshape(matches, (count, -1, 1)), updates, identity_element(function, x.dtype))
    result = build.reduce(function, build.concat([build.reshape(rows, (count, 1, width)), terms], 1), [1], False)
    if reduction == "mean":
        counts = build.add(build.reduce("sum", build.cast(matches, x.dtype), [1]), 1)
        result = build.binary("div" if x.dtype.kind == "f" else "floor_div", result, counts)
    return build.reshape(result, x.shape)


@OPERATORS.add("TensorScatter")
def tensor_scatter(call: OnnxCall) -> Node:
    cache, update = call.input(0), call.input(1)
    axis = build.axis_of(cache, call.attribute("axis"))
    starts = align_to_axis(call.input(2), 0, cache) if call.has(2) else constant(0, INT64)
    positions = build.sub(align_to_axis(build.arange(cache.shape[axis], INT64), axis, cache), starts)
    if call.enum_attribute("mode", "linear", "circular") == "circular":
        positions = build.binary("mod", positions, cache.shape[axis])
    nearest = build.binary("min", build.clip(positions, 0), build.size_of(update, axis) - 1)
    updated = indexing.gather_elements(update, build.broadcast(nearest, cache.shape), axis)
    return build.where(build.binary("equal", positions, nearest), updated, cache)


@OPERATORS.add("ArgMax", "ArgMin")
def arg_max(call: OnnxCall) -> Node:
    keep_axis, last = bool(call.attribute("keepdims")), bool(call.attribute("select_last_index"))
    return indexing.arg_max(call.input(0), call.attribute("axis"), INT64, call.kind == "ArgMin", keep_axis, last)


@OPERATORS.add("TopK")
def top_k(call: OnnxCall) -> list[Node]:
    count = call.integer(1, "count") if call.has(1) else call.attribute("k")
    values, indices = indexing.top_k(call.input(0), count, call.attribute("axis"), not call.attribute("largest", 1))
    return [values, build.cast(indices, INT64)]


@OPERATORS.add("OneHot")
def one_hot(call: OnnxCall) -> Node:
    indices, depth = build.cast(to_compute_type(call.raw_input(0)), INT64), call.integer(1, "depth")
    if call.opset >= 11:
        indices = build.where(build.binary("less", indices, 0), build.add(indices, depth), indices)
    require(build.size_of(call.input(2), 0) == 2, "its values must be a pair: off and on")
    off, on = unstack(call.input(2), 0)
    return indexing.one_hot(indices, depth, on, off, call.attribute("axis"))


@OPERATORS.add("ReverseSequence")
def reverse_sequence(call: OnnxCall) -> Node:
    time_axis, batch_axis = call.attribute("time_axis"), call.attribute("batch_axis")
    return indexing.reverse_sequence(call.input(0), call.input(1), time_axis, batch_axis)


@OPERATORS.add("Compress", note="a constant condition")
def compress(call: OnnxCall) -> Node:
    x, axis = call.input(0), call.attribute("axis")
    kept = constant(np.flatnonzero(call.constant(1, "condition, which decides the shape of its output,")))
    return build.gather(build.reshape(x, [-1]), kept) if axis is None else build.gather(x, kept, axis)


@OPERATORS.add("NonZero", shape_from_data=True)
def non_zero(call: OnnxCall) -> Node:
    return constant(np.argwhere(call.constant(0, "input")).T, INT64)


@OPERATORS.add("NonMaxSuppression", "Unique", shape_from_data=True, note="never; cut the model before it")
def selection(call: OnnxCall) -> Node:
    raise ModelError("the shape of its output depends on the input data")
