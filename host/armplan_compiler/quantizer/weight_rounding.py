"""Chooses the scales of one layer's weights, and rounds them.

As in GPTQ, the weights not yet rounded compensate for each rounding error, as far as their inputs are correlated.
"""

import math
from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Array
from ..ir.weights import VALUES_PER_CHUNK

INT8_LEVELS = -127, 127
SMALLEST_SCALE = np.finfo(FLOAT32).tiny

SPAN = 1024
"""Errors are compensated within spans of this many weights, which bounds the time."""

COLUMNS_PER_PRODUCT = 32

PEAK_LEVELS = np.linspace(0.85, 1.15, 9)
"""Where a block's largest weight may fall, as shares of the level that is furthest from 0."""

PATCHES_PER_WEIGHT = 16
FEWEST_PATCHES = 2048
MOST_PATCH_VALUES = 2**24
DAMPING = 0.01


class PatchSampler:
    """Picks rows of a convolution's im2col matrix from each of `count` samples. Every sampler picks the same rows."""

    def __init__(self, conv: ops.Conv, count: int) -> None:
        depth = conv.weights[0].size
        wanted = min(max(PATCHES_PER_WEIGHT * depth, FEWEST_PATCHES), MOST_PATCH_VALUES // (depth * conv.groups) + 1)
        self._conv, self._each, self._random = conv, math.ceil(wanted / count), np.random.default_rng(0)

    def sample(self, x: Array) -> Array:
        """Returns them as [groups, patches, weights of one channel]."""
        if not x.size:
            return np.zeros((self._conv.groups, 0, self._conv.weights[0].size), FLOAT32)
        conv, pixels = self._conv, self._conv.window.output_shape(x.shape)[:3]
        places = self._random.choice(math.prod(pixels), min(self._each, math.prod(pixels)), replace=False)
        chosen = np.unravel_index(places, pixels)
        taps = np.stack([tap[chosen] for tap in conv.window.taps(x, 0)], 1)
        by_group = taps.reshape(*taps.shape[:2], conv.groups, -1).transpose(2, 0, 1, 3)
        return by_group.reshape(conv.groups, len(taps), -1)


def row_scales(weights: Array) -> Array:
    return np.asarray(np.maximum(np.maximum(weights.max(1), -weights.min(1)) / INT8_LEVELS[1], SMALLEST_SCALE))


def block_scales(weights: Array, size: int, levels: tuple[int, int], importance: Array | None = None) -> Array:
    """Returns [rows, blocks] scales with the least squared error, in which each column counts by its importance.

    There is one more level below 0 than above it, so a block whose largest weight is positive gets a negative scale.
    """
    depth = weights.shape[1]
    counted = np.pad(np.ones(depth) if importance is None else importance, (0, -depth % size))
    counted, scales = counted.reshape(-1, size).astype(FLOAT32), []
    for chunk in np.array_split(weights, min(math.ceil(weights.size / VALUES_PER_CHUNK), len(weights))):
        blocks = np.pad(chunk, ((0, 0), (0, -depth % size))).reshape(len(chunk), -1, size)
        peaks = np.take_along_axis(blocks, np.abs(blocks).argmax(2, keepdims=True), 2)
        shares = blocks / np.where(peaks == 0, 1, peaks)
        best, best_gain = np.zeros((2, *blocks.shape[:2]), FLOAT32)
        for peak_level in (PEAK_LEVELS * levels[0]).tolist():
            rounded = np.rint(shares * peak_level).clip(*levels)
            weighted = rounded * counted
            product, norm = np.vecdot(weighted, shares), np.vecdot(weighted, rounded)
            # This is the least-squares scale for those levels, and it lowers the squared error by scale * product.
            scale = product / np.where(norm == 0, 1, norm)
            best, best_gain = np.where(scale * product > best_gain, scale, best), np.maximum(scale * product, best_gain)
        scales.append(best * peaks[..., 0])
    found = np.concatenate(scales)
    return np.where(np.abs(found) < SMALLEST_SCALE, SMALLEST_SCALE, found)


def compensated_spans(depth: int) -> list[slice]:
    return [slice(start, start + SPAN) for start in range(0, depth, SPAN)]


def round_weights(conv: ops.Conv, patches: Array) -> ops.Conv:
    """Rounds to int8, with a scale for each output channel."""
    depth = conv.weights[0].size
    scales = row_scales(conv.weights.reshape(-1, depth))
    exact, steps, count = (
        conv.weights.reshape(conv.groups, -1, depth),
        scales.reshape(conv.groups, -1, 1),
        patches.shape[1],
    )
    parts = [
        round_with_compensation(exact[..., span], steps, INT8_LEVELS, _covariance(patches[..., span]), count)
        for span in compensated_spans(depth)
    ]
    return replace(conv, weights=np.concatenate(parts, -1).reshape(conv.weights.shape), weight_scales=scales)


def _covariance(patches: Array) -> Array:
    """Up to a factor for each group."""
    centred = patches - patches.mean(1, keepdims=True)
    centred /= np.abs(centred).max((1, 2), keepdims=True) + np.finfo(FLOAT32).tiny
    return np.asarray(centred.transpose(0, 2, 1) @ centred)


def round_with_compensation(
    exact: Array, steps: Array, levels: tuple[int, int], covariance: Array, count: int
) -> Array:
    """Rounds weights [groups, channels, depth] by the LDL form of error feedback (Chee et al., QuIP, 2023).

    `covariance` is that of `count` patches, and its largest values are not far below 1.
    """
    depth, covariance = exact.shape[2], covariance.astype(np.float64)
    # The fewer patches there are for each weight, the less their correlations are trusted.
    variances = np.einsum("gii->gi", covariance)
    variances += variances * depth / count + DAMPING * variances.mean(1, keepdims=True) + 1e-12
    factor = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = np.ascontiguousarray((factor / np.einsum("gii->gi", factor)[:, None]).transpose(0, 2, 1), FLOAT32)
    wanted = np.ascontiguousarray(exact.transpose(0, 2, 1))
    steps = np.broadcast_to(np.ascontiguousarray(steps.transpose(0, 2, 1)), wanted.shape)
    rounded, errors = np.empty_like(wanted), np.empty_like(wanted)
    for start in range(0, depth, COLUMNS_PER_PRODUCT):
        columns = slice(start, min(start + COLUMNS_PER_PRODUCT, depth))
        targets = wanted[:, columns] + feedback[:, columns, :start] @ errors[:, :start]
        for index in range(start, columns.stop):
            target = targets[:, index - start] + (feedback[:, index, None, start:index] @ errors[:, start:index])[:, 0]
            with np.errstate(over="ignore"):
                rounded[:, index] = np.rint(target / steps[:, index]).clip(*levels) * steps[:, index]
            errors[:, index] = wanted[:, index] - rounded[:, index]
    return rounded.transpose(0, 2, 1)
