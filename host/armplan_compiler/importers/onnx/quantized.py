"""Quantized operators, each lowered to QDQ form: Dequantize, the float operator, Quantize. A pass then fuses them."""

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, INT8, UINT8, DType, Node, Quantization, constant, require
from ...ir.ops.elementwise import broadcast_shape
from ..core.checks import REQUIRED
from ..lowerings import activations
from ..lowerings.movement import align_to_axis
from ..lowerings.quantization import dequantize, dequantized_constant, quantize
from ..lowerings.windows import channels_first, channels_last
from .call import OPERATORS, OnnxCall, to_compute_type
from .layers import average, convolve
from .linear import general_product
from .tensors import dtype_of, require_numpy_dtype


def per_tensor(scale: Node, zero: Node, dtype: DType) -> Quantization | None:
    """Returns the parameters if they suit the graph's own Quantize and Dequantize: constant, per tensor and 8-bit."""
    if dtype not in (INT8, UINT8) or scale.data is None or zero.data is None or (scale.size, zero.size) != (1, 1):
        return None
    require(np.isfinite(zero.data), "its zero point must be an integer")
    return Quantization(scale.data.item(), int(zero.data.item())) if scale.data.item() > 0 else None


def broadcastable(parameter: Node, x: Node, axis: int, block: int = 0) -> Node:
    """Reshapes a scale or zero point so that it broadcasts against x."""
    if parameter.size == 1:
        return builder.reshape(parameter, ())
    if block:
        return builder.gather(parameter, constant(np.arange(builder.size_of(x, axis)) // block), axis)
    return align_to_axis(parameter, axis, x) if parameter.rank == 1 else parameter


def zero_point(call: OnnxCall, index: int) -> Node:
    return builder.cast(call.raw_input(index), FLOAT32) if call.has(index) else constant(0, FLOAT32)


def _dequantized(call: OnnxCall, index: int, axis: int = 1) -> Node:
    """Dequantizes the input at this index. The next two inputs are its scale and zero point."""
    x, scale, zero = call.raw_input(index), to_compute_type(call.raw_input(index + 1)), zero_point(call, index + 2)
    if x.data is None and (quantization := per_tensor(scale, zero, x.dtype)):
        return dequantize(x, quantization)
    scale, zero = (broadcastable(part, x, axis, call.attribute("block_size", 0)) for part in (scale, zero))
    if x.data is not None and scale.data is not None and zero.data is not None and "int" in x.dtype.name:
        require(broadcast_shape(x, scale, zero) == x.shape, f"its scale or zero point does not fit {list(x.shape)}")
        return dequantized_constant(x.data, np.broadcast_to(scale.data, x.shape), np.broadcast_to(zero.data, x.shape))
    return builder.mul(builder.sub(builder.cast(x, FLOAT32), zero), scale)


def _quantized(call: OnnxCall, x: Node, index: int, dtype: DType, axis: int = 1) -> Node:
    """Quantizes x by the scale at this index and the zero point after it, whose type overrides `dtype`."""
    scale, zero = to_compute_type(call.raw_input(index)), zero_point(call, index + 1)
    dtype = require_numpy_dtype(call.raw_input(index + 1).dtype) if call.has(index + 1) else dtype
    if x.data is None and (quantization := per_tensor(scale, zero, dtype)):
        return quantize(x, quantization, dtype)
    scale, zero = (broadcastable(part, x, axis, call.attribute("block_size", 0)) for part in (scale, zero))
    steps = builder.add(builder.unary("round", builder.div(x, builder.cast(scale, FLOAT32))), zero)
    return builder.cast(builder.clip(steps, *builder.integer_range(dtype)), dtype)


def _bias(call: OnnxCall, index: int, input_scale: int, weight_scale: int) -> Node | None:
    if not call.has(index):
        return None
    scales = builder.mul(
        *(builder.reshape(to_compute_type(call.raw_input(place)), [-1]) for place in (input_scale, weight_scale))
    )
    return builder.mul(builder.cast(call.raw_input(index), FLOAT32), scales)


@OPERATORS.add("QuantizeLinear", "com.microsoft.QuantizeLinear", note="to 8- and 16-bit integers")
def quantize_linear(call: OnnxCall) -> Node:
    code, x = call.attribute("output_dtype"), builder.cast(call.input(0), FLOAT32)
    return _quantized(call, x, 1, dtype_of(code) if code else UINT8, call.attribute("axis", 1))


@OPERATORS.add("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(call: OnnxCall) -> Node:
    code = call.attribute("output_dtype")
    return builder.cast(
        _dequantized(call, 0, call.attribute("axis", 1)), dtype_of(code) if code else call.raw_input(1).dtype
    )


@OPERATORS.add("QLinearConv")
def qlinear_conv(call: OnnxCall) -> Node:
    result = convolve(call, _dequantized(call, 0), _dequantized(call, 3, axis=0), _bias(call, 8, 1, 4))
    return _quantized(call, result, 6, call.raw_input(0).dtype)


@OPERATORS.add("QLinearMatMul")
def qlinear_matmul(call: OnnxCall) -> Node:
    return _quantized(
        call, builder.matmul(_dequantized(call, 0, -2), _dequantized(call, 3, -1)), 6, call.raw_input(0).dtype, -2
    )


@OPERATORS.add("com.microsoft.QGemm")
def qgemm(call: OnnxCall) -> Node:
    weights = _dequantized(call, 3, axis=0 if call.attribute("transB") else 1)
    bias, alpha = _bias(call, 6, 1, 4), call.attribute("alpha", 1)
    result = general_product(call, _dequantized(call, 0), weights, bias and builder.mul(bias, alpha))
    return _quantized(call, result, 7, call.raw_input(0).dtype) if call.has(7) else result


@OPERATORS.add("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def qlinear_binary(call: OnnxCall) -> Node:
    result = builder.binary(call.kind.removeprefix("QLinear").lower(), _dequantized(call, 0), _dequantized(call, 3))
    return _quantized(call, result, 6, call.raw_input(0).dtype)


@OPERATORS.add("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(call: OnnxCall) -> Node:
    return _quantized(call, builder.unary("sigmoid", _dequantized(call, 0)), 3, call.raw_input(0).dtype)


@OPERATORS.add("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(call: OnnxCall) -> Node:
    result = activations.leaky_relu(_dequantized(call, 0), call.attribute("alpha", 0.01))
    return _quantized(call, result, 3, call.raw_input(0).dtype)


@OPERATORS.add("com.microsoft.QLinearSoftmax")
def qlinear_softmax(call: OnnxCall) -> Node:
    x = _dequantized(call, 0)
    axis = builder.axis_of(x, call.attribute("axis", -1))
    rows = builder.reshape(x, (*x.shape[:axis], -1)) if call.attribute("opset", REQUIRED) < 13 else x
    return _quantized(call, builder.reshape(builder.softmax(rows, axis), x.shape), 3, call.raw_input(0).dtype)


@OPERATORS.add("com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool")
def qlinear_average_pool(call: OnnxCall) -> Node:
    x, is_last = _dequantized(call, 0), call.attribute("channels_last")
    image = x if is_last else channels_last(x)
    pooled = builder.reduce("mean", image, range(1, x.rank - 1)) if "Global" in call.kind else average(call, image)
    return _quantized(call, pooled if is_last else channels_first(pooled), 3, call.raw_input(0).dtype)


@OPERATORS.add("com.microsoft.QLinearConcat")
def qlinear_concat(call: OnnxCall) -> Node:
    parts = [_dequantized(call, index) for index in range(2, len(call.operation.inputs), 3)]
    return _quantized(call, builder.concat(parts, call.attribute("axis", REQUIRED)), 0, call.raw_input(2).dtype)


@OPERATORS.add("com.microsoft.QLinearWhere")
def qlinear_where(call: OnnxCall) -> Node:
    return _quantized(
        call, builder.where(call.input(0), _dequantized(call, 1), _dequantized(call, 4)), 7, call.raw_input(1).dtype
    )
