"""Rounds one convolution's weights to int8, with a scale for each output channel.

As in GPTQ, the weights not yet rounded compensate for each rounding error, as far as their inputs are correlated.
"""

import math
from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Array

LARGEST_LEVEL = 127
BLOCK = 1024
"""Errors are compensated within blocks of this many weights, which bounds the time."""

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


def round_weights(conv: ops.Conv, patches: Array) -> ops.Conv:
    depth = conv.weights[0].size
    weights = conv.weights.reshape(len(conv.bias), depth)
    steps = np.maximum(np.abs(weights).max(1) / LARGEST_LEVEL, np.finfo(FLOAT32).tiny)
    exact = (weights / steps[:, None]).reshape(conv.groups, -1, depth)
    blocks = [slice(start, start + BLOCK) for start in range(0, depth, BLOCK)]
    levels = np.concatenate([_round_with_compensation(exact[..., block], patches[..., block]) for block in blocks], -1)
    filters = (levels.reshape(weights.shape) * steps[:, None]).reshape(conv.weights.shape)
    return replace(conv, weights=filters, weight_scales=steps)


def _round_with_compensation(exact: Array, patches: Array) -> Array:
    """Rounds weights [groups, channels, depth] by the LDL form of error feedback (Chee et al., QuIP, 2023)."""
    _, count, depth = patches.shape
    centred = patches - patches.mean(1, keepdims=True)
    centred /= np.abs(centred).max((1, 2), keepdims=True) + np.finfo(FLOAT32).tiny
    covariance = (centred.transpose(0, 2, 1) @ centred).astype(np.float64)
    # The fewer patches there are for each weight, the less their correlations are trusted.
    variances = np.einsum("gii->gi", covariance)
    variances += variances * depth / count + DAMPING * variances.mean(1, keepdims=True) + 1e-12
    factor = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    feedback = np.ascontiguousarray((factor / np.einsum("gii->gi", factor)[:, None]).transpose(0, 2, 1), FLOAT32)
    wanted = np.ascontiguousarray(exact.transpose(0, 2, 1))
    levels, errors = np.empty_like(wanted), np.empty_like(wanted)
    for index in range(depth):
        compensation = (feedback[:, index, None, :index] @ errors[:, :index])[:, 0]
        levels[:, index] = np.rint(wanted[:, index] + compensation).clip(-LARGEST_LEVEL, LARGEST_LEVEL)
        errors[:, index] = wanted[:, index] - levels[:, index]
    return levels.transpose(0, 2, 1)
