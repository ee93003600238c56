"""Convolution, pooling, padding, normalization and resizing."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, Node, require
from ..core.checks import positive, require_same_length, with_min_rank, with_rank
from ..lowerings import movement, normalization, resize, windows
from ..lowerings.convolution import convolution, transposed_convolution, transposed_length
from ..lowerings.roi_align import roi_align_rows
from ..lowerings.windows import WindowDimension
from .call import OPERATORS, Caffe2Call


class LegacyPad(IntEnum):
    NOT_SET = 0
    VALID = 1
    SAME = 2
    CAFFE_POOLING = 3


def _with_ranks(kind: str) -> list[str]:
    return [kind + rank for rank in ("", "1D", "2D", "3D")]


def _per_axis(call: Caffe2Call, name: str, rank: int, default: int) -> list[int]:
    """Reads a setting that has three spellings, such as `stride`, `stride_h` with `stride_w`, and `strides`."""
    if (shared := call.argument(name, int)) is not None:
        return [shared] * rank
    pair = [call.argument(f"{name}_{side}", int) for side in "hw"]
    return pair if None not in pair else call.argument(f"{name}s", list[int]) or [default] * rank


def _pads(call: Caffe2Call, rank: int) -> list[tuple[int, int]]:
    sides = [call.argument(f"pad_{side}", int) for side in "tlbr"]
    if call.argument("pad", int) is not None:
        sides = [call.argument("pad", int)] * 2 * rank
    elif None in sides:
        require(not any(sides), "it gives only some of pad_t, pad_l, pad_b and pad_r")
        sides = call.argument("pads", list[int]) or [0] * 2 * rank
    return windows.split_pads(sides, rank)


def _window(call: Caffe2Call, x: Node, size: Sequence[int]) -> list[WindowDimension]:
    rank, legacy = x.rank - 2, call.argument("legacy_pad", int, 0)
    require(legacy in list(LegacyPad), f"its legacy_pad {legacy} is not supported")
    strides, dilations = _per_axis(call, "stride", rank, 1), _per_axis(call, "dilation", rank, 1)
    if legacy in (LegacyPad.VALID, LegacyPad.SAME):
        return windows.window_dimensions(x, size, strides, dilations, "same" if legacy == LegacyPad.SAME else "valid")
    window = windows.window_dimensions(x, size, strides, dilations, _pads(call, rank))
    if legacy == LegacyPad.CAFFE_POOLING:
        return [_caffe_pooling_dimension(dim, length) for dim, length in zip(window, x.shape[1:-1], strict=True)]
    return window


def _caffe_pooling_dimension(dim: WindowDimension, length: int) -> WindowDimension:
    """Caffe rounds the size up, and Caffe2 pads the end by whole strides to match."""
    even = replace(dim, after=dim.before)
    count = -((dim.size - length - 2 * dim.before) // dim.stride) + 1
    if dim.before and (count - 1) * dim.stride >= length + dim.before:
        count -= 1
    return replace(even, after=even.after + dim.stride * (count - even.output_length(length)))


@OPERATORS.add(*_with_ranks("Conv"))
def conv(call: Caffe2Call) -> Node:
    x, weights = call.image(0), call.image(1)
    window = _window(call, x, weights.shape[1:-1])
    return call.to_source_layout(convolution(x, weights, call.optional(2), window, call.argument("group", int, 1)))


@OPERATORS.add("ConvTranspose")
def conv_transpose(call: Caffe2Call) -> Node:
    """Its weights have the input channels first."""
    x, weights, groups = call.image(0), with_rank(call.image(1), 4), positive(call.argument("group", int, 1), "group")
    inputs, *size, outputs = weights.shape
    grouped = builder.transpose(builder.reshape(weights, (groups, inputs // groups, -1, outputs)), (0, 3, 2, 1))
    filters = builder.reshape(grouped, (groups * outputs, *size, -1))
    padded = call.argument("legacy_pad", int, 0) == LegacyPad.NOT_SET
    window = windows.window_dimensions(
        x, size, _per_axis(call, "stride", 2, 1), padding=_pads(call, 2) if padded else "valid"
    )
    extras = _per_axis(call, "adj", 2, 0)
    require_same_length("adjs and spatial axes", extras, window)
    sizes = [
        transposed_length(dim, length) + extra for dim, length, extra in zip(window, x.shape[1:3], extras, strict=True)
    ]
    return call.to_source_layout(transposed_convolution(x, filters, call.optional(2), window, sizes, groups))


@OPERATORS.add(*_with_ranks("MaxPool"), *_with_ranks("AveragePool"))
def pool(call: Caffe2Call, count_pads: bool = False) -> Node:
    x, is_max = call.image(), "Max" in call.kind
    if call.argument("global_pooling", bool):
        return call.to_source_layout(builder.reduce("max" if is_max else "mean", x, range(1, x.rank - 1)))
    window = _window(call, x, _per_axis(call, "kernel", x.rank - 2, 0))
    if is_max:
        return call.to_source_layout(windows.max_pool(x, window))
    return call.to_source_layout(
        windows.average_pool(x, window, count_pads=count_pads or bool(call.argument("count_include_pad", bool)))
    )


@OPERATORS.add("PadImage")
def pad_image(call: Caffe2Call) -> Node:
    x, mode, pads = call.image(), call.argument("mode", str, "constant"), [(0, 0), *_pads(call, 2), (0, 0)]
    require(mode in ("constant", "reflect", "edge"), f"the mode {mode!r} is not supported")
    padded = (
        builder.pad(x, pads, call.argument("value", float, 0))
        if mode == "constant"
        else movement.pad_with_mode(x, pads, mode)
    )
    return call.to_source_layout(padded)


@OPERATORS.add("SpatialBN", note="With is_test only.")
def spatial_bn(call: Caffe2Call) -> Node:
    require(call.argument("is_test", bool), "it is set for training; export the net with is_test=1")
    _, scale, shift, mean, variance = call.exact_inputs(5)
    epsilon = call.argument("epsilon", float, 1e-5)
    return call.to_source_layout(normalization.batch_norm(call.image(), scale, shift, mean, variance, epsilon))


@OPERATORS.add("AffineChannel")
def affine_channel(call: Caffe2Call) -> Node:
    return normalization.affine(call.input(0), call.input(1), call.input(2), call.channel_axis)


@OPERATORS.add("InstanceNorm")
def instance_norm(call: Caffe2Call) -> Node:
    x = call.image()
    standard = normalization.standardize(x, range(1, x.rank - 1), call.argument("epsilon", float, 1e-5))
    return call.to_source_layout(normalization.affine(standard, call.input(1), call.input(2), -1))


@OPERATORS.add("GroupNorm")
def group_norm(call: Caffe2Call) -> Node:
    x, groups = with_min_rank(call.image(), 1), positive(call.argument("group", int, 32), "group")
    grouped = builder.reshape(x, (x.shape[0], -1, groups, x.shape[-1] // groups))
    standard = builder.reshape(
        normalization.standardize(grouped, [1, 3], call.argument("epsilon", float, 1e-5)), x.shape
    )
    return call.to_source_layout(normalization.affine(standard, call.input(1), call.input(2), -1))


@OPERATORS.add("LayerNorm")
def layer_norm(call: Caffe2Call) -> Node:
    x, axis = call.input(0), call.argument("axis", int, 1)
    standard = normalization.layer_norm(x, axis, call.argument("epsilon", float, 1e-5))
    if not call.argument("elementwise_affine", bool):
        return standard
    scale, shift = (builder.reshape(part, x.shape[axis:]) for part in call.exact_inputs(3)[1:])
    return normalization.affine(standard, scale, shift)


@OPERATORS.add("LRN")
def lrn(call: Caffe2Call) -> Node:
    size, bias = positive(call.required("size", int), "size"), call.argument("bias", float, 1)
    alpha, beta = call.argument("alpha", float, 0) / size, call.argument("beta", float, 0)
    return call.to_source_layout(
        normalization.local_response_norm(call.image(), size // 2, size // 2, bias, alpha, beta)
    )


@OPERATORS.add("ResizeNearest", "UpsampleBilinear")
def resize_image(call: Caffe2Call) -> Node:
    """UpsampleBilinear aligns the corner pixels of its input and output."""
    x = with_rank(call.image(), 4)
    given = [call.argument("height_scale", float, 1), call.argument("width_scale", float, 1)]
    scales = np.asarray(call.constant(1, "scales") if call.has(1) else given, FLOAT32).reshape(-1)
    require(len(scales) == 2, f"it needs a scale for the height and one for the width, not {len(scales)}")
    rule = "asymmetric" if call.kind.endswith("ResizeNearest") else "align_corners"
    sizes = [resize.scaled_length(length, scale) for length, scale in zip(x.shape[1:3], scales, strict=True)]
    limits.require_tensor((x.shape[0], *sizes, x.shape[3]))
    rows, columns = map(resize.source_coordinates, x.shape[1:3], sizes, [rule] * 2, scales)
    sample = resize.resize_nearest if call.kind.endswith("ResizeNearest") else resize.resize_linear
    return call.to_source_layout(sample(x, rows, columns))


@OPERATORS.add("RoIAlign")
def roi_align(call: Caffe2Call) -> Node:
    """Regions of four columns are all in the first image."""
    rois = with_rank(call.input(1), 2)
    rois = builder.pad(rois, [(0, 0), (int(rois.shape[1] == 4), 0)])
    size = call.argument("pooled_h", int, 1), call.argument("pooled_w", int, 1)
    sampling = call.argument("spatial_scale", float, 1), call.argument("sampling_ratio", int, -1)
    aligned = bool(call.argument("aligned", bool))
    return call.to_source_layout(roi_align_rows(call.image(), rois, size, *sampling, aligned))
