"""Convolution and pooling. ONNX's images are channels-first."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ...ir import builder
from ...ir.graph import INT64, Node, placeholder, require
from ..core.checks import REQUIRED, positive, require_same_length, with_rank
from ..lowerings import windows
from ..lowerings.columns import columns_to_image
from ..lowerings.convolution import convolution, transposed_convolution, transposed_length
from ..lowerings.deformable import deformable_convolution
from ..lowerings.pool_indices import max_indices, plane_starts, unpool, window_taps
from ..lowerings.reductions import p_norm
from ..lowerings.windows import Padding, WindowDimension, channels_first, channels_last
from .call import OPERATORS, OnnxCall

AUTO_PADS: dict[str, Padding] = {"VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _window(call: OnnxCall, image: Node, size: Sequence[int]) -> list[WindowDimension]:
    explicit = windows.split_pads(call.attribute("pads") or [0] * 2 * len(size), len(size))
    rule = call.enum_attribute("auto_pad", "NOTSET", "", *AUTO_PADS)
    strides, dilations = call.attribute("strides") or None, call.attribute("dilations") or None
    return windows.window_dimensions(image, size, strides, dilations, AUTO_PADS.get(rule, explicit))


def convolve(call: OnnxCall, x: Node, weights: Node, bias: Node | None) -> Node:
    """Convolves x using the attributes of ONNX's Conv."""
    image, window = channels_last(x), _window(call, channels_last(x), weights.shape[2:])
    return channels_first(convolution(image, channels_last(weights), bias, window, call.attribute("group", 1)))


@OPERATORS.add("Conv")
def conv(call: OnnxCall) -> Node:
    return convolve(call, call.input(0), call.input(1), call.optional(2))


@OPERATORS.add("ConvTranspose")
def conv_transpose(call: OnnxCall) -> Node:
    image, stored, groups = channels_last(call.input(0)), call.input(1), call.attribute("group")
    size, lengths, rule = stored.shape[2:], image.shape[1:-1], call.attribute("auto_pad")
    by_group = builder.move_axis(builder.reshape(stored, (groups, -1, *stored.shape[1:])), 1, -1)
    weights = builder.reshape(by_group, (-1, *by_group.shape[2:]))
    window, output_padding = _window(call, image, size), call.attribute("output_padding") or [0] * len(size)
    sizes = (call.attribute("output_shape") or [])[-len(size) :]
    require_same_length("spatial axes, output padding and output sizes", lengths, output_padding, sizes or lengths)
    if not sizes and rule.startswith("SAME"):
        sizes = [length * dim.stride for length, dim in zip(lengths, window, strict=True)]
    if sizes:
        for axis, dim in enumerate(window):
            total_pad = max(
                transposed_length(replace(dim, before=0, after=0), lengths[axis]) + output_padding[axis] - sizes[axis],
                0,
            )
            window[axis] = replace(dim, before=total_pad // 2 if rule == "SAME_UPPER" else total_pad - total_pad // 2)
    else:
        sizes = [
            transposed_length(dim, length) + padding
            for dim, length, padding in zip(window, lengths, output_padding, strict=True)
        ]
    return channels_first(transposed_convolution(image, weights, call.optional(2), window, sizes, groups))


@OPERATORS.add("DeformConv", note="two spatial axes")
def deform_conv(call: OnnxCall) -> Node:
    image, weights, offsets = (channels_last(with_rank(call.input(index), 4)) for index in range(3))
    mask, window = channels_last(call.input(4)) if call.has(4) else None, _window(call, image, weights.shape[1:3])
    groups = call.attribute("group"), call.attribute("offset_group")
    return channels_first(deformable_convolution(image, weights, call.optional(3), offsets, mask, window, *groups))


@OPERATORS.add("Col2Im")
def col2im(call: OnnxCall) -> Node:
    x, sizes, block = with_rank(call.input(0), 3), call.integers(1, "image shape"), call.integers(2, "block shape")
    return columns_to_image(x, sizes, _window(call, placeholder("image", (1, *sizes, 1)), block))


def _pool_window(call: OnnxCall, image: Node) -> tuple[list[WindowDimension], bool]:
    return _window(call, image, call.attribute("kernel_shape", REQUIRED)), bool(call.attribute("ceil_mode"))


@OPERATORS.add("MaxPool")
def max_pool(call: OnnxCall) -> list[Node]:
    """An index counts through the whole tensor. With `storage_order`, the spatial axes count from the first."""
    image = channels_last(call.input(0))
    window, ceil_mode = _pool_window(call, image)
    pooled, lengths = windows.max_pool(image, window, ceil_mode), image.shape[1:-1]
    if not any(call.operation.outputs[1:]):
        return [channels_first(pooled)]
    taps = window_taps(image, windows.with_ceil_mode(image, window) if ceil_mode else window)
    places = channels_first(max_indices(image, pooled, taps))
    if call.attribute("storage_order"):
        column_major = builder.reshape(builder.arange(math.prod(lengths)), lengths[::-1])
        places = builder.gather(
            builder.reshape(builder.transpose(column_major, range(len(lengths))[::-1]), [-1]), places
        )
    starts = plane_starts(places.shape[:2], len(lengths), math.prod(lengths))
    return [channels_first(pooled), builder.cast(builder.add(places, starts), INT64)]


@OPERATORS.add("MaxUnpool")
def max_unpool(call: OnnxCall) -> Node:
    x = call.input(0)
    if call.has(2):
        return unpool(x, call.input(1), call.integers(2, "output shape"))
    window, _ = _pool_window(call, channels_last(x))
    return unpool(x, call.input(1), (*x.shape[:2], *map(transposed_length, window, x.shape[2:])))


def average(call: OnnxCall, image: Node) -> Node:
    """Pools a channels-last image using the attributes of ONNX's AveragePool."""
    (window, ceil_mode), count_pads = _pool_window(call, image), bool(call.attribute("count_include_pad"))
    if ceil_mode and count_pads and any(dim.dilation > 1 for dim in window):
        agreed = windows.with_ceil_mode(image, window) == window
        require(agreed, "runtimes disagree on the divisor of its last, dilated window; export it without ceil_mode")
    return windows.average_pool(image, window, ceil_mode, count_pads)


@OPERATORS.add("AveragePool")
def average_pool(call: OnnxCall) -> Node:
    return channels_first(average(call, channels_last(call.input(0))))


@OPERATORS.add("LpPool")
def lp_pool(call: OnnxCall) -> Node:
    image, order = channels_last(call.input(0)), positive(call.attribute("p"), "order p")
    window, ceil_mode = _pool_window(call, image)
    window = windows.with_ceil_mode(image, window) if ceil_mode else window
    means = windows.average_pool(builder.binary("pow", builder.unary("abs", image), order), window, count_pads=True)
    return channels_first(builder.binary("pow", builder.mul(means, math.prod(dim.size for dim in window)), 1 / order))


@OPERATORS.add("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: OnnxCall) -> Node:
    image = channels_last(call.input(0))
    function = "max" if call.kind == "GlobalMaxPool" else "mean"
    return channels_first(builder.reduce(function, image, range(1, image.rank - 1)))


@OPERATORS.add("GlobalLpPool")
def global_lp_pool(call: OnnxCall) -> Node:
    x = call.input(0)
    return p_norm(x, list(range(2, x.rank)), positive(call.attribute("p"), "order p"))
