"""Merges consecutive data-movement operators into one, or removes them.

    Reshape -> Reshape,  Slice -> Slice,  Pad -> Pad,  Transpose -> [Reshape] -> Transpose      =>      one of each
    Concat(x[:4], x[4:], y)      =>      Concat(x, y)
    Concat(x, y)[:len(x)]        =>      x

Every element keeps its value and its place. Pads merge only if their values are equal, and slices rejoin only if they
are adjacent, in order, and alike along the other axes.
"""

from bisect import bisect
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate

from ..ir import builder, ops
from ..ir.graph import Graph, Node, apply
from ..ir.ops.movement import Indices, count_of, indices_from
from ..ir.rewrite import Uses, rewrite
from .helpers.layout import transpose_first, transposed


def merge_movements(graph: Graph) -> Graph:
    return rewrite(graph, partial(_merge, starts=cache(_starts)))


def _merge(node: Node, uses: Uses, starts: Callable[[Node, int], list[int]]) -> Node | None:
    if not node.inputs:
        return None
    x = node.inputs[0]
    match node.op, x.op:
        case ops.Reshape(shape), _ if isinstance(x.op, ops.Reshape) or shape == x.shape:
            return builder.reshape(x, shape)
        case ops.Transpose(order), ops.Transpose():
            return transposed(x, order)
        case ops.Transpose(order), ops.Reshape() if isinstance(x.inputs[0].op, ops.Transpose):
            return transpose_first(x.inputs[0], x.shape, order) if uses(x) == uses(x.inputs[0]) == 1 else None
        case ops.Pad(outer, value), ops.Pad(inner, inner_value) if value == inner_value:
            return builder.pad(
                x.inputs[0], [(a + c, b + d) for (a, b), (c, d) in zip(outer, inner, strict=True)], value
            )
        case ops.Slice(outer), ops.Slice(inner):
            return _sliced(x.inputs[0], tuple(_within(*pair) for pair in zip(inner, outer, strict=True)))
        case ops.Slice(ranges), ops.Concat(axis):
            return _from_one_part(x.inputs, starts(x, axis), axis, ranges)
        case ops.Concat(axis), _:
            parts = _rejoined(node.inputs, axis)
            return builder.concat(parts, axis) if len(parts) < len(node.inputs) else None
    return None


def _sliced(x: Node, ranges: tuple[Indices, ...]) -> Node:
    return x if ranges == tuple(indices_from(0, size) for size in x.shape) else apply(ops.Slice(ranges), x)


def _within(indices: Indices, kept: Indices) -> Indices:
    return indices_from(indices.start + kept.start * indices.step, count_of(kept), indices.step * kept.step)


def _with_range(ranges: tuple[Indices, ...], axis: int, kept: Indices) -> tuple[Indices, ...]:
    return (*ranges[:axis], kept, *ranges[axis + 1 :])


def _starts(concat: Node, axis: int) -> list[int]:
    return list(accumulate((part.shape[axis] for part in concat.inputs), initial=0))


def _from_one_part(parts: tuple[Node, ...], starts: list[int], axis: int, ranges: tuple[Indices, ...]) -> Node | None:
    kept = ranges[axis]
    first, last = (bisect(starts, index) - 1 for index in (kept[0], kept[-1]))
    if first != last:
        return None
    within = range(kept.start - starts[first], kept.stop - starts[first], kept.step)
    return _sliced(parts[first], _with_range(ranges, axis, within))


def _rejoined(parts: tuple[Node, ...], axis: int) -> list[Node]:
    result = [parts[0]]
    for part in parts[1:]:
        if both := _joined(result[-1], part, axis):
            result[-1] = both
        else:
            result.append(part)
    return result


def _joined(a: Node, b: Node, axis: int) -> Node | None:
    if not (isinstance(a.op, ops.Slice) and isinstance(b.op, ops.Slice) and a.inputs == b.inputs):
        return None
    start = a.op.ranges[axis][0]
    middle = start + a.shape[axis]
    stop = middle + b.shape[axis]
    if a.op.ranges[axis] != range(start, middle) or b.op.ranges != _with_range(a.op.ranges, axis, range(middle, stop)):
        return None
    return _sliced(a.inputs[0], _with_range(a.op.ranges, axis, range(start, stop)))
