"""Resize and GridSample."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, Array, Node, constant, require
from ...ir.sizes import capacities, varies
from ..core.checks import require_same_length, with_min_rank
from ..lowerings import resize
from ..lowerings.grids import sample_grid
from ..lowerings.windows import channels_first, channels_last
from .call import OPERATORS, OnnxCall

MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


@dataclass(frozen=True)
class _Axis:
    coordinates: Array
    scale: float


@OPERATORS.add("Resize", "Upsample")
def resize_(call: OnnxCall) -> Node:
    x, mode = call.input(0), MODES[call.enum_attribute("mode", *MODES)]
    is_old = call.kind == "Upsample" or call.opset < 11
    rule = "asymmetric" if is_old else call.attribute("coordinate_transformation_mode")
    axes = [builder.axis_of(x, axis) for axis in call.attribute("axes") or range(x.rank)]
    lengths = [x.shape[axis] for axis in axes]
    cropped = rule == "tf_crop_and_resize"
    regions = _regions(call, len(axes)) if cropped else [[0.0, 1.0]] * len(axes)
    require(len(set(axes)) == len(axes), f"its axes {axes} repeat")
    sizes, changed = _sizes(call, lengths, is_old), {}
    resized = dict(enumerate(x.shape)) | {axis: size for axis, (size, _) in zip(axes, sizes, strict=True)}
    limits.require_tensor(capacities(resized.values()), x.dtype.itemsize)
    for axis, length, region, (size, scale) in zip(axes, lengths, regions, sizes, strict=True):
        if varies(length):
            rounding = call.attribute("nearest_mode", "floor") if mode == "nearest" else None
            x = resize.repeat_along(x, axis, int(scale), rule, rounding)
            continue
        coordinates = (
            _crop_coordinates(length, size, *region)
            if cropped
            else resize.source_coordinates(length, size, rule, scale)
        )
        if is_old and mode == "nearest" and scale < 1:
            coordinates = np.ceil(coordinates)  # This follows ONNX Runtime, since these opsets do not specify it.
        if not np.array_equal(coordinates, np.arange(length)):
            changed[axis] = _Axis(coordinates, scale)
    if mode == "nearest":
        result = _nearest(x, changed, call.attribute("nearest_mode", "floor"))
    else:
        result = _interpolated(call, builder.cast(x, FLOAT32), changed, mode)
    for axis, part in changed.items() if cropped else ():
        inside = ((part.coordinates >= 0) & (part.coordinates <= x.shape[axis] - 1)).reshape(
            -1, *[1] * (x.rank - 1 - axis)
        )
        result = builder.where(constant(inside), result, constant(call.attribute("extrapolation_value"), result.dtype))
    require(result.dtype == x.dtype, f"{mode} resizing of {x.dtype} is not supported; resize it as float")
    return result


def _regions(call: OnnxCall, count: int) -> list[list[float]]:
    """The start and the end of the crop along each axis."""
    bounds = call.constant(1, "region")
    require(bounds.size == 2 * count, f"its region has {bounds.size} bounds for {count} axes")
    return list(bounds.reshape(2, count).T.tolist())


def _sizes(call: OnnxCall, lengths: Sequence[int], is_old: bool) -> list[tuple[int, float]]:
    """Each axis's new size and its scale."""
    if call.has(3) and call.raw_input(3).size:
        sizes = call.integers(3, "sizes")
        require_same_length("sizes and axes", sizes, lengths)
        require(all(lengths), "an empty axis cannot be resized")
        scales = [
            size // length if varies(length) else size / length for size, length in zip(sizes, lengths, strict=True)
        ]
        policy = call.enum_attribute("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
        if policy == "stretch":
            return list(zip(sizes, scales, strict=True))
        scale = min(scales) if policy == "not_larger" else max(scales)
        return [(math.floor(length * scale + 0.5), scale) for length in lengths]
    if call.kind == "Upsample" and call.opset < 7:
        scales = [1, 1, call.attribute("height_scale"), call.attribute("width_scale")]
    else:
        scales = call.attribute("scales") or call.constant(1 if is_old else 2, "scales").reshape(-1).tolist()
    require_same_length("scales and axes", scales, lengths)
    return [(resize.scaled_length(length, scale), scale) for scale, length in zip(scales, lengths, strict=True)]


def _crop_coordinates(length: int, size: int, start: float, end: float) -> Array:
    if size == 1:
        return np.full(1, (start + end) * (length - 1) / 2, FLOAT32)
    return np.linspace(start * (length - 1), end * (length - 1), size, dtype=FLOAT32)


def _image_axes(x: Node, changed: dict[int, _Axis]) -> tuple[Array, Array] | None:
    """Returns the row and column coordinates if this resizes a channels-first image, and otherwise None."""
    if x.rank != 4 or not changed or min(changed) < 2 or varies(*x.shape[1:]):
        return None
    rows, columns = (changed[i].coordinates if i in changed else np.arange(x.shape[i], dtype=FLOAT32) for i in (2, 3))
    return rows, columns


def _nearest(x: Node, changed: dict[int, _Axis], rounding: str) -> Node:
    if coordinates := _image_axes(x, changed):
        return channels_first(resize.resize_nearest(channels_last(x), *coordinates, rounding))
    for axis, part in changed.items():
        x = builder.gather(x, constant(resize.nearest_indices(part.coordinates, x.shape[axis], rounding)), axis)
    return x


def _interpolated(call: OnnxCall, x: Node, changed: dict[int, _Axis], mode: str) -> Node:
    antialias = call.attribute("antialias") and any(part.scale < 1 for part in changed.values())
    if mode == "linear" and not antialias and (coordinates := _image_axes(x, changed)):
        return channels_first(resize.resize_linear(channels_last(x), *coordinates))
    cubic = functools.partial(resize.cubic, a=call.attribute("cubic_coeff_a", -0.75))
    for axis, part in changed.items():
        require(part.scale or not antialias, "an axis cannot be antialiased down to no elements")
        kernel_scale, exclude_outside = (
            max(1 / part.scale, 1) if antialias else 1,
            bool(call.attribute("exclude_outside")),
        )
        if mode == "linear":
            x = resize.resample(x, axis, part.coordinates, resize.triangle, 1, kernel_scale, exclude_outside)
        else:
            x = resize.resample(x, axis, part.coordinates, cubic, 2, kernel_scale, exclude_outside)
    return x


@OPERATORS.add("GridSample", note="nearest and linear")
def grid_sample(call: OnnxCall) -> Node:
    image, grid = channels_last(with_min_rank(call.input(0), 3)), call.input(1)
    nearest = call.enum_attribute("mode", "linear", "bilinear", "nearest") == "nearest"
    padding = call.enum_attribute("padding_mode", "zeros", "border", "reflection")
    return channels_first(sample_grid(image, grid, nearest, padding, bool(call.attribute("align_corners"))))
