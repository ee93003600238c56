"""Resizing. A coordinate transformation maps each output index into the input, which is then sampled there.

Coordinates are computed in float32, in each framework's own order of operations, since that decides ties between
nearest neighbours.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ... import limits
from ...errors import LengthError
from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT32, Array, Node, apply, constant, require
from ...ir.sizes import capacities, capacity, varies

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda coordinates: np.ceil(coordinates - 0.5),
    "round_prefer_ceil": lambda coordinates: np.floor(coordinates + 0.5),
}


def scaled_length(length: int, scale: float) -> int:
    if varies(length):
        require(scale >= 1 and scale % 1 == 0, f"it can scale {length}, which varies, only by a whole number")
        return length * int(scale)
    scaled = np.float32(scale) * length
    require(scale > 0 and np.isfinite(scaled), f"its scale {scale} must be positive and finite")
    return int(scaled)


def source_coordinates(length: int, size: int, rule: str, scale: float | None = None) -> Array:
    """Applies one of ONNX's coordinate transformation modes. The scale is output over input, if the model gives it."""
    factor = np.float32(size / length if scale is None else scale)
    index = np.arange(size, dtype=FLOAT32)
    centred = (index + 0.5) / factor - 0.5
    rules = {
        "asymmetric": index / factor,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + length / 2 * (1 - size / (factor * length)),
        "pytorch_half_pixel": centred if size > 1 else index,
        "tf_half_pixel_for_nn": (index + 0.5) / factor,
        "align_corners": index * (length - 1) / max(size - 1, 1),
    }
    require(rule in rules, f"the coordinate rule {rule!r} is not supported")
    return np.asarray(rules[rule])


def repeat_along(x: Node, axis: int, factor: int, rule: str, rounding: str | None) -> Node:
    """Resizes a bounded axis, if that only repeats each element. `rounding` is None unless it takes the nearest."""
    if factor == 1 and not rule.startswith("tf_"):
        return x
    length, problem = (
        capacity(x.shape[axis]),
        f"it can resize {x.shape[axis]}, which varies, only by repeating elements",
    )
    if rounding is None or rule not in ("asymmetric", "half_pixel", "pytorch_half_pixel"):
        raise LengthError(problem)
    indices = nearest_indices(source_coordinates(length, length * factor, rule, factor), length, rounding)
    require(np.array_equal(indices, np.arange(length).repeat(factor)), problem)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    repeated = builder.broadcast(builder.reshape(x, (*before, size, 1, *after)), (*before, size, factor, *after))
    return builder.reshape(repeated, (*before, size * factor, *after))


def resize_image(x: Node, size: Sequence[int], nearest: bool, align_corners: bool, half_pixel: bool) -> Node:
    """TensorFlow's and TFLite's nearest or bilinear resize, to (height, width)."""
    require(x.rank == 4 and len(size) == 2 and min(size) > 0, f"cannot resize {list(x.shape)} to {list(size)}")
    limits.require_tensor(capacities((x.shape[0], *size, x.shape[3])), x.dtype.itemsize)
    coordinates = []
    for old, new in zip(x.shape[1:3], map(int, size), strict=True):
        step = np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)
        scaled = (np.arange(new, dtype=FLOAT32) + (0.5 if half_pixel else 0)) * step
        coordinates.append(scaled - 0.5 if half_pixel and not nearest else scaled)
    rows, columns = coordinates
    if nearest:
        return resize_nearest(x, rows, columns, "round_prefer_ceil" if align_corners else "floor")
    return resize_linear(x, rows, columns)


def nearest_indices(coordinates: Array, length: int, rounding: str) -> Array:
    require(rounding in ROUNDINGS, f"the rounding {rounding!r} is not supported")
    return np.asarray(np.clip(ROUNDINGS[rounding](coordinates.astype(np.float64)), 0, length - 1), INT32)


def resize_nearest(x: Node, rows: Array, columns: Array, rounding: str = "floor") -> Node:
    indices = nearest_indices(rows, x.shape[1], rounding), nearest_indices(columns, x.shape[2], rounding)
    return apply(ops.ResizeNearest(*indices), x)


def resize_linear(x: Node, rows: Array, columns: Array) -> Node:
    require(x.dtype.kind == "f", f"linear resizing does not take {x.dtype}")
    return apply(ops.ResizeLinear(np.clip(rows, 0, x.shape[1] - 1), np.clip(columns, 0, x.shape[2] - 1)), x)


def triangle(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def cubic(distance: Array, a: float = -0.75) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def resample(
    x: Node,
    axis: int,
    coordinates: Array,
    kernel: Callable[[Array], Array],
    radius: int,
    kernel_scale: float = 1,
    exclude_outside: bool = False,
) -> Node:
    """Interpolates along one axis.

    A kernel scale above 1 antialiases. Taps outside the input repeat its edge, or with `exclude_outside` are left out.
    """
    require(x.dtype.kind == "f", f"interpolation does not take {x.dtype}")
    support, length = math.ceil(radius * kernel_scale), x.shape[axis]
    limits.require_tensor(capacities((*x.shape[:axis], len(coordinates), 2 * support, *x.shape[axis + 1 :])))
    taps = np.floor(coordinates).astype(INT32)[:, None] + np.arange(1 - support, support + 1, dtype=INT32)
    weights = kernel(np.abs(taps - coordinates[:, None]) / kernel_scale)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < length))
    totals = weights.sum(1, keepdims=True)
    weights = (weights / np.where(totals == 0, 1, totals)).reshape(taps.shape + (1,) * (x.rank - axis - 1))
    picked = builder.gather(x, constant(np.clip(taps, 0, length - 1)), axis)
    if kernel_scale > 1:  # The support is rounded up, and an infinity must not reach further than the kernel does.
        picked = builder.where(constant(weights != 0), picked, constant(0, x.dtype))
    return builder.reduce("sum", builder.mul(picked, weights), [axis + 1], keep_axes=False)
