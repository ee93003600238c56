"""Histograms of each tensor's values, and the methods that choose a quantization range from one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Array, Quantization
from .recipe import Recipe

STEPS = 255
DEFAULT_PERCENTILE = 99.99
NARROWEST_RANGE = 1e-20
CLIPPING_RATIOS = 2 ** -np.linspace(0, 8, 65)

BINS = 2**16
BIN_VALUES = ((np.arange(BINS, dtype=np.uint32) << 16) | 0x8000).view(FLOAT32)


@dataclass
class Histogram:
    """Binned by each float's top 16 bits, so it needs no range beforehand. Infinities and NaN do not count."""

    bins: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The indices of the bins that are not empty."""

    counts: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    low: float = 0
    high: float = 0

    def add(self, values: Array) -> tuple[float, float]:
        """Returns the lowest and the highest of these values."""
        low, high = (values.min(), values.max()) if values.size else (0, 0)
        if not np.isfinite([low, high]).all():
            values = values[np.isfinite(values)]
            low, high = values.min(initial=0), values.max(initial=0)
        self._include(np.bincount(np.ravel(values).view(np.uint16)[1::2], minlength=BINS), float(low), float(high))
        return float(low), float(high)

    @staticmethod
    def joined(parts: Sequence[Histogram]) -> Histogram:
        whole = Histogram()
        for part in parts:
            whole._include(np.bincount(part.bins, part.counts, BINS), part.low, part.high)
        return whole

    def filled(self) -> tuple[Array, Array]:
        """Returns the values that occur, in ascending order, and their counts."""
        values = np.clip(BIN_VALUES[self.bins].astype(np.float64), self.low, self.high)
        order = np.argsort(values)
        return values[order], self.counts[order]

    def _include(self, every_count: Array, low: float, high: float) -> None:
        every_count[self.bins] += self.counts
        self.bins = np.flatnonzero(every_count > 0)
        self.counts = every_count[self.bins]
        self.low, self.high = min(self.low, low), max(self.high, high)


def covering(low: float, high: float) -> Quantization:
    """The range is widened to make zero exact, since padding and ReLU depend on it."""
    low, high = min(low, 0), max(high, 0)
    if high - low < NARROWEST_RANGE:
        return Quantization(1 / STEPS, -128)
    scale = float(np.float32((high - low) / STEPS))
    return Quantization(scale, round(-low / scale) - 128)


def fake_quantize(values: Array, quantization: Quantization) -> Array:
    return ops.Dequantize(quantization).evaluate(ops.Quantize(quantization).evaluate(values))


def choose_range(
    histogram: Histogram, recipe: Recipe, effect: Callable[[Array], Array] = np.asarray
) -> tuple[float, float]:
    """`effect` is the activation that follows, if any: values where it saturates can be clipped at no cost."""
    values, counts = histogram.filled()
    if recipe.ranges == "minmax" or not len(values):
        return histogram.low, histogram.high
    if recipe.ranges == "percentile":
        share = (recipe.percentile or DEFAULT_PERCENTILE) / 100
        low, high = np.quantile(values, [1 - share, share], weights=counts, method="inverted_cdf").tolist()
        return low, high
    return _least_error(values, counts, histogram.low * CLIPPING_RATIOS, histogram.high * CLIPPING_RATIOS, effect)


def _least_error(
    values: Array, counts: Array, lows: Array, highs: Array, effect: Callable[[Array], Array]
) -> tuple[float, float]:
    """Weighs the squared error of clipping against that of rounding, which is step**2 / 12 for all but zeros."""
    epsilon = (highs[0] - lows[0]) * 1e-4 + NARROWEST_RANGE
    with np.errstate(all="ignore"):
        results = effect(values)
        slopes = (effect(values + epsilon) - results) / epsilon
        below = ((effect(np.maximum(values, lows[:, None])) - results) ** 2) @ counts
        above = ((effect(np.minimum(values, highs[:, None])) - results) ** 2) @ counts
    exposed = slopes**2 @ (counts * (np.abs(values) > NARROWEST_RANGE))
    errors = below[:, None] + above + exposed * ((highs - lows[:, None]) / STEPS) ** 2 / 12
    low, high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[low]), float(highs[high])


def best_for_input(chosen: Quantization, histogram: Histogram, values: Iterable[Array]) -> Quantization:
    """Pixels are already quantized, and a scale may hit their values or miss them all, so the error is measured."""
    candidates = [chosen, *(covering(histogram.low * room, histogram.high * room) for room in (1, 1.01, 1.02))]
    errors = sum(np.array([np.square(fake_quantize(x, one) - x).sum() for one in candidates]) for x in values)
    return candidates[int(np.argmin(errors))]
