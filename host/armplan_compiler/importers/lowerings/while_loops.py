"""Turns the While of TensorFlow and TFLite into a loop that repeats its stages, where it is a counted loop.

Such a loop carries everything as state: its counters, its weights and the tensors that collect its outputs. One trial
iteration suggests which value is which, and an iteration with a symbolic counter proves it for all the others.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ... import limits
from ...ir import builder, ops
from ...ir.graph import BOOL, INT32, INT64, Node, constant, placeholder, topological_order
from ...ir.loops import rolled_loop
from ...ir.sizes import Length, capacity, maximum, minimum, substitute, varies
from .movement import with_part

Function: TypeAlias = Callable[[Sequence[Node]], Sequence[Node] | None]
"""A loop's condition or body. It gives None if it cannot be built from these values."""


def rolled_while(initial: Sequence[Node], condition: Function, body: Function) -> list[Node] | None:
    """The values after the last iteration, or None for a loop that must be unrolled."""
    trial = body(initial)
    if trial is None or len(trial) != len(initial):
        return None
    changing = [index for index, value in enumerate(initial) if trial[index] is not value]
    strides = {index: stride for index in changing if (stride := _stride(initial[index], trial[index])) is not None}
    tensors = [index for index in changing if index not in strides]
    if any(initial[index].dtype.kind == "O" for index in tensors):
        return None
    unknown = {index: placeholder(initial[index].name, initial[index].shape, initial[index].dtype) for index in tensors}

    def values_at(iteration: int, known: dict[int, Node]) -> list[Node]:
        counters = {index: _advanced(initial[index], iteration * stride) for index, stride in strides.items()}
        return list((dict(enumerate(initial)) | unknown | counters | known).values())

    count = _trip_count(lambda iteration: condition(values_at(iteration, {})))
    if count is None:
        return None
    filled = [index for index in tensors if trial[index].op == ops.Concat(0) and initial[index].shape[:1] == (count,)]
    carried = [index for index in tensors if index not in filled]

    def iterate(iteration: int, state: Sequence[Node]) -> tuple[list[Node], list[Node]] | None:
        before = values_at(iteration, dict(zip(carried, state, strict=True)))
        if (after := body(before)) is None:
            return None
        expected = values_at(iteration + 1, {index: after[index] for index in tensors})
        rows = [row for index in filled if (row := _row_written(before[index], after[index], iteration))]
        if len(rows) < len(filled) or not all(map(_is_same, after, expected)):
            return None
        following = [after[index] for index in carried]
        reads_earlier_rows = not set(unknown.values()).isdisjoint(topological_order([*following, *rows]))
        return None if reads_earlier_rows else (following, rows)

    rolled = rolled_loop(count, [initial[index] for index in carried], iterate)
    return values_at(count, dict(zip(carried + filled, rolled[0] + rolled[1], strict=True))) if rolled else None


def _number(x: Node) -> int | None:
    """The value of a single integer that depends on no data."""
    is_number = x.is_known and x.size == 1 and x.dtype in (INT32, INT64)
    return builder.known_sizes(x, "counter")[0] if is_number else None


def _stride(before: Node, after: Node) -> int | None:
    """What an iteration adds to a counter, unless that could overflow int32."""
    first, second = _number(before), _number(after)
    if first is None or second is None or varies(second - first):
        return None
    return second - first if capacity(abs(first)) + abs(second - first) * (limits.ITERATIONS + 1) < 2**31 else None


def _advanced(counter: Node, distance: int) -> Node:
    (start,) = builder.known_sizes(counter, "counter")
    return builder.reshape(constant(start + distance, counter.dtype), counter.shape)


def _is_same(a: Node, b: Node) -> bool:
    return a is b or (_number(a) is not None and (_number(a), a.shape, a.dtype) == (_number(b), b.shape, b.dtype))


def _trip_count(condition_at: Callable[[int], Sequence[Node] | None]) -> int | None:
    """It can be read from a condition that only compares counters with their limits, and joins those with `and`."""
    iteration = Length("iteration", 0, limits.ITERATIONS)
    verdict = condition_at(iteration.size)
    if not verdict or (verdict[0].dtype, verdict[0].size) != (BOOL, 1):
        return None
    counts = [limits.ITERATIONS + 1]
    for node in topological_order(verdict[:1]):
        if (count := _first_false(node, iteration)) is not None:
            counts.append(count)
        elif not (_number(node) is not None or _is_conjunction(node)):
            return None
    count = functools.reduce(minimum, counts)
    return count if capacity(count) <= limits.ITERATIONS else None


def _is_conjunction(node: Node) -> bool:
    joins = isinstance(node.op, ops.Reshape) or node.op == ops.Binary("and")
    return node.dtype == BOOL and (joins if node.data is None else bool(node.data.all()))


def _first_false(comparison: Node, iteration: Length) -> int | None:
    if comparison.op not in (ops.Binary("less"), ops.Binary("less_equal")):
        return None
    low, high = map(_number, comparison.inputs)
    if low is None or high is None:
        return None
    margin = high - low + (comparison.op == ops.Binary("less_equal"))
    first = substitute(margin, {iteration: 0})
    fall = first - substitute(margin, {iteration: 1})
    falls_evenly = not varies(fall) and fall > 0 and margin == first - fall * iteration.size
    return maximum(-(-first // fall), 0) if falls_evenly else None


def _row_written(before: Node, after: Node, iteration: int) -> Node | None:
    """The new row, if `after` is `before` with the row of this iteration replaced."""
    if after.op != ops.Concat(0) or len(after.inputs) != 3 or after.inputs[1].shape != (1, *before.shape[1:]):
        return None
    row = after.inputs[1]
    if row.dtype != before.dtype:
        return None
    found, expected = ([(x.op, x.inputs) for x in y.inputs] for y in (after, with_part(before, row, 0, iteration)))
    return builder.reshape(row, row.shape[1:]) if found == expected else None
