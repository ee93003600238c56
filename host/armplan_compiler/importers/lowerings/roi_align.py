"""RoI align: each box is divided into bins, and each bin pools a grid of bilinear samples.

With a fixed sampling ratio, the samples' pixels are gathered. Without one, a box's size decides how many samples there
are. But their mean is separable, so two matrix products with each row's and each column's total weight give it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT32, Node, constant, require
from ..core.checks import with_rank
from .grids import weighted_rows
from .movement import squeeze, unsqueeze, unstack

NEARBY_SAMPLES = 6
"""Adaptive samples are over half a pixel apart, so this many from the one before a pixel's reach include all in it."""


@dataclass(frozen=True)
class _Bins:
    """Along one axis of the image, in pixels."""

    starts: Node
    """[boxes, bins, 1]"""

    extent: Node
    """[boxes, 1, 1]"""

    length: int


def roi_align(
    image: Node,
    boxes: Node,
    batch_indices: Node,
    size: Sequence[int],
    scale: float,
    sampling_ratio: int,
    half_pixel: bool,
    function: str = "mean",
) -> Node:
    """The image and the result are channels-last, and a box is x1, y1, x2, y2.

    The function "max" is ONNX's, which takes the largest of the weighted pixels and not of the samples.
    """
    fits = with_rank(boxes, 2).shape[1] == 4 and batch_indices.shape == boxes.shape[:1]
    require(fits, f"its boxes {list(boxes.shape)} and their images {list(batch_indices.shape)} do not fit each other")
    require(with_rank(image, 4).size and min(size) > 0, f"it cannot pool {list(image.shape)} to {list(size)}")
    require(image.dtype == boxes.dtype == FLOAT32, f"it takes floats, not {image.dtype} and {boxes.dtype}")
    limits.require_tensor((*size, max(sampling_ratio, 1) ** 2))
    corners = builder.sub(builder.mul(boxes, scale), 0.5 * half_pixel)
    x1, y1, x2, y2 = (unsqueeze(corner, [1, 2]) for corner in unstack(corners, 1))
    axes = []
    for start, end, count, length in zip((y1, x1), (y2, x2), size, image.shape[1:3], strict=True):
        extent = builder.div(builder.sub(end, start) if half_pixel else builder.clip(builder.sub(end, start), 1), count)
        axes.append(_Bins(builder.add(start, builder.mul(extent, np.arange(count)[:, None])), extent, int(length)))
    images = unsqueeze(builder.cast(batch_indices, INT32), [1, 2])
    if sampling_ratio > 0:
        return _gathered(image, images, axes[0], axes[1], sampling_ratio, function)
    require(function == "mean", "a maximum needs a fixed number of samples; export it with a sampling ratio")
    return _multiplied(image, images, axes[0], axes[1])


def roi_align_rows(
    image: Node, rois: Node, size: Sequence[int], scale: float, sampling_ratio: int, half_pixel: bool
) -> Node:
    """Each row of `rois` is an image's index, and then its box."""
    require(with_rank(rois, 2).shape[1] == 5, f"its regions {list(rois.shape)} must have 5 columns")
    images = squeeze(builder.narrow(rois, 1, 0, 1), [1])
    return roi_align(image, builder.narrow(rois, 1, 1, None), images, size, scale, sampling_ratio, half_pixel)


def _samples(bins: _Bins, numbers: Node, count: Node) -> tuple[Node, Node]:
    """The coordinates, clamped to the image, and each one's share of its bin: 0 if it is over a pixel outside."""
    places = builder.add(bins.starts, builder.div(builder.mul(builder.add(numbers, 0.5), bins.extent), count))
    is_inside = builder.binary("equal", places, builder.clip(places, -1, bins.length))
    shares = builder.where(is_inside, builder.div(1, count), constant(0, FLOAT32))
    return builder.clip(places, 0, bins.length - 1), shares


def _taps(bins: _Bins, count: int) -> tuple[Node, Node]:
    """The two pixels of each sample, and their weights in the bin's mean: [boxes, bins, 2 * count]."""
    places, shares = _samples(bins, constant(np.arange(count), FLOAT32), constant(count, FLOAT32))
    before = builder.unary("floor", places)
    after, fraction = builder.clip(builder.add(before, 1), high=bins.length - 1), builder.sub(places, before)
    weights = [builder.mul(part, shares) for part in (builder.sub(1, fraction), fraction)]
    return builder.cast(builder.concat([before, after], 2), INT32), builder.concat(weights, 2)


def _gathered(image: Node, images: Node, rows: _Bins, columns: _Bins, count: int, function: str) -> Node:
    """One row of taps at a time, which keeps the gathered pixels few."""
    table = builder.reshape(image, (-1, image.shape[3]))
    (ys, y_weights), (xs, x_weights) = _taps(rows, count), _taps(columns, count)
    lines = builder.mul(builder.add(ys, builder.mul(images, rows.length)), columns.length)
    terms = []
    for line, y_weight in zip(unstack(lines, 2), unstack(y_weights, 2), strict=True):
        offsets = builder.add(unsqueeze(line, [2, 3]), unsqueeze(xs, [1]))
        weights = builder.mul(unsqueeze(y_weight, [2, 3]), unsqueeze(x_weights, [1]))
        if function == "mean":
            terms.append(weighted_rows(table, offsets, weights))
        else:
            weighted = builder.mul(builder.gather(table, offsets), unsqueeze(builder.mul(weights, count**2), [-1]))
            terms.append(builder.reduce("max", weighted, [3], keep_axes=False))
    return functools.reduce(functools.partial(builder.binary, "add" if function == "mean" else "max"), terms)


def _pixel_weights(bins: _Bins) -> Node:
    """What each pixel along the axis adds to each bin: [boxes, bins, pixels]."""
    wanted = builder.unary("ceil", bins.extent)
    count, pixels = builder.clip(wanted, 1), constant(np.arange(bins.length), FLOAT32)
    spacing = builder.clip(builder.div(bins.extent, count), 0.5)
    earliest = builder.sub(builder.div(builder.sub(builder.sub(pixels, 1), bins.starts), spacing), 0.5)
    nearby = np.arange(NEARBY_SAMPLES).reshape(-1, 1, 1, 1)
    numbers = builder.add(builder.clip(builder.unary("floor", earliest), 0), nearby)
    places, shares = _samples(bins, numbers, count)
    nearness = builder.clip(builder.sub(1, builder.unary("abs", builder.sub(places, pixels))), 0)
    terms = builder.where(builder.binary("less", numbers, wanted), builder.mul(nearness, shares), constant(0, FLOAT32))
    return builder.reduce("sum", terms, [0], keep_axes=False)


def _multiplied(image: Node, images: Node, rows: _Bins, columns: _Bins) -> Node:
    """The batch's images are stacked as one, in which a box has weights only for its own."""
    (batch, height, width, channels), (boxes, bins, _) = image.shape, rows.starts.shape
    by_row = _pixel_weights(rows)
    if batch != 1:
        is_own = builder.binary("equal", unsqueeze(images, [3]), builder.reshape(builder.arange(batch), (batch, 1)))
        by_row = builder.where(is_own, unsqueeze(by_row, [2]), constant(0, FLOAT32))
    stacked = builder.reshape(image, (batch * height, width * channels))
    bands = builder.matmul(builder.reshape(by_row, (boxes * bins, batch * height)), stacked)
    by_column = unsqueeze(_pixel_weights(columns), [1])
    return builder.matmul(by_column, builder.reshape(bands, (boxes, bins, width, channels)))
