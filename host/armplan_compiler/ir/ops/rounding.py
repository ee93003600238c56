"""The one integer rounding rule, which gives the same bytes here and on every core.

    output = clamp(((sum * 2**shift * multiplier + 2**30) >> 31) + zero_point, low, high)

That is the exact product, rounded once, half upwards: one NEON instruction (SQRDMULH). The multiplier is the real
factor in units of 2**(shift - 31). The shift is 0 unless a factor reaches 1, and `sum * 2**shift` saturates.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..graph import Array

INT32_LIMITS = np.iinfo(np.int32)


@dataclass(frozen=True, eq=False)
class Rescale:
    multipliers: Array
    """int32, broadcast against the sums."""

    shift: int
    zero_point: int
    low: int = -128
    high: int = 127
    leaks: Array | None = None
    """For a convolution that ends in a leaky ReLU: the multipliers of negative sums, no larger in magnitude."""

    @staticmethod
    def by(factors: ArrayLike, zero_point: int, low: int = -128, high: int = 127) -> Rescale:
        real = np.asarray(factors, np.float64)
        shift = max(0, int(np.frexp(real.max())[1]))
        multipliers = np.minimum(np.rint(np.ldexp(real, 31 - shift)), INT32_LIMITS.max)
        return Rescale(np.asarray(multipliers, np.int32), shift, zero_point, low, high)

    def __call__(self, sums: Array) -> Array:
        shifted = np.clip(sums.astype(np.int64) << self.shift, INT32_LIMITS.min, INT32_LIMITS.max)
        multipliers = self.multipliers if self.leaks is None else np.where(sums < 0, self.leaks, self.multipliers)
        rounded = (shifted * multipliers + (1 << 30)) >> 31
        return np.asarray(np.clip(rounded + self.zero_point, self.low, self.high), np.int8)
