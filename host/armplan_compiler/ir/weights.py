"""The narrow forms of weights.

A graph holds weights as float32 with the scales of which they are whole multiples, so that importers and passes can
transpose, slice and scale them like any constant. Kernels and the model file recover the integers, exactly, from those.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .graph import FLOAT16, FLOAT32, INT8, Array

BLOCK_SIZES = (256, 128, 64, 32, 16)
FOLDING_ERROR = 2.0**-21
"""Folding a factor rounds the weights and their scales separately."""

VALUES_PER_CHUNK = 2**18
"""Limits the memory that temporary copies take."""


def scales_of(steps: Array) -> Array | None:
    """From a step for each element of a matrix, one scale for each row, or [rows, blocks]. None if neither serves."""
    if not steps.strides[1] or (steps == steps[:, :1]).all():
        return steps[:, 0].copy()
    for size in BLOCK_SIZES:
        if size < steps.shape[1] and (steps == spread(steps[:, ::size], size, steps.shape[1])).all():
            return steps[:, ::size].copy()
    return None


def block_size(depth: int, blocks: int) -> int | None:
    """The size of the blocks, of which the last may be short, if a row can have that many."""
    return depth if blocks == 1 else next((size for size in BLOCK_SIZES if -(-depth // size) == blocks), None)


def spread(per_block: Array, size: int, depth: int) -> Array:
    """Gives each element its block's value, or something that broadcasts to that."""
    return per_block if per_block.shape[1] == 1 else per_block.repeat(size, 1)[:, :depth]


def is_float16(values: Array) -> bool:
    """Whether float16 holds every value exactly. The first few usually decide that."""
    with np.errstate(over="ignore"):
        return all(np.array_equal(part.astype(FLOAT16), part) for part in (values.flat[:64], values))


def integer_limits(bits: int) -> tuple[int, int]:
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


@dataclass(frozen=True, eq=False)
class QuantizedWeights:
    """(values - zero_points) * scales, for a matrix with one row for each output channel."""

    values: Array
    """int8, within the signed range of `bits`."""

    bits: int
    scales: Array
    """[rows, blocks]"""

    zero_points: Array | None = None
    """int8, of the scales' shape."""

    @staticmethod
    def of(real: Array, scales: Array | None) -> QuantizedWeights | None:
        """Takes the fewest bits that serve, and no zero points if it can. None if 8 bits cannot hold the weights."""
        if scales is None:
            return None
        real, scales = real.reshape(len(real), -1), scales.reshape(len(real), -1)
        size = block_size(real.shape[1], scales.shape[1])
        if size is None or (whole := _whole_multiples(real, scales, size)) is None:
            return None
        starts = np.arange(0, real.shape[1], size)
        lowest, highest = np.minimum.reduceat(whole, starts, 1), np.maximum.reduceat(whole, starts, 1)
        for bits in (4, 8):
            low, high = integer_limits(bits)
            least, most = np.maximum(low - lowest, low), np.minimum(high - highest, high)
            if (least <= most).all():
                # One zero point for all keeps the values of a table with the same weights a constant apart.
                is_shared = least.max() <= most.min()
                zeros = (
                    np.full_like(least, np.clip(0, least.max(), most.min())) if is_shared else np.clip(0, least, most)
                )
                values = (whole + spread(zeros, size, real.shape[1])).astype(INT8)
                return QuantizedWeights(values, bits, scales, zeros.astype(INT8) if zeros.any() else None)
        return None

    @property
    def block(self) -> int:
        size = block_size(self.values.shape[1], self.scales.shape[1])
        assert size
        return size

    def dequantized(self) -> Array:
        real, depth = self.values.astype(FLOAT32), self.values.shape[1]
        if self.zero_points is not None:
            real -= spread(self.zero_points, self.block, depth)
        real *= spread(self.scales, self.block, depth)
        return real


def _whole_multiples(real: Array, scales: Array, size: int) -> Array | None:
    whole, count = np.empty(real.shape, np.int16), max(VALUES_PER_CHUNK // real.shape[1], 1)
    for rows in (slice(start, start + count) for start in range(0, len(real), count)):
        steps = spread(scales[rows], size, real.shape[1])
        with np.errstate(all="ignore"):
            rounded = np.rint(real[rows] / np.where(steps == 0, 1, steps)).clip(-256, 256)
            if not (np.abs(rounded * steps - real[rows]) <= FOLDING_ERROR * np.abs(real[rows])).all():
                return None
        whole[rows] = rounded
    return whole
