"""Interpolation and grid sampling. Coordinates are computed in float32, in PyTorch's order of operations."""

import math
from functools import partial

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, Array, Node, constant, require
from ...ir.sizes import capacities, capacity, least, varies
from ..core.checks import look_up, require_same_length, with_min_rank, with_rank
from ..lowerings import resize
from ..lowerings.grids import sample_grid
from ..lowerings.windows import channels_first, channels_last
from .call import TorchCall, aten
from .layers import in_each_rank

INTERPOLATIONS = (
    *in_each_rank("upsample_nearest{}d", "_upsample_nearest_exact{}d"), "upsample_linear1d", "upsample_bilinear2d",
    "upsample_trilinear3d", "upsample_bicubic2d", "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa",
)  # fmt: skip
SMALL_NEAREST_SIDES = 128


@aten(*INTERPOLATIONS)
def interpolate(
    call: TorchCall,
    x: Node,
    output_size: list[int] | None = None,
    align_corners: bool = False,
    scale_factors: list[float] | None = None,
    scales: float | None = None,
    scales_d: float | None = None,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Node:
    image = channels_last(with_min_rank(x, 3))
    lengths = image.shape[1:-1]
    factors = scale_factors or [scales_d, scales_h, scales_w or scales][-len(lengths) :]
    require_same_length("spatial axes, sizes and scales", lengths, factors, output_size or lengths)
    require(all(factor is None or 0 < factor < 2**31 for factor in factors), "its scales must be positive")
    sizes = output_size or list(map(_scaled, lengths, factors))
    require(min(map(least, [*sizes, *lengths])) > 0, f"cannot resize {list(x.shape)} to {sizes}")
    limits.require_tensor(capacities((*x.shape[:2], *sizes)))
    is_nearest, steps = "nearest" in call.name, {}
    for axis, (length, size, factor) in enumerate(zip(lengths, sizes, factors, strict=True), 1):
        if varies(length):
            image = resize.repeat_along(image, axis, int(size // length), "asymmetric", "floor" if is_nearest else None)
            require(image.shape[axis] == size, f"it can resize {length}, which varies, only by a whole number")
        else:
            is_whole = _drops_scale(call.name, sizes, length, size)
            if size != length or not (is_whole or factor in (None, 1)):
                steps[axis] = _step(length, int(size), None if is_whole else factor, align_corners)
    if is_nearest:
        return channels_first(_nearest(image, sizes, steps, is_exact="exact" in call.name))
    return channels_first(_weighted(call.name, image, sizes, steps, align_corners))


def _scaled(length: int, factor: float | None) -> int:
    return resize.scaled_length(length, factor or 1) if varies(length) else math.floor(length * (factor or 1))


def _drops_scale(name: str, sizes: list[int], length: int, size: int) -> bool:
    """Where a fractional scale rounds to the same size or to twice that, some of PyTorch's CPU kernels ignore it."""
    if name == "upsample_nearest2d":
        return size in (length, 2 * length) and capacity(sum(sizes)) <= SMALL_NEAREST_SIDES
    return size == length and ("linear" in name or name.endswith("_aa"))


def _step(length: int, size: int, factor: float | None, align_corners: bool) -> np.float32:
    """How far apart in the input two neighbours of the output are."""
    if align_corners:
        return np.float32(length - 1) / np.float32(size - 1) if size > 1 else np.float32(0)
    return np.float32(1 / factor) if factor else np.float32(length) / np.float32(size)


def _rows_and_columns(image: Node, coordinates: dict[int, Array]) -> list[Array] | None:
    if image.rank != 4 or not coordinates or varies(*image.shape[1:]):
        return None
    return [coordinates.get(axis, np.arange(image.shape[axis], dtype=FLOAT32)) for axis in (1, 2)]


def _nearest(image: Node, sizes: list[int], steps: dict[int, np.float32], is_exact: bool) -> Node:
    coordinates = {
        axis: (np.arange(sizes[axis - 1], dtype=FLOAT32) + is_exact / 2) * step for axis, step in steps.items()
    }
    if both := _rows_and_columns(image, coordinates):
        return resize.resize_nearest(image, both[0], both[1])
    for axis, places in coordinates.items():
        image = builder.gather(image, constant(resize.nearest_indices(places, image.shape[axis], "floor")), axis)
    return image


def _weighted(name: str, image: Node, sizes: list[int], steps: dict[int, np.float32], align_corners: bool) -> Node:
    antialias, is_cubic = name.endswith("_aa"), "cubic" in name
    half = 0 if align_corners and not antialias else 0.5
    coordinates = {
        axis: (np.arange(sizes[axis - 1], dtype=FLOAT32) + half) * step - half for axis, step in steps.items()
    }
    if not (antialias or is_cubic) and (both := _rows_and_columns(image, coordinates)):
        return resize.resize_linear(image, *both)
    kernel = partial(resize.cubic, a=-0.5 if antialias else -0.75) if is_cubic else resize.triangle
    for axis, places in coordinates.items():
        widening = max(float(steps[axis]), 1) if antialias else 1
        image = resize.resample(image, axis, places, kernel, 1 + is_cubic, widening, exclude_outside=antialias)
    return image


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d", note="nearest and linear")
def grid_sampler(x: Node, grid: Node, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Node:
    is_nearest = look_up({0: False, 1: True}, interpolation_mode, "interpolation mode")
    padding = look_up({0: "zeros", 1: "border", 2: "reflection"}, padding_mode, "padding mode")
    return channels_first(sample_grid(channels_last(with_min_rank(x, 3)), grid, is_nearest, padding, align_corners))


@aten("affine_grid_generator")
def affine_grid(theta: Node, size: list[int], align_corners: bool) -> Node:
    lengths = [int(length) for length in size[2:]]
    limits.require_tensor((*lengths, len(lengths) + 1), itemsize=8)
    require(min(lengths, default=0) > 0, f"it cannot make a grid for {size}")
    axes = [np.linspace(-1, 1, n) * (n > 1 if align_corners else (n - 1) / n) for n in lengths]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(lengths)], -1).reshape(-1, len(lengths) + 1)
    moved = builder.matmul(constant(points, FLOAT32), builder.transpose(with_rank(theta, 3), (0, 2, 1)))
    return builder.reshape(moved, (theta.shape[0], *lengths, len(lengths)))
