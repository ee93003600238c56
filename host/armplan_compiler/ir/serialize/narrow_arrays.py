"""Stores quantized weights at their own width. Small arrays are left as they are, which version 1 can read."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import limits
from ..graph import FLOAT32, INT8, UINT8, Array, require
from ..weights import QuantizedWeights, block_size, integer_limits

MOST_REPEATS = 32
"""A stored array serves this many further values at most, so a small file cannot make a huge graph."""

FEWEST_VALUES = 4096


def fits_in_nibbles(array: Array) -> bool:
    low, high = integer_limits(4)
    return array.dtype == INT8 and array.size >= FEWEST_VALUES and low <= array.min() and array.max() <= high


def pack_nibbles(array: Array) -> Array:
    """The first value of each pair goes in the low half of its byte."""
    pairs = np.pad(array.reshape(-1), (0, array.size % 2)).view(UINT8).reshape(-1, 2)
    return np.asarray(pairs[:, 0] & 15 | pairs[:, 1] << 4)


def unpack_nibbles(shape: Any, packed: Any) -> Array:
    size = _size_of(shape, INT8.itemsize)
    require(_is_array(packed, UINT8, 1) and len(packed) == (size + 1) // 2, "its 4-bit values do not fit their shape")
    signed = packed.view(INT8)
    return np.stack([signed << 4 >> 4, signed >> 4], -1).reshape(-1)[:size].reshape(shape)


@dataclass(frozen=True)
class StoredIntegers:
    """A Conv's weights as the file gives them, not yet checked. Its `weight_scales` make reals of them."""

    shape: Any
    values: Any
    zero_points: Any

    def dequantized(self, scales: Any) -> Array:
        size, values, zero_points = _size_of(self.shape, FLOAT32.itemsize), self.values, self.zero_points
        scales = scales[:, None] if _is_array(scales, FLOAT32, 1) else scales
        fits = (
            _is_array(values, INT8, 2)
            and _is_array(scales, FLOAT32, 2)
            and (values.size, len(values)) == (size, len(scales))
            and block_size(values.shape[1], scales.shape[1])
            and (zero_points is None or (_is_array(zero_points, INT8, 2) and zero_points.shape == scales.shape))
        )
        require(fits, "its quantized weights do not fit their shape and scales")
        with np.errstate(all="ignore"):
            return QuantizedWeights(values, 8, scales, zero_points).dequantized().reshape(self.shape)


def _size_of(shape: Any, itemsize: int) -> int:
    is_valid = isinstance(shape, tuple) and len(shape) <= 8 and all(type(size) is int and size > 0 for size in shape)
    require(is_valid, f"{shape!r:.80} is not a shape")
    limits.require_tensor(shape, itemsize)
    return int(math.prod(shape))


def _is_array(value: Any, dtype: np.dtype[Any], rank: int) -> bool:
    return isinstance(value, np.ndarray) and (value.dtype, value.ndim) == (dtype, rank)
