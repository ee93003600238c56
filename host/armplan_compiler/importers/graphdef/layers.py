"""Convolution, pooling, normalization and resizing."""

from collections.abc import Sequence

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT32, Node, constant, placeholder, require
from ..core.checks import in_pairs, positive, with_min_rank, with_rank
from ..core.values import Results
from ..lowerings import activations, normalization, resize, windows
from ..lowerings.convolution import convolution, transposed_convolution
from ..lowerings.movement import align_to_axis
from ..lowerings.windows import Padding, WindowDimension
from .arithmetic import UNARY, UNARY_FORMULAS, mat_mul
from .arrays import mirrored
from .call import OPERATORS, GraphDefCall

CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
BICUBIC_TABLE_SIZE = 1024


def _padding(call: GraphDefCall) -> Padding:
    rule = call.attribute("padding", str)
    require(rule in ("SAME", "VALID", "EXPLICIT"), f"the padding {rule!r} is not supported")
    if rule == "EXPLICIT":
        return call.spatial(in_pairs(call.attribute("explicit_paddings", list[int]), "paddings"), [0, 0])
    return "same" if rule == "SAME" else "valid"


def window_of(call: GraphDefCall, x: Node, size: Sequence[int]) -> list[WindowDimension]:
    strides, dilations = (
        call.attribute("strides", list[int]),
        call.attribute("dilations", list[int], None) or [1] * x.rank,
    )
    return windows.window_dimensions(x, size, call.spatial(strides, 1), call.spatial(dilations, 1), _padding(call))


def convolve(call: GraphDefCall, x: Node, weights: Node, window: Sequence[WindowDimension] | None = None) -> Node:
    """x is channels-last. Weights are [*window, inputs, outputs], or for depthwise [*window, inputs, multiplier]."""
    size = with_min_rank(weights, 3).shape[:-2]
    if "Depthwise" in call.kind:
        weights = builder.reshape(weights, (*size, 1, -1))
    window = window or window_of(call, x, size)
    groups = x.shape[-1] // positive(weights.shape[-2], "weights' depth")
    return convolution(x, builder.move_axis(weights, -1, 0), None, window, groups)


@OPERATORS.add(*CONVOLUTIONS)
def conv(call: GraphDefCall) -> Node:
    return call.to_source_layout(convolve(call, call.image(), call.input(1)))


@OPERATORS.add("_FusedConv2D", "_FusedDepthwiseConv2dNative", "FusedDepthwiseConv2dNative")
def fused_conv(call: GraphDefCall) -> Node:
    return _apply_fused_ops(call, conv(call), 1 if call.is_channels_first else -1)


@OPERATORS.add("_FusedMatMul")
def fused_mat_mul(call: GraphDefCall) -> Node:
    return _apply_fused_ops(call, mat_mul(call), -1)


def _apply_fused_ops(call: GraphDefCall, x: Node, axis: int) -> Node:
    operands = iter(call.inputs[2:])
    for step in call.attribute("fused_ops", list[str], []):
        taken = [operand for _, operand in zip(range(_FUSED_OPERANDS.get(step, 0)), operands, strict=False)]
        require(len(taken) == _FUSED_OPERANDS.get(step, 0), f"its fused {step} lacks an input")
        match step:
            case "BiasAdd":
                x = builder.add(x, align_to_axis(taken[0], axis, x))
            case "FusedBatchNorm":
                scale, shift, mean, variance = taken
                x = normalization.centred_batch_norm(
                    x, scale, shift, mean, variance, call.attribute("epsilon", float, 1e-4), axis
                )
            case "Add":
                x = builder.add(x, taken[0])
            case "Prelu":
                x = activations.leaky_relu(x, taken[0])
            case "LeakyRelu":
                x = activations.leaky_relu(x, call.attribute("leakyrelu_alpha", float, 0.2))
            case "Relu" | "Relu6" | "Elu":
                x = UNARY_FORMULAS[step](x)
            case _:
                require(step in _FUSED_FUNCTIONS, f"the fused step {step!r} is not supported")
                x = builder.unary(_FUSED_FUNCTIONS[step], x)
    return x


