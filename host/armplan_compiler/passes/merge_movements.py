"""Joins neighbouring copies into one, or none.

Reshape -> Reshape,  Slice -> Slice,  Pad -> Pad,  Transpose -> [Reshape] -> Transpose      =>      one of each
Concat(x[:4], x[4:], y)      =>      Concat(x, y)
Concat(x, y)[:len(x)]        =>      x
"""

from .. import build, ops
from ..graph import Node, apply
from ..rewrite import Uses, as_pass
from .layout import transpose_first, transposed


@as_pass
def merge_movements(node: Node, uses: Uses) -> Node | None:
    if not node.inputs:
        return None
    x = node.inputs[0]
    match node.op, x.op:
        case ops.Reshape(shape), _ if isinstance(x.op, ops.Reshape) or shape == x.shape:
            return build.reshape(x, shape)
        case ops.Transpose(order), ops.Transpose():
            return transposed(x, order)
        case ops.Transpose(order), ops.Reshape() if isinstance(x.inputs[0].op, ops.Transpose):
            return transpose_first(x.inputs[0], x.shape, order) if uses(x) == uses(x.inputs[0]) == 1 else None
        case ops.Pad(outer, value), ops.Pad(inner, inner_value) if value == inner_value:
            return build.pad(x.inputs[0], [(a + c, b + d) for (a, b), (c, d) in zip(outer, inner, strict=True)], value)
        case ops.Slice(outer), ops.Slice(inner):
            return _sliced(x.inputs[0], tuple(_within(*pair) for pair in zip(inner, outer, strict=True)))
        case ops.Slice(ranges), ops.Concat(axis):
            return _from_one_part(x.inputs, axis, ranges)
        case ops.Concat(axis), _:
            parts = _rejoined(node.inputs, axis)
            return build.concat(parts, axis) if len(parts) < len(node.inputs) else None
    return None


def _sliced(x: Node, ranges: tuple[range, ...]) -> Node:
    return x if ranges == tuple(map(range, x.shape)) else apply(ops.Slice(ranges), x)


def _within(indices: range, kept: range) -> range:
    first, step = indices[kept[0]], indices.step * kept.step
    return range(first, first + step * len(kept), step)


def _with_range(ranges: tuple[range, ...], axis: int, kept: range) -> tuple[range, ...]:
    return (*ranges[:axis], kept, *ranges[axis + 1 :])


def _from_one_part(parts: tuple[Node, ...], axis: int, ranges: tuple[range, ...]) -> Node | None:
    kept = ranges[axis]
    for part in parts:
        if kept[0] in range(part.shape[axis]) and kept[-1] in range(part.shape[axis]):
            return _sliced(part, _with_range(ranges, axis, kept))
        kept = range(kept.start - part.shape[axis], kept.stop - part.shape[axis], kept.step)
    return None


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
