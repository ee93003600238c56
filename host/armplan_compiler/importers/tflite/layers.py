"""Convolutions, matrix products, pools, resizes and normalizations."""

from typing import Any

import tflite

from ...ir import builder
from ...ir.graph import Node, placeholder, require
from ...ir.sizes import varies
from ..core.checks import look_up, positive
from ..lowerings import activations, convolution, normalization, resize, windows
from ..lowerings.movement import split
from ..lowerings.quantization import ACTIVATION_BLOCK, fake_quantize
from ..lowerings.windows import Padding, WindowDimension
from .call import OPERATORS, TfliteCall, activate

PADDINGS: dict[int, Padding] = {tflite.Padding.SAME: "same", tflite.Padding.VALID: "valid"}


def _window(
    x: Node, size: tuple[int, ...], options: Any, axes: str = "HW", dilated: bool = True
) -> list[WindowDimension]:
    strides = [getattr(options, f"Stride{axis}")() for axis in axes]
    dilations = [getattr(options, f"Dilation{axis}Factor")() for axis in axes] if dilated else None
    return windows.window_dimensions(x, size, strides, dilations, look_up(PADDINGS, options.Padding(), "padding"))


def _convolve(call: TfliteCall, x: Node, weights: Node, options: Any, axes: str = "HW") -> Node:
    window = _window(x, weights.shape[1:-1], options, axes)
    groups = max(x.shape[-1] // positive(weights.shape[-1], "weights' depth"), 1)
    return activate(convolution.convolution(x, weights, call.bias(2), window, groups), options)


@OPERATORS.add("CONV_2D")
def conv_2d(call: TfliteCall) -> Node:
    x = call.dequantized(0)
    if call.is_hybrid(1) and not varies(*x.shape[:1]):
        x = builder.concat([fake_quantize(image) for image in split(x, 0, builder.size_of(x, 0))], 0)
    return _convolve(call, x, call.weights(1), call.options("Conv2D"))


def _rows_for_product(call: TfliteCall, rows: Node) -> Node:
    if not call.is_hybrid(1):
        return rows
    block = min(call.tensor(1).block_size, ACTIVATION_BLOCK)
    return fake_quantize(rows, per_row=True, symmetric=bool(block), block=block)


@OPERATORS.add("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(call: TfliteCall) -> Node:
    return _convolve(
        call, call.dequantized(0), builder.transpose(call.weights(1), (3, 1, 2, 0)), call.options("DepthwiseConv2D")
    )


@OPERATORS.add("CONV_3D")
def conv_3d(call: TfliteCall) -> Node:
    return _convolve(
        call, call.dequantized(0), builder.move_axis(call.weights(1), -1, 0), call.options("Conv3D"), "DHW"
    )


def _transposed(call: TfliteCall, weights: Node, options: Any, axes: str, dilated: bool) -> Node:
    result = placeholder("", call.integers(0, "output shape"))
    window = _window(result, weights.shape[1:-1], options, axes, dilated)
    y = convolution.transposed_convolution(
        call.dequantized(2), weights, call.bias(3, data=2), window, result.shape[1:-1]
    )
    return activate(y, options)


@OPERATORS.add("TRANSPOSE_CONV")
def transpose_conv(call: TfliteCall) -> Node:
    return _transposed(call, call.weights(1), call.options("TransposeConv"), "HW", dilated=False)


@OPERATORS.add("CONV_3D_TRANSPOSE")
def conv_3d_transpose(call: TfliteCall) -> Node:
    return _transposed(call, builder.move_axis(call.weights(1), 3, 0), call.options("Conv3D"), "DHW", dilated=True)


@OPERATORS.add("FULLY_CONNECTED")
def fully_connected(call: TfliteCall) -> Node:
    options, x, weights, bias = call.options("FullyConnected"), call.dequantized(0), call.weights(1), call.bias(2)
    require(options.WeightsFormat() == 0, "its shuffled weights format is not supported")
    rows = x if options.KeepNumDims() else builder.reshape(x, (-1, builder.size_of(weights, -1)))
    if weights.data is not None and (bias is None or bias.data is not None):
        return activate(builder.dense(_rows_for_product(call, rows), weights, bias), options)
    return activate(normalization.affine(builder.matmul(rows, _matrix_transpose(weights)), None, bias), options)


def _matrix_transpose(matrices: Node) -> Node:
    return builder.move_axis(matrices, -1, -2)


@OPERATORS.add("BATCH_MATMUL")
def batch_matmul(call: TfliteCall) -> Node:
    options, a, b = call.options("BatchMatMul"), call.dequantized(0), call.weights(1)
    rows = _rows_for_product(call, _matrix_transpose(a) if options.AdjX() else a)
    return builder.matmul(rows, _matrix_transpose(b) if options.AdjY() else b)


def _pool_window(call: TfliteCall) -> list[WindowDimension]:
    options = call.options("Pool2D")
    return _window(call.input(0), (options.FilterHeight(), options.FilterWidth()), options, dilated=False)


@OPERATORS.add("MAX_POOL_2D")
def max_pool_2d(call: TfliteCall) -> Node:
    options = call.options("Pool2D")
    x = call.dequantized(0) if options.FusedActivationFunction() else call.input(0)
    return activate(windows.max_pool(x, _pool_window(call)), options)


@OPERATORS.add("AVERAGE_POOL_2D")
def average_pool_2d(call: TfliteCall) -> Node:
    return activate(windows.average_pool(call.dequantized(0), _pool_window(call)), call.options("Pool2D"))


@OPERATORS.add("L2_POOL_2D")
def l2_pool_2d(call: TfliteCall) -> Node:
    x = call.dequantized(0)
    means = windows.average_pool(builder.mul(x, x), _pool_window(call))
    return activate(builder.unary("sqrt", means), call.options("Pool2D"))


@OPERATORS.add("RESIZE_BILINEAR")
def resize_bilinear(call: TfliteCall) -> Node:
    options, size = call.options("ResizeBilinear"), call.integers(1, "size")
    return resize.resize_image(call.dequantized(0), size, False, options.AlignCorners(), options.HalfPixelCenters())


@OPERATORS.add("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest_neighbor(call: TfliteCall) -> Node:
    options, size = call.options("ResizeNearestNeighbor"), call.integers(1, "size")
    return resize.resize_image(call.input(0), size, True, options.AlignCorners(), options.HalfPixelCenters())


@OPERATORS.add("SOFTMAX")
def softmax(call: TfliteCall) -> Node:
    x, beta = call.dequantized(0), call.options("Softmax").Beta()
    if beta != 1 and call.input(0).dtype.kind == "f":  # Scaling large inputs would round their differences away.
        x = builder.sub(x, builder.reduce("max", x, [-1]))
    return builder.softmax(x if beta == 1 else builder.mul(x, beta))


@OPERATORS.add("LOG_SOFTMAX")
def log_softmax(call: TfliteCall) -> Node:
    return activations.log_softmax(call.dequantized(0))


@OPERATORS.add("L2_NORMALIZATION")
def l2_normalization(call: TfliteCall) -> Node:
    return activate(normalization.l2_norm(call.dequantized(0), [-1], epsilon=1e-12), call.options("L2Norm"))


@OPERATORS.add("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(call: TfliteCall) -> Node:
    options = call.options("LocalResponseNormalization")
    radius = options.Radius()
    return normalization.local_response_norm(
        call.dequantized(0), radius, radius, options.Bias(), options.Alpha(), options.Beta()
    )
