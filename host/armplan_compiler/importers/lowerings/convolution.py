"""Convolutions of any rank, and transposed ones, as the graph's 2-D Conv.

Tensors are channels-last, and weights are [output channels, *window, input channels per group].
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ... import limits
from ...ir import build
from ...ir.graph import Constant, Node, constant, require
from .windows import WindowDimension, image_window


def convolution(x: Node, weights: Node, bias: Node | None, window: Sequence[WindowDimension], groups: int = 1) -> Node:
    fits = x.rank == weights.rank and weights.shape[1:-1] == tuple(dim.size for dim in window)
    require(fits, f"weights {list(weights.shape)} do not fit the window, or input {list(x.shape)}")
    if len(window) == 2:
        return build.conv(x, weights, bias, image_window(*window), groups)
    if len(window) == 1:
        row, filters = (build.reshape(part, (part.shape[0], 1, *part.shape[1:])) for part in (x, weights))
        result = convolution(row, filters, bias, [WindowDimension(), *window], groups)
        return build.reshape(result, (x.shape[0], *result.shape[2:]))
    return _sum_over_planes(x, weights, bias, window, groups)


def _sum_over_planes(x: Node, weights: Node, bias: Node | None, window: Sequence[WindowDimension], groups: int) -> Node:
    """Sums one convolution of lower rank for each tap along the first spatial axis, which is folded into the batch."""
    depth, *others = window
    count = depth.output_length(x.shape[1])
    require(count > 0, f"a window of depth {depth.span} does not fit in {list(x.shape)}")
    x = build.pad(x, [(0, 0), (depth.before, depth.after), *[(0, 0)] * (x.rank - 2)])
    terms = []
    for tap in range(depth.size):
        start = tap * depth.dilation
        planes = build.reshape(
            build.narrow(x, 1, start, start + count * depth.stride, depth.stride), (-1, *x.shape[2:])
        )
        filters = build.reshape(build.narrow(weights, 1, tap, tap + 1), (-1, *weights.shape[2:]))
        terms.append(convolution(planes, filters, None if tap else bias, others, groups))
    total = functools.reduce(build.add, terms)
    return build.reshape(total, (x.shape[0], count, *total.shape[1:]))


def transposed_convolution(
    x: Node, weights: Node, bias: Node | None, window: Sequence[WindowDimension], sizes: Sequence[int], groups: int = 1
) -> Node:
    """The output has these spatial sizes and starts `before` elements into the full result; `after` is not read.

    `window` is that of the forward convolution, from the output to x. Output q * stride + phase takes the taps
    phase, phase + stride, ... from inputs q, q - 1, ..., so each phase is an ordinary convolution. One Conv makes
    all phases as channels, and a depth-to-space interleaves them.
    """
    fits = x.rank == weights.rank == len(sizes) + 2 and weights.shape[1:-1] == tuple(dim.size for dim in window)
    require(
        fits and min(sizes, default=0) > 0,
        f"weights {list(weights.shape)} cannot make {list(sizes)} from {list(x.shape)}",
    )
    require(groups > 0 and weights.shape[0] % groups == 0, f"{weights.shape[0]} channels are not {groups} groups")
    rank, outputs, strides = len(window), weights.shape[0], [dim.stride for dim in window]
    limits.require_tensor((outputs, *(dim.span + dim.stride for dim in window), weights.shape[-1]))
    filters = _phase_filters(weights, window, groups)
    forward = []
    for axis, (dim, size) in enumerate(zip(window, sizes, strict=True), 1):
        before = filters.shape[axis] - 1 - dim.before // dim.stride
        after = (dim.before + size - 1) // dim.stride - (x.shape[axis] - 1)
        x = build.narrow(x, axis, max(-before, 0), after if after < 0 else None)
        forward.append(WindowDimension(filters.shape[axis], before=max(before, 0), after=max(after, 0)))
    if bias is not None:
        bias = build.broadcast(build.reshape(bias, (groups, 1, -1)), (groups, math.prod(strides), outputs // groups))
    phases = convolution(x, filters, bias, forward, groups)

    batch, *lengths, _ = phases.shape
    split = build.reshape(phases, (batch, *lengths, groups, *strides, -1))
    interleaved = [axis for i in range(1, rank + 1) for axis in (i, rank + 1 + i)]
    joined = build.transpose(split, (0, *interleaved, rank + 1, -1))
    full = build.reshape(joined, (batch, *np.multiply(lengths, strides), outputs))
    starts = [dim.before % dim.stride for dim in window]
    return build.select(full, slice(None), *(slice(at, at + size) for at, size in zip(starts, sizes, strict=True)))


def _phase_filters(weights: Node, window: Sequence[WindowDimension], groups: int) -> Node:
    """Weights whose output channels are ordered by group, phase and channel."""
    data = build.known(weights, "weights")
    assert isinstance(weights.op, Constant)
    rank, step = len(window), weights.op.step
    for axis, dim in reversed(list(enumerate(window, 1))):
        taps = math.ceil(dim.span / dim.stride)
        offsets = np.arange(dim.stride)[:, None] + dim.stride * np.arange(taps)[::-1]
        index, between = np.divmod(offsets, dim.dilation)
        present = (between == 0) & (index < dim.size)
        data = data.take(index, axis, mode="clip") * present.reshape(present.shape + (1,) * (data.ndim - axis - 1))
        step = None if step is None else step.take(index, axis, mode="clip")
    grouped = build.reshape(constant(data, step=step), (groups, -1, *data.shape[1:]))
    phase_axes, tap_axes = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
    ordered = build.transpose(grouped, (0, *phase_axes, 1, *tap_axes, -1))
    return build.reshape(ordered, (-1, *ordered.shape[rank + 2 :]))


def transposed_length(dim: WindowDimension, length: int) -> int:
    """Returns a transposed convolution's output length along one axis, after the padding is cropped from it."""
    return (length - 1) * dim.stride + dim.span - dim.before - dim.after
