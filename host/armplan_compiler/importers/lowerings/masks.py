"""Operators that keep what a mask selects, so that the data decides their length."""

import math

from ...ir import builder, ops
from ...ir.graph import BOOL, INT32, INT64, Node, apply, constant
from ...ir.lengths import measure
from ...ir.sizes import minimum
from .movement import stack


def true_positions(x: Node) -> Node:
    """The row-major positions of the elements that are not 0, as int32."""
    mask = builder.cast(x, BOOL)
    return apply(ops.NonZero(_true_count(mask)), mask)


def _true_count(mask: Node) -> int:
    """It looks through rearrangements and repetitions, so that every form of one mask has the same length."""
    repeats = 1
    while isinstance(mask.op, ops.Reshape | ops.Transpose | ops.Broadcast) and mask.size:
        repeats, mask = repeats * (mask.size // mask.inputs[0].size), mask.inputs[0]
    return repeats * measure(apply(ops.CountNonZero(), mask), mask.size)


def true_coordinates(x: Node, axis: int) -> Node:
    """The int64 coordinates of the elements that are not 0: a row for each if `axis` is 1, and a column if it is 0."""
    positions = true_positions(x)
    if not x.rank or not positions.size:
        return builder.broadcast(constant(0, INT64), (positions.size, x.rank) if axis else (x.rank, positions.size))
    return builder.cast(stack([_coordinate(positions, x, index) for index in range(x.rank)], axis), INT64)


def _coordinate(positions: Node, x: Node, axis: int) -> Node:
    before, size, after = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    if size == 1:
        return builder.broadcast(constant(0, INT32), positions.shape)
    steps = positions if after == 1 else builder.div(positions, after)
    return steps if before == 1 else builder.binary("mod", steps, size)


def compress(x: Node, mask: Node, axis: int) -> Node:
    """NumPy's compress, which ignores the part of a mask that reaches past the axis."""
    mask, size = builder.reshape(mask, [-1]), builder.size_of(x, axis)
    positions = true_positions(builder.narrow(mask, 0, 0, minimum(mask.size, size)))
    return builder.gather(x, positions, axis)
