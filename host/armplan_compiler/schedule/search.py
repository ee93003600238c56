"""Finds the cheapest way to cut a sequence of steps into stages, weighing its cycles against its memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..ir.graph import Array
from .goal import Goal

MEMORY_EXPONENT, MEMORY_EXPONENT_FOR_SIZE = 0.015, 10
"""The search minimizes cycles * memory ** exponent. So by default, half the memory is worth 1% of the time."""

LIVE_LIMITS, SCRATCH_LIMITS = np.geomspace(1 / 8, 1, 20), np.geomspace(1 / 64, 1, 24)
"""The limits that are tried, as shares of the memory that the fastest plan takes."""


class StageOption(NamedTuple):
    """One way to run the steps from `start` up to `end` as a stage."""

    start: int
    end: int
    cost: float
    live_bytes: int
    scratch_bytes: int
    band: int
    lean: bool


def best_stages(options: Sequence[StageOption], goal: Goal) -> list[StageOption]:
    """`options` are in the order of their ends.

    A plan's memory is the most that any stage has live plus the most scratch that any needs, which does not add up
    stage by stage. So dynamic programming finds the cheapest plan under each of many pairs of limits.
    """
    if not options:
        return []
    table = np.array([option[:5] for option in options]).T
    _, (most,), _ = _cheapest(table, np.array([np.inf]), np.array([np.inf]))
    live_limits, scratch_limits = (most * limits.ravel() for limits in np.meshgrid(LIVE_LIMITS, SCRATCH_LIMITS))
    costs, memory, last_stages = _cheapest(table, live_limits, scratch_limits)
    exponent = MEMORY_EXPONENT_FOR_SIZE if goal.size else MEMORY_EXPONENT
    best = np.argmin(np.log1p(costs) + exponent * np.log1p(memory))
    stages = [options[last_stages[-1, best]]]
    while stages[-1].start:
        stages.append(options[last_stages[stages[-1].start, best]])
    return stages[::-1]


def _cheapest(table: Array, live_limits: Array, scratch_limits: Array) -> tuple[Array, Array, Array]:
    """For each pair of limits: the least cost, its memory, and the last stage of the best plan up to each step."""
    starts, ends, costs, live, scratch = table
    starts, steps, columns = starts.astype(int), int(ends[-1]), np.arange(len(live_limits))
    bounds = np.searchsorted(ends, np.arange(steps + 1), side="right")
    least = np.zeros((steps + 1, len(columns)))
    last_stages = np.zeros(least.shape, np.int32)
    for end in range(1, steps + 1):
        here = slice(bounds[end - 1], bounds[end])
        fits = (live[here, None] <= live_limits) & (scratch[here, None] <= scratch_limits)
        totals = np.where(fits, least[starts[here]] + costs[here, None], np.inf)
        least[end], last_stages[end] = totals.min(0), here.start + totals.argmin(0)

    ends, peaks = np.full(len(columns), steps), np.zeros((2, len(columns)))
    while ends.any():
        stages = last_stages[ends, columns]
        peaks = np.where(ends, np.maximum(peaks, (live[stages], scratch[stages])), peaks)
        ends = starts[stages]
    return least[-1], peaks.sum(0), last_stages
