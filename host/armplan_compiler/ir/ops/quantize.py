"""The two crossings between float32 and 8-bit integers.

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
