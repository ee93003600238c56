"""The crossings between float32 and 8-bit integers.

Importers write a quantized operator as Dequantize, the float operator, Quantize. A pass then swaps the patterns
it knows for the operators of integer.py, and whatever is left simply runs in float.
"""

from dataclasses import dataclass

import numpy as np

from ..graph import FLOAT32, INT8, UINT8, Array, DType, Node, Op, Quantization, TensorType, require

SCALES = 2.0**-126, 2.0**126
"""Those whose reciprocal is a normal float32 too."""


def _check(quantization: Quantization, dtype: DType) -> None:
    require(dtype in (INT8, UINT8), f"only int8 and uint8 activations can be quantized, not {dtype}")
    limits = np.iinfo(dtype)
    valid = SCALES[0] <= quantization.scale <= SCALES[1] and limits.min <= quantization.zero_point <= limits.max
    require(valid, f"scale {quantization.scale} and zero point {quantization.zero_point} are not valid for {dtype}")


@dataclass(frozen=True)
class Quantize(Op):
    """Multiplies by the scale's float32 reciprocal and rounds half to even. NaN becomes the lowest value."""

    quantization: Quantization
    dtype: DType = INT8
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        _check(self.quantization, self.dtype)
        require(inputs[0].dtype == FLOAT32, f"cannot quantize {inputs[0].dtype}")
        return inputs[0].shape, self.dtype

    @property
    def reciprocal(self) -> np.float32:
        return np.float32(1) / np.float32(self.quantization.scale)

    def evaluate(self, *arrays: Array) -> Array:
        limits = np.iinfo(self.dtype)
        steps = np.rint(arrays[0] * self.reciprocal) + self.quantization.zero_point
        return np.asarray(np.fmin(np.fmax(steps, limits.min), limits.max), self.dtype)


@dataclass(frozen=True)
class Dequantize(Op):
    quantization: Quantization
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        _check(self.quantization, inputs[0].dtype)
        return inputs[0].shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        steps = arrays[0].astype(FLOAT32) - self.quantization.zero_point
        return np.asarray(steps * np.float32(self.quantization.scale))


@dataclass(frozen=True)
class FakeQuantize(Op):
    """Rounds to 8 bits, with a scale that each run takes from the values themselves, and gives the rounded reals.

    It is the QDQ form of dynamic quantization: with a Conv of quantized weights after it, the two run in integers.
    The range always includes 0. Where it is infinite or NaN, all the values that share it become NaN.
    """

    per_row: bool = False
    """Whether each row along the last axis has a range of its own, rather than the whole tensor one."""

    symmetric: bool = False
    """From -127 to 127 with no zero point, rather than 256 levels from the least value to the largest."""

    block: int = 0
    """If not 0, a row has a symmetric range for each block of this many values."""

    SMALLEST_SCALE = 2.0**-100
    """Below this the scale is 1, which makes every value 0."""

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        require(x.dtype == FLOAT32 and (x.rank or not self.per_row), f"cannot quantize {x.dtype}{list(x.shape)}")
        require(
            not self.block or (self.per_row and self.symmetric and 0 < self.block <= 256), "its blocks are not valid"
        )
        return x.shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        if not x.size:
            return x
        rows = x.reshape(-1, x.shape[-1] if self.per_row else x.size)
        depth, size = rows.shape[1], self.block or rows.shape[1]
        groups = np.pad(rows, ((0, 0), (0, -depth % size))).reshape(-1, size)
        low, high = groups.min(1, keepdims=True, initial=0), groups.max(1, keepdims=True, initial=0)
        scale = np.maximum(high, -low) / 127 if self.symmetric else (high - low) / 255
        scale = np.where(scale < self.SMALLEST_SCALE, 1, scale) + (scale - scale)
        lowest = -127 if self.symmetric else np.rint(low / scale)
        steps = np.clip(np.rint(groups / scale), lowest, lowest + (254 if self.symmetric else 255))
        return np.asarray((steps * scale).reshape(len(rows), -1)[:, :depth].reshape(x.shape))
