"""Shows that a slice whose range depends on lengths stays inside its axis, which `Slice.infer` takes on trust."""

import functools
import itertools
import math
from collections.abc import Sequence

from ... import limits
from ..ops import Loop
from ..ops.movement import Indices
from ..sizes import capacity, least, lengths_in, substitute

MOST_COMBINATIONS = 2**14
"""Of the lengths' values, which are tried one by one where bounds are not enough."""


def stays_inside(kept: Indices, size: int, loops: Sequence[Loop]) -> bool:
    """With too many combinations to try, it settles for staying inside the buffer. `loops` start from the innermost."""
    if isinstance(kept, range):
        return True
    lowest, highest = (kept.start, kept.stop - kept.step)[:: 1 if kept.step > 0 else -1]
    starts_inside = _upper_bound(-lowest, loops) <= 0
    if starts_inside and _upper_bound(highest - size, loops) < 0:
        return True
    lengths = list(set(lengths_in(kept.start, kept.count, size, *(loop.counter.size + loop.count for loop in loops))))
    if (combinations := math.prod(length.high - length.low + 1 for length in lengths)) > MOST_COMBINATIONS:
        return starts_inside and _upper_bound(highest, loops) < capacity(size)
    limits.spend(folding_steps=combinations * limits.STEPS_PER_OPERATOR)
    for values in itertools.product(*(range(length.low, length.high + 1) for length in lengths)):
        at = functools.partial(substitute, values=dict(zip(lengths, values, strict=True)))
        is_reached = all(at(loop.counter.size) < at(loop.count) for loop in loops)
        if is_reached and at(kept.count) and not 0 <= at(lowest) <= at(highest) < at(size):
            return False
    return True


def _upper_bound(size: int, loops: Sequence[Loop]) -> int:
    """A size that rises steadily with a counter is greatest in the last iteration."""
    bound = capacity(size)
    for loop in loops:
        first = substitute(size, {loop.counter: 0})
        slope = substitute(size, {loop.counter: 1}) - first
        if least(slope) >= 0 and size == first + slope * loop.counter.size:
            size = first + slope * (loop.count - 1)
    return min(bound, capacity(size))
