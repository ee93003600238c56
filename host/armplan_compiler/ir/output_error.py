"""Measures an output's error as its reader sees it: each group of like values against its own spread.

A detector's scores, in [0, 1], may share a tensor with boxes in pixels. Against the spread of the whole tensor, even
inverted scores would be a small error.
"""

import math

import numpy as np

from .graph import Array
from .range_groups import FEWEST_VALUES, ONE_GROUP


class RelativeError:
    """Accumulates the error over samples as running sums.

    For floats it is the worst group's RMS difference over that group's standard deviation. For indices and flags it
    is the share that differ. Quantized values must be dequantized first.
    """

    def __init__(self, groups: Array = ONE_GROUP) -> None:
        self._groups = groups
        self._sums = np.zeros((4, int(groups.max(initial=0)) + 1))
        self._discrete = False

    def add(self, expected: Array, actual: Array, weight: float = 1) -> None:
        """Expected values that are not finite are left out."""
        self._discrete = expected.dtype.kind != "f"
        finite, differences = np.isfinite(expected), absolute_differences(expected, actual)
        for group, sums in enumerate(self._sums.T):
            members = finite & (self._groups == group)
            signal = expected[members].astype(np.float64)
            misses = (differences[members] != 0).astype(np.float64) if self._discrete else differences[members]
            with np.errstate(all="ignore"):
                sums += weight * np.array([signal.size, signal.sum(), signal @ signal, misses @ misses])

    @property
    def by_group(self) -> list[float]:
        return [self._error(*sums) for sums in self._sums.T.tolist()]

    @property
    def error(self) -> float:
        return max(self.by_group)

    def _error(self, count: float, total: float, squares: float, errors: float) -> float:
        if self._discrete or not errors:
            return errors / max(count, 1)
        variation = squares - total**2 / count
        has_spread = variation > 1e-12 * squares and (count >= FEWEST_VALUES or not self._groups.any())
        error = math.sqrt(errors / (variation if has_spread else squares or count))
        return math.inf if math.isnan(error) else error


def absolute_differences(expected: Array, actual: Array) -> Array:
    """Equal infinities, and two NaN, differ by 0; a lone NaN differs infinitely."""
    with np.errstate(all="ignore"):
        differences = np.abs(actual.astype(np.float64) - expected)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isnan(differences), np.inf, differences))
