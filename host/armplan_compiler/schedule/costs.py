"""Estimates what a chain of steps costs, in cycles, beyond the arithmetic that any schedule has to do.

Bounded axes count at their capacity.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from armplan_boards.cores import Core

from ..ir.ops.spatial import Filter
from ..ir.sizes import capacity
from .kernel import Cost
from .program import Step

CYCLES_PER_CACHED_BYTE = 0.12
CYCLES_PER_WINDOW_BYTE = 0.3
"""A byte of a rolling window costs more than other bytes, since every thread has its own windows."""

CYCLES_PER_SLID_BYTE = 0.15
CYCLES_PER_REREAD_WEIGHT_BYTE = 0.25
CALL_CYCLES = 150
BARRIER_CYCLES = 500
IDLE_PIXELS_PER_CALL = 3
"""The work that a call wastes because its last tile is partly empty."""

EFFICIENT_CALL_PIXELS = 100
LARGEST_BAND_BYTES = 256 * 1024
"""Taller bands gain little, and a large cache is shared among the threads."""

CYCLES_PER_THREAD = 15_000
"""Less work than this does not repay handing it to another core."""

USUAL_THREADS = 4
THREADED_SHARE = 0.4
"""One plan serves any number of threads. This is the weight of the costs that arise only with several."""


@dataclass(frozen=True)
class Reach:
    """Output rows [begin, end) read input rows [begin * stride - pad, (end - 1) * stride - pad + span)."""

    stride: int = 1
    pad: int = 0
    span: int = 1

    @staticmethod
    def of(step: Step) -> Reach:
        window = step.access and step.access.window
        return Reach(window.strides[0], window.pads[0][0], window.span(0)) if window else Reach()

    def input_rows(self, output_rows: int) -> int:
        return (output_rows - 1) * self.stride + self.span


def work_cycles(step: Step, core: Core) -> float:
    node, rates = step.node, core.rates
    macs_per_cycle = rates.int8_macs if node.dtype.itemsize == 1 else rates.float_macs
    return node.macs / macs_per_cycle + max(capacity(buffer.node.size) for buffer in (step.output, *step.inputs)) / 2


def total_cycles(cost: Cost, core: Core) -> float:
    missed = cost.weight_bytes + sum(x.total_bytes for x in cost.rereads if x.working_set > core.l2_bytes)
    return cost.cycles + missed * core.rates.cycles_per_missed_byte


def weight_bytes(step: Step) -> int:
    op = step.node.op
    return op.weights.size * step.node.dtype.itemsize if isinstance(op, Filter) else 0


class Chain:
    """The costs of a chain that grows from its last step towards its first, in constant time for each step."""

    def __init__(self, last: Step, core: Core) -> None:
        self.core = core
        self.first = last
        self.length = 0
        self.rows, self.width = capacity(last.output.rows), capacity(last.output.width)
        self.work = self.repeated_work = self.cycles_per_band = 0.0
        self.weight_bytes = self.inner_bytes = 0
        self.outer_bytes = capacity(last.output.node.nbytes)
        # For a band of n rows, the first step makes n * scale + extra rows. The windows' size is linear in n too.
        self.scale, self.extra = 1, 0
        self.window_bytes_per_row = self.extra_window_bytes = 0
        self._count(last)

    def prepend(self, step: Step, overwritten: bool) -> None:
        reach, intermediate = Reach.of(self.first), step.output
        self.scale, self.extra = self.scale * reach.stride, reach.input_rows(self.extra)
        self.outer_bytes -= capacity(intermediate.node.nbytes)
        if not overwritten:
            row_bytes = intermediate.strides.row
            self.inner_bytes += capacity(intermediate.node.nbytes)
            self.window_bytes_per_row += self.scale * row_bytes
            self.extra_window_bytes += self.extra * row_bytes
            self.cycles_per_band += max(reach.span - reach.stride, 0) * row_bytes * CYCLES_PER_SLID_BYTE
        self.first = step
        self._count(step)

    def _count(self, step: Step) -> None:
        work, output = work_cycles(step, self.core), step.output
        self.length += 1
        self.work += work
        self.repeated_work += work * min(max(self.extra, 0) / capacity(output.rows), 1)
        self.weight_bytes += weight_bytes(step)
        self.cycles_per_band += weight_bytes(step) * CYCLES_PER_REREAD_WEIGHT_BYTE
        self.outer_bytes += sum(capacity(buffer.node.nbytes) for buffer in set(step.inputs))
        self.cycles_per_band += CALL_CYCLES + IDLE_PIXELS_PER_CALL * work / (
            capacity(output.rows) * capacity(output.width)
        )

    def cheapest(self) -> tuple[float, int]:
        """Returns the lowest cost, and the band height that gives it."""
        bands = {self.rows}
        if self.length > 1:
            bands |= {self._tallest_band(self._budget), self._tallest_band(self._budget - self.weight_bytes)}
            bands.add(self._evened(math.ceil(EFFICIENT_CALL_PIXELS / self.width)))
        return min((self._cost(band), band) for band in bands)

    @property
    def _budget(self) -> int:
        return self.core.l2_bytes // 2

    @property
    def _band_bytes_per_row(self) -> float:
        return self.window_bytes_per_row + self.outer_bytes / self.rows

    def _tallest_band(self, budget: int) -> int:
        room = min(budget, LARGEST_BAND_BYTES) - self.extra_window_bytes
        return self._evened(max(1, int(room / self._band_bytes_per_row)))

    def _evened(self, tallest: int) -> int:
        """A band height of at most `tallest` that divides the rows evenly, so that the last band is not tiny."""
        if tallest >= self.rows:
            return self.rows
        equal = math.ceil(self.rows / math.ceil(self.rows / tallest))
        # Tiles often make two rows at once.
        return equal if equal % 2 == 0 or equal == 1 else equal + 1 if equal < tallest else equal - 1

    def _cost(self, band: int) -> float:
        repeats = math.ceil(self.rows / band) - 1
        window_bytes = self.extra_window_bytes + band * self.window_bytes_per_row
        band_bytes = self.extra_window_bytes + band * self._band_bytes_per_row + self.weight_bytes
        reread_bytes = 2 * self.inner_bytes + repeats * self.weight_bytes
        return (
            BARRIER_CYCLES
            + repeats * self.cycles_per_band
            + self.outer_bytes * CYCLES_PER_CACHED_BYTE
            + window_bytes * CYCLES_PER_WINDOW_BYTE
            + self.outer_bytes * self._cycles_per_byte(self.outer_bytes + window_bytes + self.weight_bytes)
            + reread_bytes * self._cycles_per_byte(band_bytes)
            + THREADED_SHARE * self._lost_to_threads()
        )

    def _cycles_per_byte(self, working_set: float) -> float:
        """Misses begin when the working set fills half of the L2 cache. When it fills it all, nothing hits."""
        missed = min(max(working_set / self._budget - 1, 0), 1)
        return missed**2 * self.core.rates.cycles_per_missed_byte

    def _lost_to_threads(self) -> float:
        """Each thread recomputes the rows at the edge of its share, and waits for the thread with the most rows."""
        if self.work < 2 * CYCLES_PER_THREAD or (self.length == 1 and self.weight_bytes):
            return 0
        unevenness = -self.rows % USUAL_THREADS / self.rows
        return (USUAL_THREADS - 1) * self.repeated_work + unevenness * self.work
