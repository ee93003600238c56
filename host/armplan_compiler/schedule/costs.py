"""The cost model: what a kernel's candidates cost on a core, and which of them suits a band of rows.

A cost has two parts. `cycles` is what one thread takes, which the prediction sums. A `penalty` is what that figure
leaves out but a board still pays: threads that share the cache or divide work unevenly, and the traffic
into L1. Bounded axes count at their capacity.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from armplan_boards.cores import Core

from ..ir.sizes import capacity
from .goal import Goal
from .kernel import CallSite, Candidate, Cost
from .program import Reach, Step

CALL_INSTRUCTIONS, STAGE_INSTRUCTIONS, HALO_ROW_INSTRUCTIONS = 150, 60, 20
"""What runtime/schedule.c executes around the kernels."""

BARRIER_CYCLES = 500
CYCLES_PER_THREAD = 15_000
"""Less work than this does not repay handing it to another core."""

THREADED_SHARE = 0.3
"""One plan serves any number of threads. This is the weight of the costs that arise only with several."""

BANDWIDTH_CONTENTION = 2
"""Threads divide the arithmetic but share the memory's bandwidth, so a miss costs them this many times as much."""

CYCLES_PER_L1_FILL_BYTE = 0.04
"""Prefetching hides most of the time that it takes to bring a byte from the last-level cache."""

FIRST_MISSES, ONLY_MISSES = 0.3, 1.1
"""The working sets, as shares of the cache, at which misses begin and at which nothing hits any more.

They begin early since sets fill unevenly, and the smaller cores replace lines at random.
"""

SAME_SIZE = 1.02
"""Weights within this factor differ only by their padding, so the faster is taken even when size comes first."""


class Choice(NamedTuple):
    candidate: Candidate
    cycles: float
    """The kernel's own, with the misses of what it rereads within a call."""

    penalty: float


class StepFigures:
    """A step's sizes as plain numbers, and the choices made for it so far."""

    def __init__(self, step: Step) -> None:
        output, halo = step.output, step.output.root.halo
        self.step, self.reach = step, Reach.of(step)
        self.rows = max(capacity(output.rows), 1)
        self.input_strides, self.output_strides = tuple(x.strides for x in step.inputs), output.strides
        self.row_bytes = capacity(self.output_strides.row)
        self.input_bytes = sum(capacity(x.node.nbytes) for x in set(step.inputs))
        self.output_bytes = capacity(output.node.nbytes)
        self.halo_bytes = output.root.buffer_bytes - capacity(output.root.node.nbytes) if halo else 0
        self.choices: dict[tuple[int, bool], tuple[Choice, Choice]] = {}


@dataclass(frozen=True)
class CostModel:
    core: Core
    goal: Goal = field(default_factory=Goal)
    weights_stay_cached: bool = False
    """Whether the whole plan fits in the cache, so that a run finds the weights where the last one left them."""

    def miss_cycles(self, total_bytes: float, working_set: float) -> float:
        """The cost of reading bytes again, after `working_set` distinct bytes have been touched."""
        filled = working_set / self.core.l2_bytes
        if filled <= FIRST_MISSES:
            return 0
        missed = min((filled - FIRST_MISSES) / (ONLY_MISSES - FIRST_MISSES), 1)
        return total_bytes * missed * self.core.rates.cycles_per_missed_byte

    def reread_cycles(self, total_bytes: float, private_bytes: float, shared_bytes: float) -> tuple[float, float]:
        """Returns the cost for one thread, and the penalty for every other thread adding its own private bytes."""
        alone = self.miss_cycles(total_bytes, shared_bytes + private_bytes)
        together = self.miss_cycles(total_bytes, shared_bytes + self.goal.threads * private_bytes)
        return alone, THREADED_SHARE * (self._contention * together - alone)

    @property
    def _contention(self) -> float:
        return min(BANDWIDTH_CONTENTION, self.goal.threads)

    @cached_property
    def _missed_byte(self) -> float:
        """The cycles and the penalty of a certain miss."""
        return sum(self.reread_cycles(1, math.inf, 0))

    def first_read_cycles(self, weight_bytes: float) -> float:
        return 0 if self.weights_stay_cached else weight_bytes * self._missed_byte

    def choose(self, figures: StepFigures, band: int, alone: bool) -> tuple[Choice, Choice]:
        """The best candidate if its stage fits in the cache, and the best if each band misses weights and scratch."""
        if known := figures.choices.get((band, alone)):
            return known
        step = figures.step
        site = CallSite(step.node, self.core, figures.input_strides, figures.output_strides, band, alone)
        candidates = list(step.kernel.candidates(site))
        if self.goal.size:
            least = min(x.cost.weight_bytes for x in candidates)
            candidates = [x for x in candidates if x.cost.weight_bytes <= SAME_SIZE * least]
        choices, bands = [self._priced(x, figures, alone) for x in candidates], -(-figures.rows // band)

        def if_cached(choice: Choice) -> float:
            cost = choice.candidate.cost
            fills = (bands * cost.weight_bytes + self.goal.threads * cost.scratch_bytes) * CYCLES_PER_L1_FILL_BYTE
            return choice.cycles + choice.penalty + self.first_read_cycles(cost.weight_bytes) + fills

        def if_missed(choice: Choice) -> float:
            cost = choice.candidate.cost
            missed = bands * (cost.weight_bytes + self.goal.threads * cost.scratch_bytes)
            return choice.cycles + choice.penalty + missed * self._missed_byte

        figures.choices[band, alone] = min(choices, key=if_cached), min(choices, key=if_missed)
        return figures.choices[band, alone]

    def _priced(self, candidate: Candidate, figures: StepFigures, alone: bool) -> Choice:
        cost = candidate.cost
        cycles, penalty = cost.cycles, 0.0
        for reread in cost.rereads:
            private_bytes = reread.working_set - reread.shared_bytes
            misses, shared_misses = self.reread_cycles(reread.total_bytes, private_bytes, reread.shared_bytes)
            cycles += misses
            penalty += shared_misses + reread.total_bytes * CYCLES_PER_L1_FILL_BYTE * (
                reread.working_set > self.core.l1_bytes
            )
        if alone and figures.step.access:
            penalty += self.threads_penalty(cycles, self._lost_by_threads(cost, figures))
        return Choice(candidate, cycles, penalty)

    def _lost_by_threads(self, cost: Cost, figures: StepFigures) -> float:
        """For a lone step. Every thread reads all of the weights if they divide its rows, and otherwise its input."""
        threads, split = self.goal.threads, cost.split
        if split:
            slowest = -(-split.units // threads) / split.units * (cost.cycles - split.repeated_cycles)
            slowest, read_by_all = slowest + split.repeated_cycles, figures.input_bytes
        else:
            groups = -(-figures.rows // cost.row_group)
            slowest, read_by_all = (
                -(-figures.rows // (threads * cost.row_group)) / groups * cost.cycles,
                cost.weight_bytes,
            )
        return threads * slowest - cost.cycles + (threads - 1) * read_by_all * CYCLES_PER_L1_FILL_BYTE

    def threads_penalty(self, cycles: float, lost_cycles: float) -> float:
        """`lost_cycles` are repeated or spent waiting if all threads take part. A brief stage gets fewer of them."""
        helpers = min(cycles // CYCLES_PER_THREAD, self.goal.threads) - 1
        return THREADED_SHARE * lost_cycles * helpers / (self.goal.threads - 1) if helpers > 0 else 0
