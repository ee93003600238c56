"""Operators that do several of the graph's in one pass over memory. `fusion.py` makes them."""

import math
from dataclasses import dataclass

import numpy as np

from ...ir import ops
from ...ir.graph import FLOAT32, Array, Node, Op, TensorType
from ..views import View


@dataclass(frozen=True, eq=False)
class FusedNormalize(Op):
    """The sum of its inputs, or one that is dequantized; normalized; scaled and shifted by channel; then quantized."""

    normalize: ops.Normalize
    dequantize: ops.Dequantize | None = None
    scales: Array | None = None
    shifts: Array | None = None
    quantize: ops.Quantize | None = None

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, self.quantize.dtype if self.quantize else FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        x = self.dequantize.evaluate(*arrays) if self.dequantize else np.sum(arrays, 0)
        x = self.normalize.evaluate(x).astype(FLOAT32)
        x = x if self.scales is None else x * self.scales
        x = x if self.shifts is None else x + self.shifts
        return self.quantize.evaluate(x) if self.quantize else x

    @property
    def kind(self) -> str:
        return self.normalize.kind


@dataclass(frozen=True)
class Gated(Op):
    """An activation of the first input, times a second input of the same shape."""

    function: str

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(ops.Unary(self.function).evaluate(arrays[0]) * arrays[1])

    @property
    def kind(self) -> str:
        return f"gated_{self.function}"


@dataclass(frozen=True)
class Residual(Op):
    """The clamped sum of its inputs. The second may have fewer channels, and is then padded with zeros."""

    low: float = -math.inf
    high: float = math.inf

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        x, shortcut = arrays
        pads = [*[(0, 0)] * (x.ndim - 1), (0, x.shape[-1] - shortcut.shape[-1])]
        return ops.Clip(self.low, self.high).evaluate(x + np.pad(shortcut, pads))

    @property
    def kind(self) -> str:
        return "residual_add"


@dataclass(frozen=True)
class ScaledBytes(Op):
    """An 8-bit input times a second, plus a third, as an image is normalized. It may then be rounded to bytes."""

    quantize: ops.Quantize | None = None
    """Its scale is 1."""

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, self.quantize.dtype if self.quantize else FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        x = np.asarray(arrays[0] * arrays[1] + arrays[2])
        return self.quantize.evaluate(x) if self.quantize else x


@dataclass(frozen=True)
class Rearranged(Op):
    """A copy of a view of its input."""

    view: View

    def infer(self, *inputs: Node) -> TensorType:
        return self.view.shape, inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        return self.view.of(arrays[0])

    @property
    def kind(self) -> str:
        return "Transpose"
