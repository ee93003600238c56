"""How a kernel that is written in C states its cycles."""

from typing import NamedTuple

from armplan_boards.cores import Core

from ....ir.sizes import capacity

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
