"""Gives each channel of a quantized convolution the mean and the standard deviation that it has in float.

That removes the drift that rounding causes, in this layer or an earlier one. The mean alone is not enough: where the
input has shrunk a little, restoring the mean with the bias pushes sparse activations further below their ReLU, so the
next layer's input shrinks more. In a deep network that error grows from layer to layer.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Array, Shape
from ..ir.ops.spatial import convolve
from .weight_rounding import PatchSampler, round_weights

FEWEST_PATCHES = 32
"""With fewer patches than this, the standard deviations are too uncertain to correct."""

LARGEST_GAIN = 1.25


@dataclass(frozen=True)
class ChannelStatistics:
    """They describe a convolution's channels before its activation."""

    means: Array
    deviations: Array


class StatisticsCollector:
    """Follows a float convolution's input through `count` samples."""

    def __init__(self, conv: ops.Conv, count: int) -> None:
        self._conv, self._sampler = conv, PatchSampler(conv, count)
        self._inputs, self._moments = _InputSums(), np.zeros((3, len(conv.bias)))

    def add(self, x: Array) -> None:
        with np.errstate(all="ignore"):
            self._inputs.add(x)
            self._moments += _moments(self._conv, self._sampler.sample(x))

    def result(self) -> ChannelStatistics:
        return ChannelStatistics(self._inputs.channel_means(self._conv), _deviations(self._moments))


@dataclass(frozen=True)
class QuantizedConv:
    in_network: ops.Conv
    """It is corrected for the layers before it too."""

    alone: ops.Conv
    """It is corrected for its own rounding only, and so suits exact inputs."""


def quantize_conv(conv: ops.Conv, inputs: Iterable[Array], count: int, wanted: ChannelStatistics) -> QuantizedConv:
    """`inputs` are what the quantized layers before it give for the `count` samples that `wanted` describes."""
    sampler, sums, sampled = PatchSampler(conv, count), _InputSums(), []
    for x in inputs:
        sums.add(x)
        sampled.append(sampler.sample(x))
    patches = np.concatenate(sampled, 1)
    rounded = round_weights(conv, patches)
    means, gains = sums.channel_means(rounded), np.ones(len(conv.bias), FLOAT32)
    if patches.shape[1] >= FEWEST_PATCHES:
        with np.errstate(all="ignore"):
            ratios = wanted.deviations / _deviations(_moments(rounded, patches))
        gains = np.where(np.isfinite(ratios), ratios, 1).clip(1 / LARGEST_GAIN, LARGEST_GAIN).astype(FLOAT32)
    return QuantizedConv(
        _corrected(rounded, means, wanted.means, gains),
        _corrected(rounded, means, sums.channel_means(conv), np.ones_like(gains)),
    )


def _corrected(conv: ops.Conv, means: Array, wanted_means: Array, gains: Array) -> ops.Conv:
    """The gains go into the weights' scales, so the weights stay whole multiples of them."""
    assert conv.weight_scales is not None
    shifts = np.nan_to_num(wanted_means - gains * means, posinf=0, neginf=0)
    return replace(
        conv,
        weights=conv.weights * gains[:, None, None, None],
        weight_scales=conv.weight_scales * gains,
        bias=(conv.bias * gains + shifts).astype(FLOAT32),
    )


class _InputSums:
    """A convolution is linear, so the mean of its inputs of each shape gives the mean of its results."""

    def __init__(self) -> None:
        self._by_shape: dict[Shape, tuple[Array, int]] = {}

    def add(self, x: Array) -> None:
        total, count = self._by_shape.get(x.shape, (np.zeros((), FLOAT32), 0))
        self._by_shape[x.shape] = total + x, count + 1

    def channel_means(self, conv: ops.Conv) -> Array:
        means, weights = [], []
        for total, count in self._by_shape.values():
            if total.size:
                with np.errstate(all="ignore"):
                    sums = convolve((total / count).astype(FLOAT32), conv.weights, conv.window, conv.groups)
                    means.append(sums.mean((0, 1, 2), np.float64))
                weights.append(count * sums.size)
        with np.errstate(all="ignore"):
            return np.asarray(np.array(weights) / sum(weights) @ means + conv.bias if means else conv.bias)


def _moments(conv: ops.Conv, patches: Array) -> Array:
    """Returns, for each channel, the count, the sum and the sum of squares of its responses to the patches."""
    filters = conv.weights.reshape(conv.groups, -1, patches.shape[2])
    responses = (filters @ patches.transpose(0, 2, 1)).reshape(len(conv.bias), patches.shape[1]).astype(np.float64)
    return np.array([np.full(len(responses), responses.shape[1]), responses.sum(1), np.square(responses).sum(1)])


def _deviations(moments: Array) -> Array:
    counts, sums, squares = moments
    with np.errstate(all="ignore"):
        return np.asarray(np.sqrt(squares / counts - np.square(sums / counts)))
