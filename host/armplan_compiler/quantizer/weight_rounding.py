"""Rounds one convolution's weights to int8, with a scale for each output channel.

As in GPTQ, the weights not yet rounded compensate for each rounding error, as far as their inputs are correlated.
Bias correction then removes the shift in each channel's mean, whether this layer caused it or an earlier one.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Array
from ..ir.ops.spatial import convolve

LARGEST_LEVEL = 127
BLOCK = 1024
"""Errors are compensated within blocks of this many weights, which bounds the time."""

PATCHES_PER_WEIGHT = 16
FEWEST_PATCHES = 2048
MOST_PATCH_VALUES = 2**24
DAMPING = 0.01


def channel_means(conv: ops.Conv, mean_input: Array) -> Array:
    """Returns each channel's mean before its activation."""
    sums = convolve(mean_input.astype(FLOAT32), conv.weights, conv.window, conv.groups)
    return np.asarray(sums.mean((0, 1, 2), np.float64) + conv.bias)


def quantize_weights(conv: ops.Conv, inputs: Iterable[Array], count: int, wanted_mean: Array) -> ops.Conv:
    """`inputs` are what the quantized layers before it give for `count` samples."""
    depth = conv.weights[0].size
    wanted = min(max(PATCHES_PER_WEIGHT * depth, FEWEST_PATCHES), MOST_PATCH_VALUES // (depth * conv.groups) + 1)
    random, total, patches = np.random.default_rng(0), np.zeros((), FLOAT32), []
    for x in inputs:
        total = total + x
        patches.append(_sample_patches(conv, x, math.ceil(wanted / count), random))
    weights = conv.weights.reshape(len(conv.bias), depth)
    steps = np.maximum(np.abs(weights).max(1) / LARGEST_LEVEL, np.finfo(FLOAT32).tiny)
    exact = (weights / steps[:, None]).reshape(conv.groups, -1, depth)
    seen = np.concatenate(patches, 1)
    blocks = [slice(start, start + BLOCK) for start in range(0, depth, BLOCK)]
    levels = np.concatenate([_round_with_compensation(exact[..., block], seen[..., block]) for block in blocks], -1)
    filters = (levels.reshape(weights.shape) * steps[:, None]).reshape(conv.weights.shape)
    conv = replace(conv, weights=filters, weight_scales=steps)
    shift = np.nan_to_num(wanted_mean - channel_means(conv, total / count), posinf=0, neginf=0)
    return replace(conv, bias=(conv.bias + shift).astype(FLOAT32))


def _sample_patches(conv: ops.Conv, x: Array, count: int, random: np.random.Generator) -> Array:
    """Returns random rows of the im2col matrix, as [groups, patches, weights of one channel]."""
    pixels = conv.window.output_shape(x.shape)[:3]
    chosen = np.unravel_index(random.choice(math.prod(pixels), min(count, math.prod(pixels)), replace=False), pixels)
    taps = np.stack([tap[chosen] for tap in conv.window.taps(x, 0)], 1)
    by_group = taps.reshape(*taps.shape[:2], conv.groups, -1).transpose(2, 0, 1, 3)
    return by_group.reshape(conv.groups, len(taps), -1)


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
