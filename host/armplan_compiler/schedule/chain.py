"""The cost and the scratch memory of a stage, for one height of band."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

from . import costs
from .buffers import aligned
from .costs import Choice, CostModel, StepFigures


class Link(NamedTuple):
    """One step of a chain."""

    figures: StepFigures
    choice: Choice
    band: int
    window_rows: int | None
    """The most rows that its rolling window must hold. None for the last step, and where the next works in place."""

    cycles: float
    """On one thread, with the runtime's own work and all misses but those of a pass over the operands and weights."""


def _row_groups(rows: int, first_band: int, band: int, group: int) -> int:
    """How many groups of rows a kernel makes, in one call of `first_band` rows and then calls of `band` rows."""
    if group == 1:
        return rows
    first = min(max(first_band, 0), rows)
    whole, rest = divmod(rows - first, band)
    return -(-first // group) + whole * -(-band // group) + -(-rest // group)


class Chain:
    """Grows from its last step towards its first, in constant time for each step.

    Its kernels are all chosen either as if the stage fits in the cache, or to be `lean` in weights and scratch.
    """

    def __init__(self, model: CostModel, last: StepFigures, band: int, lean: bool, alone: bool = False) -> None:
        self.model, self.band, self.lean, self.alone = model, band, lean, alone
        self.rows, self.bands = last.rows, -(-last.rows // band)
        self.links: tuple[Link, ...] = ()
        self.cycles = self.penalty = self.lost_by_threads = 0.0
        self.weight_bytes = self.largest_weights = self.kernel_scratch = self.window_bytes = self.inner_bytes = 0
        self.outer_bytes = last.output_bytes
        # For n rows of the last step, the first makes n * scale + extra rows, or n * scale + lead at the image's top.
        self.scale, self.extra, self.lead = 1, 0, 0
        self.most_rows = band
        self._add(last, None, 0, overwritten=False)

    def prepended(self, step: StepFigures, overwritten: bool, readers: int) -> Chain:
        chain, reach = copy(self), self.links[0].figures.reach
        chain.scale, chain.extra = self.scale * reach.stride, reach.input_rows(self.extra)
        chain.lead = reach.input_rows(self.lead) - reach.pad
        chain.outer_bytes -= readers * step.output_bytes
        chain.inner_bytes += step.output_bytes
        window_rows = reach.input_rows(self.most_rows)
        chain.most_rows = min(window_rows, step.rows)
        if not overwritten:
            chain.window_bytes += aligned(step.step.output.bytes_for(window_rows))
        slid_bytes = (self.bands - 1) * max(reach.span - reach.stride, 0) * step.row_bytes
        chain._add(step, None if overwritten else window_rows, slid_bytes, overwritten)
        return chain

    def _add(self, step: StepFigures, window_rows: int | None, slid_bytes: int, overwritten: bool) -> None:
        rates, threads, whole_band = self.model.core.rates, self.model.goal.threads, self.band * self.scale
        band = min(whole_band, step.rows)
        choice = self.model.choose(step, band, self.alone)[self.lean]
        cost = choice.candidate.cost
        group_cycles = choice.cycles / _row_groups(step.rows, band, band, cost.row_group)
        cycles = group_cycles * _row_groups(step.rows, whole_band + self.lead, band, cost.row_group)
        if not self.alone:
            # Each thread recomputes the rows at the edge of its share, and waits for the thread with the most rows.
            share = min(max(-(-self.rows // threads) * self.scale + self.extra, 1), step.rows)
            slowest = group_cycles * _row_groups(share, whole_band + self.extra, band, cost.row_group)
            self.lost_by_threads += max(threads * slowest - cycles, 0)

        halo_bytes = 0 if overwritten else step.halo_bytes
        instructions = self.bands * costs.CALL_INSTRUCTIONS + (0 if self.links else costs.STAGE_INSTRUCTIONS)
        if halo_bytes:
            instructions += self.bands * costs.CALL_INSTRUCTIONS + step.rows * costs.HALO_ROW_INSTRUCTIONS
        cycles += instructions * rates.cycles_per_instruction + (slid_bytes + halo_bytes) / rates.copied_bytes
        self.links = (Link(step, choice, band, window_rows, cycles), *self.links)
        self.cycles += cycles
        self.penalty += choice.penalty
        self.outer_bytes += step.input_bytes
        self.weight_bytes += cost.weight_bytes
        self.largest_weights = max(self.largest_weights, cost.weight_bytes)
        self.kernel_scratch = max(self.kernel_scratch, aligned(cost.scratch_bytes))

    @property
    def scratch_bytes(self) -> int:
        return self.kernel_scratch + self.window_bytes

    def total(self) -> float:
        """What the planner minimizes. Until buffers have addresses, misses follow from the stage's working set."""
        model, weights, scratch, outer = self.model, self.weight_bytes, self.scratch_bytes, self.outer_bytes
        band_bytes = scratch + outer / self.bands
        between_bands = (self.bands - 1) * (weights + scratch)
        fills = outer + between_bands - (self.bands - 1) * scratch + model.goal.threads * scratch
        return (
            self.cycles
            + self.penalty
            + model.threads_penalty(self.cycles, self.lost_by_threads)
            + costs.THREADED_SHARE * costs.BARRIER_CYCLES
            + fills * costs.CYCLES_PER_L1_FILL_BYTE
            + model.first_read_cycles(weights)
            + sum(model.reread_cycles(outer + scratch, scratch, outer + weights))
            + sum(model.reread_cycles(between_bands, band_bytes, weights))
            + sum(model.reread_cycles(self.inner_bytes, band_bytes / 2, self.largest_weights))
        )
