"""The algebra of transposes, for the passes that move them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from ...ir import builder, ops
from ...ir.graph import Node, Op, Shape
from ...ir.sizes import capacity

Order: TypeAlias = tuple[int, ...]


def inverse(order: Sequence[int]) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def permuted(shape: Shape, order: Order) -> Shape:
    return tuple(shape[axis] for axis in order)


def is_free(shape: Shape, order: Order) -> bool:
    """Whether transposing that shape leaves every element where it is."""
    long_axes = [axis for axis in order if shape[axis] != 1]
    return long_axes == sorted(long_axes)


def is_costly(node: Node) -> bool:
    return isinstance(node.op, ops.Transpose) and not is_free(node.inputs[0].shape, node.op.order)


def transposed(x: Node, order: Order) -> Node:
    """Aligns the rank as broadcasting does, and merges with a transpose that made x."""
    if x.rank == 0:
        return x
    x = builder.reshape(x, (1,) * (len(order) - x.rank) + x.shape) if x.rank < len(order) else x
    if isinstance(x.op, ops.Transpose):
        return builder.transpose(x.inputs[0], permuted(x.op.order, order))
    return builder.transpose(x, order)


def transposed_op(op: Op, order: Order) -> Op | None:
    """The operator that does the same work on transposed operands, and gives the transposed result."""
    match op:
        case ops.Concat() | ops.Softmax() | ops.ArgMax() | ops.CumSum() | ops.Gather():
            return replace(op, axis=order.index(op.axis))
        case ops.Reduce():
            return replace(op, axes=tuple(sorted(map(order.index, op.axes))))
        case ops.Pad():
            return replace(op, pads=tuple(op.pads[axis] for axis in order))
        case ops.Slice():
            return ops.Slice(tuple(op.ranges[axis] for axis in order))
        case ops.Broadcast():
            return ops.Broadcast(permuted(op.shape, order))
        case ops.Normalize() | ops.TopK() | ops.IntSoftmax():
            return op if order[-1] == len(order) - 1 else None
    return op if op.elementwise else None


def reshape_first(shape: Shape, order: Order, target: Shape) -> tuple[Shape, Order] | None:
    """The reshape and then transpose that equal transposing `shape` by `order` and then reshaping to `target`.

    There are none if the reshape joins axes that were not neighbours before the transpose.
    """
    long_axes = [axis for axis, size in enumerate(shape) if size != 1]
    sources = [axis for axis in order if shape[axis] != 1]
    targets = [axis for axis, size in enumerate(target) if size != 1]
    groups: dict[int, list[int]] = {}
    while sources:
        joined, parts = [sources.pop(0)], [targets.pop(0)]
        while (have := math.prod(shape[axis] for axis in joined)) != (
            want := math.prod(target[axis] for axis in parts)
        ):
            side, rest = (parts, targets) if capacity(have) > capacity(want) else (joined, sources)
            if not rest:  # Bounded axes can have equal capacities without being equal.
                return None
            side.append(rest.pop(0))
        start = long_axes.index(joined[0])
        if joined != long_axes[start : start + len(joined)]:
            return None
        groups[start] = parts
    stored = (axis for start in sorted(groups) for axis in groups[start])
    storage = tuple(next(stored) if size != 1 else axis for axis, size in enumerate(target))
    return permuted(target, storage), inverse(storage)


def transpose_first(x: Node, shape: Shape, order: Order) -> Node | None:
    """x reshaped to `shape` and transposed by `order`, but with the transpose done first."""
    result = permuted(shape, order)
    way_back = reshape_first(result, inverse(order), x.shape)
    return None if way_back is None else builder.reshape(transposed(x, inverse(way_back[1])), result)
