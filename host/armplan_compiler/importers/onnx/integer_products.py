"""Products of 8-bit integers, and dynamic quantization, which takes the activations' scale at run time."""

import functools
import math

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, INT8, INT32, UINT8, Node, Quantization, constant, require
from ..core.checks import with_min_rank
from ..lowerings.quantization import dequantize, dequantized_constant, fake_quantize
from ..lowerings.windows import channels_first, channels_last
from .call import OPERATORS, OnnxCall
from .fusion import DYNAMIC_CONV, DYNAMIC_MATMUL
from .layers import convolve
from .quantized import broadcastable, per_tensor, zero_point

EXACT_SUM = 2**24
"""Whole numbers are exact in float32 up to this."""

BYTE_RANGE = 255


def centred(call: OnnxCall, index: int, zero_index: int, axis: int) -> Node:
    """The integers less their zero point, as floats in the QDQ form that lets them be multiplied as integers."""
    x, zero = call.input(index), zero_point(call, zero_index)
    require(x.dtype in (INT8, UINT8), f"it multiplies 8-bit integers, not {x.dtype}")
    if x.data is None and (quantization := per_tensor(constant(1, FLOAT32), zero, x.dtype)):
        return dequantize(x, quantization)
    difference = builder.sub(builder.cast(x, FLOAT32), broadcastable(zero, x, axis))
    return difference if difference.data is None else dequantized_constant(difference.data, 1)


def _exact_parts(weights: Node, axis: int, window_axes: tuple[int, ...] = ()) -> list[tuple[int, int]]:
    """Divides the axis that is summed over, so that each part's sum is exact in float32."""
    length = builder.size_of(weights, axis)
    if weights.data is None:
        largest = BYTE_RANGE * math.prod(weights.shape[other] for other in window_axes)
    else:
        magnitudes = np.abs(weights.data).sum(window_axes, np.float64, keepdims=True)
        if BYTE_RANGE * magnitudes.sum(axis).max(initial=0) <= EXACT_SUM:
            return [(0, length)]
        largest = magnitudes.max()
    require(BYTE_RANGE * largest <= EXACT_SUM, "its window is too large to be summed exactly; use QLinearConv")
    step = int(EXACT_SUM // (BYTE_RANGE * max(largest, 1)))
    return [(0, length)] if length <= step else [(start, start + step) for start in range(0, length, step)]


@OPERATORS.add("ConvInteger")
def conv_integer(call: OnnxCall) -> Node:
    x, weights = with_min_rank(centred(call, 0, 2, 1), 3), with_min_rank(centred(call, 1, 3, 0), 3)
    batch, _, *lengths = x.shape
    groups, sums = builder.reshape(x, (batch, call.attribute("group"), weights.shape[1], *lengths)), []
    for part in _exact_parts(weights, 1, tuple(range(2, weights.rank))):
        channels = builder.reshape(builder.narrow(groups, 2, *part), (batch, -1, *lengths))
        total = convolve(call, channels, builder.narrow(weights, 1, *part), None)
        sums.append(builder.cast(builder.unary("round", total), INT32))
    return functools.reduce(builder.add, sums)


@OPERATORS.add("MatMulInteger")
def matmul_integer(call: OnnxCall) -> Node:
    return _integer_product(call, 2, 3)


def _integer_product(call: OnnxCall, a_zero: int, b_zero: int) -> Node:
    a, b, zero = call.input(0), centred(call, 1, b_zero, -1), zero_point(call, a_zero)
    if zero.data is not None or zero.size > 1 or a.data is not None or b.data is None or b.rank != 2:
        return _exact_product(centred(call, 0, a_zero, -2), b)
    # A zero point that only the run knows comes off afterwards, so that the product itself stays in integers.
    column_sums = constant(b.data.sum(0, np.int64).astype(INT32))
    correction = builder.mul(builder.cast(builder.reshape(zero, ()), INT32), column_sums)
    return builder.sub(_exact_product(dequantize(a, Quantization(1, 0)), b), correction)


def _exact_product(a: Node, b: Node) -> Node:
    axis = -2 if b.rank > 1 else -1
    require(builder.size_of(a, -1) == builder.size_of(b, axis), f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    sums = (
        builder.matmul(builder.narrow(a, -1, *part), builder.narrow(b, axis, *part)) for part in _exact_parts(b, axis)
    )
    return functools.reduce(builder.add, (builder.cast(total, INT32) for total in sums))


def _with_bias(call: OnnxCall, x: Node, index: int) -> Node:
    return builder.add(x, call.input(index)) if call.has(index) else x


@OPERATORS.add("com.microsoft.MatMulIntegerToFloat")
def matmul_integer_to_float(call: OnnxCall) -> Node:
    sums = builder.cast(_integer_product(call, 4, 5), FLOAT32)
    return _with_bias(call, builder.mul(sums, builder.mul(call.input(2), call.input(3))), 6)


@OPERATORS.add(DYNAMIC_MATMUL)
def dynamic_quantize_matmul(call: OnnxCall) -> Node:
    return _with_bias(call, dynamic_product(call, scale_index=2, zero_index=3), 4)


def dynamic_product(call: OnnxCall, scale_index: int, zero_index: int) -> Node:
    """The first input, quantized at run time, by the second, whose scale and zero point are at these indices."""
    product = builder.matmul(fake_quantize(call.input(0)), centred(call, 1, zero_index, -1))
    return builder.mul(product, call.input(scale_index))


@OPERATORS.add(DYNAMIC_CONV, note="the pair with their scales, as ONNX Runtime's quantizer writes them")
def dynamic_quantize_conv(call: OnnxCall) -> Node:
    x = channels_first(fake_quantize(channels_last(with_min_rank(call.input(0), 3))))
    return builder.mul(convolve(call, x, with_min_rank(centred(call, 1, 3, 0), 3), None), call.input(2))
