"""Runs sums, products, PReLUs, averages, resizing and softmax of quantized tensors in integers.

    Dequantize(a), Dequantize(b) -> add -> Quantize      =>      IntAdd(a, b)

Each result is at most one quantization step from that of the float operator. Where the scales or the number of
elements would break that, or overflow an accumulator, the operator stays in float.
"""

import math
from dataclasses import dataclass

import numpy as np

from ..ir import builder, ops
from ..ir.graph import INT8, Array, Constant, Node, Quantization, apply, constant, named
from ..ir.ops.quantize import SCALES
from ..ir.ops.rounding import Rescale
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import as_affine
from .helpers.pooling import as_pool
from .lower_convolutions import BYTE_RANGE, MAX_FACTOR

MAX_ADD_ERROR = 0.25
"""The worst-case error that the fixed-point factors may add, in quantization steps of the output."""

MAX_POOL = 2**20
SOFTMAX_ONE = 2**24
MAX_SOFTMAX_ERROR = 0.5
"""The worst-case error that rounding the exponentials may add, in quantization steps of the output."""


@dataclass(frozen=True)
class _QuantizedOperand:
    """The int8 tensor, scale and zero point that a float operand is dequantized from."""

    node: Node
    scale: float
    zero: int


@as_pass
def lower_arithmetic(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.Quantize) or node.dtype != INT8:
        return None
    (layer,), target = node.inputs, node.op.quantization
    stored = [found for x in layer.inputs if (found := _quantized_operand(x))]
    if uses(layer) > 1 or len(stored) < len(layer.inputs):
        return None
    with named(layer.name):
        match layer.op, stored:
            case ops.Binary("add" | "sub" as function), [a, b]:
                return _add(a, b, 1 if function == "add" else -1, target)
            case ops.Binary("mul"), [a, b] if (factor := a.scale * b.scale / target.scale) < MAX_FACTOR:
                return apply(ops.IntMul((a.zero, b.zero), Rescale.by(factor, target.zero_point)), a.node, b.node)
            case ops.Binary("prelu"), [x, slopes]:
                return _prelu(x, slopes, target)
            case ops.AveragePool(window, count_pads), [x] if _can_pool(x, math.prod(window.size), target):
                is_uniform = count_pads or not any(map(any, window.pads))
                counts = math.prod(window.size) if is_uniform else np.maximum(window.counts(x.node.shape), 1)
                return apply(_pool(x, window, np.asarray(counts), target), x.node)
            case ops.Reduce("mean" | "sum" as function, axes), [x] if _can_pool(x, x.node.size // layer.size, target):
                count = x.node.size // layer.size if function == "mean" else 1
                return as_pool(x.node, axes, lambda window: _pool(x, window, np.asarray(count), target))
            # The result is rounded to the input's steps, so those must be about as fine as the output's.
            case ops.ResizeLinear(rows, columns), [x] if SCALES[0] <= x.scale <= min(1.5 * target.scale, SCALES[1]):
                resized = apply(ops.IntResize(rows, columns), x.node)
                return apply(node.op, apply(ops.Dequantize(Quantization(x.scale, x.zero)), resized))
            case ops.Softmax(axis), [x]:
                return _softmax(x, axis, target)
    return None


def _quantized_operand(x: Node) -> _QuantizedOperand | None:
    gain = 1.0
    if (step := as_affine(x)) and step.scale.size == 1 and step.scale.item() > 0 and not step.shift.any():
        x, gain = step.source, step.scale.item()
    match x.op:
        case ops.Dequantize(quantization) if x.inputs[0].dtype == INT8:
            return _QuantizedOperand(x.inputs[0], quantization.scale * gain, quantization.zero_point)
        case Constant(data, steps) if steps is not None and steps.min() == steps.max() > 0:
            levels = np.rint(data / steps)
            lowest, highest = min(levels.min(), 0), max(levels.max(), 0)
            if highest - lowest <= BYTE_RANGE:
                zero = -128 - int(lowest)
                return _QuantizedOperand(constant(levels + zero, INT8), float(steps.max()), zero)
    return None


def _add(a: _QuantizedOperand, b: _QuantizedOperand, sign: int, target: Quantization) -> Node | None:
    real = np.array([a.scale, sign * b.scale]) / target.scale
    shift = min(22, math.floor(math.log2(np.iinfo(np.int16).max / np.abs(real).max())))
    factors = np.rint(np.ldexp(real, shift))
    if shift < 1 or np.abs(np.ldexp(factors, -shift) - real).sum() * BYTE_RANGE > MAX_ADD_ERROR:
        return None
    op = ops.IntAdd((a.zero, b.zero), (int(factors[0]), int(factors[1])), shift, target.zero_point)
    return apply(op, a.node, b.node)


def _prelu(x: _QuantizedOperand, slopes: _QuantizedOperand, target: Quantization) -> Node | None:
    largest = np.iinfo(np.int16).max
    slope_step = min(largest // BYTE_RANGE, math.floor(largest * slopes.scale))
    one, factor = round(slope_step / slopes.scale), x.scale / target.scale
    if not one or factor >= MAX_FACTOR:
        return None
    # Rounding `one` changes the slopes in proportion, so the error is largest where the result is about to saturate.
    if abs(slope_step / (one * slopes.scale) - 1) * BYTE_RANGE > MAX_ADD_ERROR:
        return None
    op = ops.IntPRelu((x.zero, slopes.zero), slope_step, one, Rescale.by(factor / one, target.zero_point))
    return apply(op, x.node, slopes.node)


def _can_pool(x: _QuantizedOperand, taps: int, target: Quantization) -> bool:
    return taps <= MAX_POOL and x.scale / target.scale < MAX_FACTOR


def _pool(x: _QuantizedOperand, window: ops.Window, divisors: Array, target: Quantization) -> ops.IntAveragePool:
    if divisors.min() == divisors.max():
        divisors = divisors.max()
    return ops.IntAveragePool(window, x.zero, Rescale.by(x.scale / target.scale / divisors, target.zero_point))


def _softmax(x: _QuantizedOperand, axis: int, target: Quantization) -> Node | None:
    # Each exponential is off by up to half a unit, and a sum is at least SOFTMAX_ONE.
    own_error, error_of_sum = 1 / target.scale, x.node.shape[axis] * min(BYTE_RANGE, 1 / target.scale)
    if (own_error + error_of_sum) / (2 * SOFTMAX_ONE) > MAX_SOFTMAX_ERROR:
        return None
    powers = np.rint(np.exp(-x.scale * np.arange(256)) * SOFTMAX_ONE).astype(np.uint32)
    result = apply(ops.IntSoftmax(powers, 1 / target.scale, target.zero_point), builder.move_axis(x.node, axis, -1))
    return builder.move_axis(result, -1, axis)
