"""Resizing. A coordinate rule gives each output index a place in the input; a method samples there.

Places are worked out in float32, in each framework's own order, since that decides ties between nearest neighbours.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ... import limits
from ...ir import build, ops
from ...ir.graph import FLOAT32, INT32, Array, Node, apply, constant, require

ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def scaled_length(length: int, scale: float) -> int:
    scaled = np.float32(scale) * length
    require(scale > 0 and np.isfinite(scaled), f"its scale {scale} must be positive and finite")
    return int(scaled)


def source_places(length: int, size: int, rule: str, scale: float | None = None) -> Array:
    """For ONNX's coordinate rules. The scale is output over input, where the model gives it."""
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


def resize_image(x: Node, size: Sequence[int], nearest: bool, align_corners: bool, half_pixel: bool) -> Node:
    """TensorFlow's and TFLite's nearest or bilinear resize, to (height, width)."""
    require(x.rank == 4 and len(size) == 2 and min(size) > 0, f"cannot resize {list(x.shape)} to {list(size)}")
    limits.require_tensor((x.shape[0], *size, x.shape[3]), x.dtype.itemsize)
    places = []
    for old, new in zip(x.shape[1:3], map(int, size), strict=True):
        step = np.float32((old - 1) / (new - 1) if align_corners and new > 1 else old / new)
        scaled = (np.arange(new, dtype=FLOAT32) + (0.5 if half_pixel else 0)) * step
        places.append(scaled - 0.5 if half_pixel and not nearest else scaled)
    rows, columns = places
    if nearest:
        return resize_nearest(x, rows, columns, "round_prefer_ceil" if align_corners else "floor")
    return resize_linear(x, rows, columns)


def nearest_indices(places: Array, length: int, rounding: str) -> Array:
    require(rounding in ROUNDINGS, f"the rounding {rounding!r} is not supported")
    return np.asarray(np.clip(ROUNDINGS[rounding](places.astype(np.float64)), 0, length - 1), INT32)


def resize_nearest(x: Node, rows: Array, columns: Array, rounding: str = "floor") -> Node:
    indices = nearest_indices(rows, x.shape[1], rounding), nearest_indices(columns, x.shape[2], rounding)
    return apply(ops.ResizeNearest(*indices), x)


def resize_linear(x: Node, rows: Array, columns: Array) -> Node:
    require(x.dtype.kind == "f", f"linear resizing does not take {x.dtype}")
    return apply(ops.ResizeLinear(np.clip(rows, 0, x.shape[1] - 1), np.clip(columns, 0, x.shape[2] - 1)), x)


def triangle(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def cubic(distance: Array, a: float = -0.75) -> Array:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def resample(
    x: Node,
    axis: int,
    places: Array,
    kernel: Callable[[Array], Array],
    radius: int,
    stretch: float = 1,
    exclude_outside: bool = False,
) -> Node:
    """Interpolates along one axis. A stretched kernel antialiases; taps outside repeat the edge, or are left out."""
    require(x.dtype.kind == "f", f"interpolation does not take {x.dtype}")
    reach, length = math.ceil(radius * stretch), x.shape[axis]
    limits.require_tensor((*x.shape[:axis], len(places), 2 * reach, *x.shape[axis + 1 :]))
    taps = np.floor(places).astype(INT32)[:, None] + np.arange(1 - reach, reach + 1, dtype=INT32)
    shares = kernel(np.abs(taps - places[:, None]) / stretch)
    if exclude_outside:
        shares = shares * ((taps >= 0) & (taps < length))
    totals = shares.sum(1, keepdims=True)
    shares = (shares / np.where(totals == 0, 1, totals)).reshape(taps.shape + (1,) * (x.rank - axis - 1))
    picked = build.gather(x, constant(np.clip(taps, 0, length - 1)), axis)
    return build.reduce("sum", build.mul(picked, shares), [axis + 1], keep_axes=False)
