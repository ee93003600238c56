"""Quantized operators, int8 to int8. Scales are already turned into integers, so results are exact."""

import math
from dataclasses import dataclass

import numpy as np

from ..graph import INT8, Array, Node, Op, TensorType, require
from .elementwise import broadcast_shape
from .rounding import Rescale
from .spatial import Filter, Resize, Window, convolve, neighbours


def _require_int8(*inputs: Node) -> None:
    require(all(x.dtype == INT8 for x in inputs), "integer operators take int8")


@dataclass(frozen=True, eq=False)
class Lookup(Op):
    """Any function from one byte to another: `table[i]` is the result for the input whose bits, unsigned, are i."""

    table: Array
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        require(inputs[0].dtype.itemsize == self.table.itemsize == 1, "a table maps bytes to bytes")
        return inputs[0].shape, self.table.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(self.table[arrays[0].view(np.uint8)])


@dataclass(frozen=True, eq=False)
class IntConv(Filter):
    """rescale(bias + sum of (input - input_zero) * weight), which must fit in int32 for any input.

    Weights are int16 within +-255, their zero point already subtracted. The bias is int32.
    """

    input_zero: int
    rescale: Rescale

    def infer(self, *inputs: Node) -> TensorType:
        _require_int8(*inputs)
        return super().infer(*inputs)

    def evaluate(self, *arrays: Array) -> Array:
        # Integers are exact in floats up to 2**24 or 2**53, and float products are far faster in NumPy.
        exact = np.float32 if self.weights[0].size * 255 * 255 < 2**24 else np.float64
        sums = convolve(arrays[0].astype(exact) - self.input_zero, self.weights.astype(exact), self.window, self.groups)
        return self.rescale(sums.astype(np.int64) + self.bias)


@dataclass(frozen=True)
class IntAdd(Op):
    """clamp(((a - zeros[0]) * factors[0] + (b - zeros[1]) * factors[1]) / 2**shift + zero_point), half upwards.

    The factors are int16, so a negative one subtracts. The shift is from 1 to 22.
    """

    zeros: tuple[int, int]
    factors: tuple[int, int]
    shift: int
    zero_point: int
    low: int = -128
    high: int = 127
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        _require_int8(*inputs)
        return broadcast_shape(*inputs), INT8

    def evaluate(self, *arrays: Array) -> Array:
        a, b = ((x.astype(np.int32) - zero) * k for x, zero, k in zip(arrays, self.zeros, self.factors, strict=True))
        rounded = (a + b + (1 << (self.shift - 1))) >> self.shift
        return np.asarray(np.clip(rounded + self.zero_point, self.low, self.high))


@dataclass(frozen=True, eq=False)
class IntMul(Op):
    zeros: tuple[int, int]
    rescale: Rescale
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        _require_int8(*inputs)
        return broadcast_shape(*inputs), INT8

    def evaluate(self, *arrays: Array) -> Array:
        a, b = (x.astype(np.int32) - zero for x, zero in zip(arrays, self.zeros, strict=True))
        return self.rescale(np.asarray(a * b))


@dataclass(frozen=True, eq=False)
class IntPRelu(Op):
    """Rescales (x - zeros[0]) times a factor: (slope - zeros[1]) * slope_step where that is negative, else `one`.

    Both factors fit in int16. The slopes are the second input, and are broadcast.
    """

    zeros: tuple[int, int]
    slope_step: int
    one: int
    rescale: Rescale
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        _require_int8(*inputs)
        require(0 < self.slope_step * 255 < 2**15 and 0 < self.one < 2**15, "the factors do not fit in 16 bits")
        return broadcast_shape(*inputs), INT8

    def evaluate(self, *arrays: Array) -> Array:
        x, slopes = (x.astype(np.int32) - zero for x, zero in zip(arrays, self.zeros, strict=True))
        return self.rescale(np.asarray(x * np.where(x < 0, slopes * self.slope_step, self.one)))


@dataclass(frozen=True, eq=False)
class IntAveragePool(Op):
    """Rescales the sum of (input - input_zero) over the taps inside the image.

    The multipliers, divisor included, are one number, or [1, height, width, 1] where the edges divide by less.
    """

    window: Window
    input_zero: int
    rescale: Rescale

    def infer(self, *inputs: Node) -> TensorType:
        _require_int8(*inputs)
        require(math.prod(self.window.size) * 255 < 2**31, "the window's sum does not fit in 32 bits")
        return self.window.output_shape(inputs[0].shape), INT8

    def steps(self, node: Node) -> int:
        return self.window.reduce_steps(node.inputs[0].shape)

    def evaluate(self, *arrays: Array) -> Array:
        return self.rescale(self.window.reduce(arrays[0].astype(np.int32) - self.input_zero, np.add, 0))


class IntResize(Resize):
    """Linear, with each share rounded to 11 bits and the result rounded once, half upwards."""

    SHARE_BITS = 11

    @classmethod
    def neighbours(cls, places: Array, size: int) -> tuple[Array, Array, Array]:
        before, after, share = neighbours(places, size)
        return before, after, np.rint(share * 2**cls.SHARE_BITS).astype(np.int32)

    def evaluate(self, *arrays: Array) -> Array:
        x, one = arrays[0].astype(np.int32), 1 << self.SHARE_BITS
        left, right, share = self.neighbours(self.columns, x.shape[2])
        x = x[:, :, left] * (one - share[:, None]) + x[:, :, right] * share[:, None]
        top, bottom, share = self.neighbours(self.rows, x.shape[1])
        x = x[:, top] * (one - share[:, None, None]) + x[:, bottom] * share[:, None, None]
        return np.asarray((x + one * one // 2) >> (2 * self.SHARE_BITS))


@dataclass(frozen=True, eq=False)
class IntSoftmax(Op):
    """Along the last axis. `powers[d]` (uint32) is proportional to exp(-d input steps), for d from 0 to 255.

    With p = powers[largest input - input]: min(rint(p * (levels / sum of p)) + zero_point, 127), where the sum is
    exact and the rest is single IEEE float32 operations. `levels` is the reciprocal of the output's scale.
    """

    powers: Array
    levels: float
    zero_point: int

    def infer(self, *inputs: Node) -> TensorType:
        _require_int8(*inputs)
        return inputs[0].shape, INT8

    def evaluate(self, *arrays: Array) -> Array:
        x = arrays[0].astype(np.int32)
        powers = self.powers[x.max(-1, keepdims=True) - x]
        factor = np.float32(self.levels) / powers.sum(-1, np.uint64, keepdims=True).astype(np.float32)
        return np.asarray(np.minimum(np.rint(powers.astype(np.float32) * factor) + self.zero_point, 127))
