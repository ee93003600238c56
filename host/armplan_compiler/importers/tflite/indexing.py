"""Operators that produce or consume indices."""

import numpy as np

from ...ir import builder
from ...ir.graph import INT32, Node, constant, require
from ...ir.sizes import maximum, minimum
from ..lowerings import counts, indexing, masks
from ..lowerings.movement import align_to_axis, with_part
from ..lowerings.scatter import scatter_nd_sum, sum_into_rows
from .call import OPERATORS, TfliteCall


@OPERATORS.add("ARG_MAX", "ARG_MIN")
def arg_max(call: TfliteCall) -> Node:
    smallest = call.operation.kind == "ARG_MIN"
    return indexing.arg_max(call.input(0), call.integer(1, "axis"), call.output_dtype, smallest)


@OPERATORS.add("TOPK_V2")
def topk_v2(call: TfliteCall) -> list[Node]:
    values, indices = indexing.top_k(x := call.input(0), counts.one_count(call.input(1), "k", builder.size_of(x, -1)))
    return [values, builder.cast(indices, call.output(1).dtype)]


@OPERATORS.add("GATHER")
def gather(call: TfliteCall) -> Node:
    options = call.options("Gather")
    return indexing.batched_gather(call.input(0), call.input(1), options.Axis(), options.BatchDims())


@OPERATORS.add("GATHER_ND")
def gather_nd(call: TfliteCall) -> Node:
    return indexing.gather_nd(call.input(0), call.input(1))


@OPERATORS.add("EMBEDDING_LOOKUP")
def embedding_lookup(call: TfliteCall) -> Node:
    return builder.gather(call.weights(1) if call.output_dtype.kind == "f" else call.input(1), call.input(0))


@OPERATORS.add("ONE_HOT")
def one_hot(call: TfliteCall) -> Node:
    depth, axis = call.integer(1, "depth"), call.options("OneHot").Axis()
    return indexing.one_hot(call.input(0), depth, call.input(2), call.input(3), axis)


@OPERATORS.add("WHERE")
def where(call: TfliteCall) -> Node:
    return builder.cast(masks.true_coordinates(call.input(0), axis=1), call.output_dtype)


@OPERATORS.add("UNIQUE", shape_from_data=True)
def unique(call: TfliteCall) -> list[Node]:
    """The unique values are in order of first appearance."""
    values, first, inverse = np.unique(call.constant(0, "values"), return_index=True, return_inverse=True)
    order = first.argsort()
    return [constant(values[order]), constant(order.argsort()[inverse], call.output(1).dtype)]


@OPERATORS.add("REVERSE_SEQUENCE")
def reverse_sequence(call: TfliteCall) -> Node:
    options = call.options("ReverseSequence")
    return indexing.reverse_sequence(call.input(0), call.input(1), options.SeqDim(), options.BatchDim())


@OPERATORS.add("SCATTER_ND")
def scatter_nd(call: TfliteCall) -> Node:
    return scatter_nd_sum(call.input(0), call.dequantized(1), call.integers(2, "shape"))


@OPERATORS.add("SEGMENT_SUM", note="constant segments")
def segment_sum(call: TfliteCall) -> Node:
    x = call.dequantized(0)
    return sum_into_rows(x, call.input(1), (max(call.integers(1, "segment ids"), default=-1) + 1, *x.shape[1:]))


@OPERATORS.add("UNSORTED_SEGMENT_SUM")
def unsorted_segment_sum(call: TfliteCall) -> Node:
    x, rows = call.dequantized(0), call.input(1)
    return sum_into_rows(x, rows, (call.integer(2, "number of segments"), *x.shape[rows.rank :]))


@OPERATORS.add("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(call: TfliteCall) -> Node:
    """The start is clamped so that the update fits."""
    x, update, starts = call.input(0), call.input(1), builder.cast(call.input(2), INT32)
    require(update.rank == x.rank == starts.size, f"{list(update.shape)} cannot update {list(x.shape)}")
    partial_axes = [axis for axis in range(x.rank) if update.shape[axis] != x.shape[axis]]
    if starts.is_known and len(partial_axes) == 1:
        (axis,) = partial_axes
        require((room := x.shape[axis] - update.shape[axis]) >= 0, f"{update} is larger than {x}")
        return with_part(x, update, axis, minimum(maximum(builder.known_sizes(starts, "start")[axis], 0), room))
    covered = constant(True)
    for axis, (full, size) in enumerate(zip(x.shape, update.shape, strict=True)):
        if size != full:
            sources = builder.sub(
                np.arange(full), builder.clip(builder.narrow(starts, 0, axis, axis + 1), 0, full - size)
            )
            clamped = builder.clip(sources, 0, size - 1)
            update = builder.gather(update, clamped, axis)
            covered = builder.binary("and", covered, align_to_axis(builder.binary("equal", sources, clamped), axis, x))
    return builder.where(covered, update, x)


@OPERATORS.add("MATRIX_DIAG")
def matrix_diag(call: TfliteCall) -> Node:
    x = call.dequantized(0)
    positions = np.arange(builder.size_of(x, -1), dtype=INT32)
    diagonal = builder.binary("equal", constant(positions[:, None]), positions)
    return builder.where(diagonal, builder.reshape(x, (*x.shape, 1)), constant(0, x.dtype))
