"""Finds out whether a board's rounding could change a length that the data decides, or the rows that it counts.

A near tie falls either way at random, so a run with a board's own noise may well miss it. These runs have far more.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...ir.graph import Array, Graph
from ...ir.runs import Run, run_steps
from .judge import Expected, Output, by_step
from .rounding_noise import FLOAT32_NOISE, with_float_noise
from .rules import after_measured_lengths
from .tolerance import NOISE_MARGIN

TRIALS = 6
FLOAT32_TIE = 16 * FLOAT32_NOISE
HALF_TIE = 1 / 4
"""As a share of the limit for half precision."""


@dataclass(frozen=True)
class NearTies:
    spare_rows: Counter[int | None]
    """For each step. All its outputs get the same, since a changed row may look the same in one of them."""

    other_results: list[dict[Output, Array]]
    """From each trial in which a tie fell the other way: the outputs of fixed shape that depend on it."""


def find_near_ties(
    graph: Graph, runs: Sequence[Run], steps: Sequence[Mapping[str, Array]], plain: Expected, half_limit: float | None
) -> NearTies:
    ties, affected = NearTies(Counter(), []), after_measured_lengths(graph)
    noise = FLOAT32_TIE if half_limit is None else HALF_TIE * half_limit
    for seed in range(TRIALS if affected else 0):
        trial = list(run_steps(with_float_noise(graph, seed, noise), steps))
        results = {key: x for key, x in by_step([run.outputs for run in trial]).items() if key.name in affected}
        changed = {key: plain[key].changed_rows(plain[key].values, values) for key, values in results.items()}
        for key, count in changed.items():
            ties.spare_rows[key.step] = max(ties.spare_rows[key.step], NOISE_MARGIN * count)
        if any(changed.values()) or [run.lengths for run in trial] != [run.lengths for run in runs]:
            ties.other_results.append({key: x for key, x in results.items() if plain[key].row_axis is None})
    return ties
