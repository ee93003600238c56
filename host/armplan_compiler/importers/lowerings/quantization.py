"""Builds quantized tensors in the QDQ form that the passes expect."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...ir import ops
from ...ir.graph import FLOAT32, Array, Node, Quantization, apply, constant, require

ACTIVATION_BLOCK = 32
"""How many activations share a scale, where they multiply weights that are quantized in blocks."""


def dequantized_constant(stored: Array, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int = 0) -> Node:
    """Scales and zero points are single numbers, vectors along the axis, or of the tensor's own shape."""
    steps, zeros = (_broadcastable(np.asarray(part), stored, axis) for part in (scales, zero_points))
    steps = steps.astype(FLOAT32, copy=False)
    real = np.empty_like(stored, FLOAT32)
    # Writing into the result avoids an int64 copy of the whole tensor.
    np.subtract(stored, zeros, out=real, dtype=np.int64, casting="unsafe")
    real *= steps
    return constant(real, step=steps)


def _broadcastable(values: Array, stored: Array, axis: int) -> Array:
    if values.size == 1 or values.shape == stored.shape:
        return values.reshape(() if values.size == 1 else stored.shape)
    fits = -stored.ndim <= axis < stored.ndim and values.shape == (stored.shape[axis],)
    require(fits, f"{values.size} scales do not fit axis {axis} of {list(stored.shape)}")
    return values.reshape(-1, *[1] * (stored.ndim - 1 - axis % stored.ndim))


def dequantize(x: Node, quantization: Quantization) -> Node:
    if x.data is not None:
        return dequantized_constant(x.data, quantization.scale, quantization.zero_point)
    return apply(ops.Dequantize(quantization), x)


def quantize(x: Node, quantization: Quantization, dtype: DTypeLike) -> Node:
    return apply(ops.Quantize(quantization, np.dtype(dtype)), x)


def fake_quantize(x: Node, per_row: bool = False, symmetric: bool = False, block: int = 0) -> Node:
    return apply(ops.FakeQuantize(per_row, symmetric, block), x)


def from_bfloat16(bits: Array) -> Array:
    """A bfloat16 is the upper half of the float32 of the same value."""
    return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(FLOAT32)