_FUSED_OPERANDS = {"BiasAdd": 1, "FusedBatchNorm": 4, "Add": 1, "Prelu": 1}
_FUSED_FUNCTIONS = UNARY | {
    "GeluExact": "gelu", "GeluApproximate": "gelu_tanh", "_FusedHardSwish": "hard_swish", "_MklSwish": "silu",
}  # fmt: skip


@OPERATORS.add("FusedPadConv2D")
def fused_pad_conv(call: GraphDefCall) -> Node:
    return convolve(call, mirrored(call, call.input(0), 1), call.input(2))


@OPERATORS.add("FusedResizeAndPadConv2D")
def fused_resize_and_pad_conv(call: GraphDefCall) -> Node:
    align_corners = call.attribute("resize_align_corners", bool, False)
    resized = resize.resize_image(call.input(0), call.integers(1, "size"), False, align_corners, False)
    return convolve(call, mirrored(call, resized, 2), call.input(3))


@OPERATORS.add("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_backprop_input(call: GraphDefCall) -> Node:
    """Weights are those of the forward convolution: [*window, outputs per group, inputs]."""
    x, weights, shape = call.image(2), call.input(1), call.integers(0, "output shape")
    *size, outputs, inputs = with_min_rank(weights, 3).shape
    sizes, groups = shape, 1
    if len(shape) == x.rank:
        sizes, channels = call.spatial(shape), shape[1 if call.is_channels_first else -1]
        groups = positive(channels // positive(outputs, "weights' depth"), "number of groups")
    window = window_of(call, placeholder("", (1, *sizes, 1)), size)
    counts = tuple(dim.output_length(length) for dim, length in zip(window, sizes, strict=True))
    require(counts == x.shape[1:-1], f"an output of {sizes} does not fit input {list(call.input(2).shape)}")
    grouped = builder.reshape(weights, (-1, outputs, groups, inputs // groups))
    filters = builder.reshape(builder.transpose(grouped, (2, 1, 0, 3)), (groups * outputs, *size, -1))
    return call.to_source_layout(transposed_convolution(x, filters, None, window, sizes, groups))


@OPERATORS.add("BiasAdd", "BiasAddV1")
def bias_add(call: GraphDefCall) -> Node:
    x, bias = call.exact_inputs(2)
    return builder.add(x, align_to_axis(bias, 1 if call.is_channels_first else -1, x))


def pool_window(call: GraphDefCall, x: Node, first_setting: int = 1) -> list[WindowDimension]:
    """The V2 operators take the size and the strides as inputs."""
    size, strides = (
        call.spatial(call.integers(index, key) if call.has(index) else call.attribute(key, list[int]), 1)
        for index, key in enumerate(("ksize", "strides"), first_setting)
    )
    return windows.window_dimensions(x, size, strides, padding=_padding(call))


@OPERATORS.add("MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D", note="Over spatial axes only.")
def pool(call: GraphDefCall) -> Node:
    x, function = call.image(), windows.max_pool if call.kind.startswith("Max") else windows.average_pool
    return call.to_source_layout(function(x, pool_window(call, x)))


@OPERATORS.add("ExtractImagePatches")
def extract_image_patches(call: GraphDefCall) -> Node:
    size, strides, rates = (call.spatial(call.attribute(key, list[int]), 1) for key in ("ksizes", "strides", "rates"))
    x = with_rank(call.input(0), 4)
    window = windows.window_dimensions(x, size, strides, rates, _padding(call))
    patches = builder.pad(x, [(0, 0), *((dim.before, dim.after) for dim in window), (0, 0)])
    for axis, dim in (2, window[1]), (1, window[0]):
        limits.require_tensor((dim.output_length(x.shape[axis]), dim.size))
        taps = np.arange(dim.output_length(x.shape[axis]))[:, None] * dim.stride + np.arange(dim.size) * dim.dilation
        patches = builder.gather(patches, constant(taps, INT32), axis)
    ordered = builder.transpose(patches, (0, 1, 3, 2, 4, 5))
    return builder.reshape(ordered, (*ordered.shape[:3], -1))


@OPERATORS.add("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(call: GraphDefCall) -> Results:
    """In training mode it normalizes by the statistics of its own input. Keras writes layer norm that way."""
    x, scale, shift, mean, variance = call.exact_inputs(5)
    wide, axis = builder.cast(x, scale.dtype), 1 if call.is_channels_first else x.rank - 1
    epsilon = call.attribute("epsilon", float, 1e-4)
    if not call.attribute("is_training", bool, True):
        return [
            builder.cast(normalization.centred_batch_norm(wide, scale, shift, mean, variance, epsilon, axis), x.dtype),
            mean,
            variance,
        ]
    measured = [other for other in range(x.rank) if other != axis and (other or x.shape[0] > 1)]
    standard = normalization.standardize(wide, measured, epsilon)
    return [builder.cast(normalization.affine(standard, scale, shift, axis), x.dtype)]


@OPERATORS.add("BatchNormWithGlobalNormalization")
def batch_norm_with_global_normalization(call: GraphDefCall) -> Node:
    x, mean, variance, shift, scale = call.exact_inputs(5)
    scaled, epsilon = call.attribute("scale_after_normalization", bool), call.attribute("variance_epsilon", float)
    return normalization.centred_batch_norm(x, scale if scaled else None, shift, mean, variance, epsilon)


@OPERATORS.add("LRN")
def lrn(call: GraphDefCall) -> Node:
    radius, bias = call.attribute("depth_radius", int, 5), call.attribute("bias", float, 1.0)
    alpha, beta = call.attribute("alpha", float, 1.0), call.attribute("beta", float, 0.5)
    return normalization.local_response_norm(call.input(0), radius, radius, bias, alpha, beta)


@OPERATORS.add("ResizeBilinear", "ResizeNearestNeighbor")
def resize_image(call: GraphDefCall) -> Node:
    nearest = call.kind == "ResizeNearestNeighbor"
    x = call.input(0) if nearest else builder.cast(call.input(0), FLOAT32)
    align_corners, half_pixel = (
        call.attribute("align_corners", bool, False),
        call.attribute("half_pixel_centers", bool, False),
    )
    return resize.resize_image(x, call.integers(1, "size"), nearest, align_corners, half_pixel)


@OPERATORS.add("ResizeBicubic")
def resize_bicubic(call: GraphDefCall) -> Node:
    """TensorFlow reads its cubic kernel from a table, so the coordinates are rounded to that table's steps."""
    x, half_pixel = builder.cast(call.input(0), FLOAT32), call.attribute("half_pixel_centers", bool, False)
    offset, coefficient = (0.5, -0.5) if half_pixel else (0, -0.75)
    size = call.integers(1, "size")
    require(x.rank == 4 and len(size) == 2 and min(size) > 0, f"cannot resize {list(x.shape)} to {size}")
    limits.require_tensor((x.shape[0], *size, x.shape[3]))
    for axis, new in enumerate(size, 1):
        old = x.shape[axis]
        step = np.float32(
            (old - 1) / (new - 1) if call.attribute("align_corners", bool, False) and new > 1 else old / new
        )
        coordinates = (np.arange(new, dtype=FLOAT32) + offset) * step - offset
        coordinates = np.rint(coordinates * BICUBIC_TABLE_SIZE) / BICUBIC_TABLE_SIZE
        x = resize.resample(
            x, axis, coordinates, lambda distance: resize.cubic(distance, coefficient), 2, exclude_outside=half_pixel
        )
    return x
