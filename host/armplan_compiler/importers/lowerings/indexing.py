"""Operators that produce or consume indices."""

import math

import numpy as np
from numpy.typing import DTypeLike

from ... import limits
from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT32, INT64, Array, Node, apply, constant, require
from ...ir.sizes import always_at_most, as_size, capacities, maximum, varies
from .movement import align_to_axis, reverse, squeeze, unsqueeze, unstack


def arithmetic_range(start: Array, limit: Array, step: Array, dtype: DTypeLike) -> Node:
    """A float range's length is computed in its own precision, which decides whether the last element is included."""
    require(start.size == limit.size == step.size == 1, "its start, limit and step must each be one number")
    require(step, "its step cannot be 0")
    if start.dtype.kind == "f":
        steps = ((limit - start) / step).item()
        require(math.isfinite(steps), f"it cannot count from {start} to {limit} in steps of {step}")
        count = max(math.ceil(steps), 0)
    else:
        require({start.dtype.kind, limit.dtype.kind, step.dtype.kind} <= set("iu"), "its bounds must be of one type")
        count = max(-((start.item() - limit.item()) // step.item()), 0)
    limits.require_tensor([count], itemsize=8)
    return constant(start.item() + np.arange(count) * step.item(), dtype)


def varying_range(start: Node, limit: Node, step: Node, dtype: DTypeLike) -> Node:
    """A range of whole numbers whose start or limit depends on a length."""
    first, last, stride = map(_whole_number, (start, limit, step))
    require(stride, "its step cannot be 0")
    steps = builder.arange(maximum(-((first - last) // int(stride)), 0), INT64 if dtype == INT64 else INT32)
    scaled = steps if stride == 1 else builder.mul(steps, stride)
    return builder.cast(scaled if first == 0 else builder.add(scaled, first), dtype)


def _whole_number(bound: Node) -> int:
    """Exporters cast a length to float to count in floats."""
    require(bound.size == 1, "its start, limit and step must each be one number")
    is_cast_length = isinstance(bound.op, ops.Cast) and bound.dtype == FLOAT32 and bound.inputs[0].is_known
    source = bound.inputs[0] if is_cast_length else bound
    require(source.is_known, "the shape of its output depends on the input data")
    (value,) = builder.known_sizes(source, "bounds")
    require(varies(value) or value % 1 == 0, f"it counts to a length that varies, and {value} is not a whole number")
    return as_size(value)


def normalize_indices(indices: Node, length: int) -> Node:
    """Returns int32 indices, with the negative ones counted from the end."""
    require(indices.dtype.kind in "iu", f"indices must be integers, not {indices.dtype}")
    require(builder.may_index(indices, length), f"an index is outside an axis of size {length}")
    return builder.binary("mod", builder.cast(indices, INT32), length)


def nd_offsets(x: Node, indices: Node, batch_axes: int = 0) -> Node:
    """Turns each index tuple along the last axis of `indices` into the row-major number of a sub-tensor of x."""
    fits = 0 <= batch_axes < indices.rank and batch_axes + indices.shape[-1] <= x.rank
    require(fits and x.shape[:batch_axes] == indices.shape[:batch_axes], f"{list(indices.shape)} cannot index {x}")
    batches = x.shape[:batch_axes] + (1,) * (indices.rank - 1 - batch_axes)
    offsets = builder.reshape(builder.arange(math.prod(batches)), batches)
    for length, column in zip(x.shape[batch_axes:], unstack(indices, -1), strict=False):
        offsets = builder.add(builder.mul(offsets, length), normalize_indices(column, length))
    return builder.broadcast(offsets, indices.shape[:-1])


def gather_nd(x: Node, indices: Node, batch_axes: int = 0) -> Node:
    if not batch_axes and indices.shape[-1:] == (1,):
        return builder.gather(x, squeeze(indices, [-1]))
    offsets = nd_offsets(x, indices, batch_axes)
    return builder.gather(builder.reshape(x, (-1, *x.shape[batch_axes + indices.shape[-1] :])), offsets)


def element_offsets(x: Node, indices: Node, axis: int) -> Node:
    """Returns offsets into the flattened x: each index's position, with its value as the coordinate along `axis`."""
    axis = builder.axis_of(x, axis)
    fits = x.rank == indices.rank and all(
        always_at_most(indices.shape[i], x.shape[i]) for i in range(x.rank) if i != axis
    )
    require(fits, f"indices {list(indices.shape)} do not fit {list(x.shape)}")
    strides = [math.prod(x.shape[i + 1 :]) for i in range(x.rank)]
    starts = constant(0, INT32)
    for i, size in enumerate(indices.shape):
        if i != axis and size != 1:
            starts = builder.add(starts, align_to_axis(builder.mul(builder.arange(size), strides[i]), i, indices))
    along = normalize_indices(indices, x.shape[axis])
    return builder.add(along if strides[axis] == 1 else builder.mul(along, strides[axis]), starts)


def gather_elements(x: Node, indices: Node, axis: int) -> Node:
    """NumPy's take_along_axis."""
    return builder.gather(builder.reshape(x, [-1]), element_offsets(x, indices, axis))


def batched_gather(x: Node, indices: Node, axis: int, batch_axes: int = 0) -> Node:
    """TensorFlow's GatherV2. The first `batch_axes` axes are shared by x and the indices."""
    axis, batch_axes = builder.axis_of(x, axis), batch_axes + indices.rank if batch_axes < 0 else batch_axes
    if not batch_axes:
        return builder.gather(x, indices, axis)
    require(0 < batch_axes <= indices.rank, f"indices {list(indices.shape)} cannot have that many batch axes")
    require(batch_axes <= axis, f"axis {axis} is one of the {batch_axes} batch axes")
    expanded = unsqueeze(indices, range(batch_axes, axis))
    every = builder.broadcast(expanded, x.shape[:axis] + indices.shape[batch_axes:])
    return gather_nd(x, unsqueeze(every, [-1]), axis)


def reverse_sequence(x: Node, lengths: Node, time_axis: int, batch_axis: int) -> Node:
    """Reverses each sequence up to its own length."""
    ends = align_to_axis(builder.cast(lengths, INT32), batch_axis, x)
    times = align_to_axis(builder.arange(builder.size_of(x, time_axis)), time_axis, x)
    sources = builder.where(builder.binary("less", times, ends), builder.sub(builder.sub(ends, 1), times), times)
    return gather_elements(x, builder.broadcast(sources, x.shape), time_axis)


def one_hot(indices: Node, depth: int, on: Node, off: Node, axis: int = -1) -> Node:
    """An index outside 0 to depth - 1 gives a row that is all `off`."""
    limits.require_tensor(capacities((*indices.shape, depth)))
    expanded = unsqueeze(indices, [axis])
    wide = builder.widened(expanded)
    return builder.where(
        builder.binary("equal", wide, align_to_axis(builder.arange(depth, wide.dtype), axis, wide)), on, off
    )


def arg_max(
    x: Node, axis: int, dtype: DTypeLike, smallest: bool = False, keep_axis: bool = False, last: bool = False
) -> Node:
    """A tie goes to the first index, or with `last` to the last."""
    axis = builder.axis_of(x, axis)
    require(x.shape[axis], "an empty axis has no largest or smallest element")
    found = apply(ops.ArgMax(axis, smallest), builder.widened(reverse(x, [axis]) if last else x))
    found = builder.cast(builder.sub(x.shape[axis] - 1, found) if last else found, dtype)
    return found if keep_axis else squeeze(found, [axis])


def top_k(x: Node, count: int, axis: int = -1, smallest: bool = False) -> tuple[Node, Node]:
    """Returns the sorted values and their int32 indices."""
    rows = builder.move_axis(x, axis, -1)
    indices = apply(ops.TopK(as_size(count), smallest), builder.widened(rows))
    return builder.move_axis(gather_elements(rows, indices, -1), -1, axis), builder.move_axis(indices, -1, axis)


def cumulative_sum(x: Node, axis: int, exclusive: bool = False, backwards: bool = False) -> Node:
    axis = builder.axis_of(x, axis)
    flipped = [axis] if backwards else []
    terms = reverse(builder.widened(x), flipped)
    if exclusive:
        terms = builder.pad(terms, [(1, -1) if i == axis else (0, 0) for i in range(x.rank)])
    return builder.cast(reverse(apply(ops.CumSum(axis), terms), flipped), x.dtype)


def diagonal_numbers(rows: int, columns: int) -> Node:
    """For each element of a matrix, how far above the main diagonal it lies."""
    return builder.sub(builder.arange(columns, INT64), builder.reshape(builder.arange(rows, INT64), (rows, 1)))
