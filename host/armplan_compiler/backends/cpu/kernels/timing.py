"""Helpers with which kernels state their costs."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import NamedTuple, TypeVar, TypeVarTuple
from weakref import WeakKeyDictionary

from armplan_boards.cores import Core

from ....ir.graph import Node
from ....ir.sizes import capacity

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

STAND_INS = {"a55": "a53", "portable": "a76"}
"""The meter has no model of these, so they take the figures of the nearest core."""


class Cycles(NamedTuple):
    """The modelled cycles of one unit of a kernel's work, such as an element or a row, with no cache misses."""

    a9: float
    a53: float
    a72: float
    a76: float

    def times(self, units: int, core: Core) -> float:
        """`units` may depend on lengths, which count at their capacity."""
        return float(capacity(units) * getattr(self, STAND_INS.get(core.tuning, core.tuning)))


def once_per_node(function: Callable[[Node, *Arguments], Result]) -> Callable[[Node, *Arguments], Result]:
    """Keeps a function's results while the node lives, so that its weights are not examined again for every band."""
    results: WeakKeyDictionary[Node, dict[Hashable, Result]] = WeakKeyDictionary()

    @wraps(function)
    def cached(node: Node, /, *arguments: *Arguments) -> Result:
        known = results.setdefault(node, {})
        if arguments not in known:
            known[arguments] = function(node, *arguments)
        return known[arguments]

    return cached


def in_parts(total: int, size: int) -> list[tuple[int, int]]:
    """Divides the total into parts of that size and a smaller last one. Returns each size with its count."""
    whole, rest = divmod(total, size)
    return [(part, count) for part, count in ((size, whole), (rest, 1)) if part and count]
