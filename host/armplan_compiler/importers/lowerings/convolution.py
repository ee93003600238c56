"""Convolutions of any rank, and transposed ones, as the graph's 2-D Conv if the weights are constant.

Tensors are channels-last, and weights are [output channels, *window, input channels per group].
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import limits
from ...ir import builder, ops
from ...ir.graph import INT32, Array, Constant, Node, constant, require
from ...ir.sizes import always_at_most, least, maximum
from .computed_filters import convolve_computed
from .windows import WindowDimension, image_window, with_fixed_padding


def convolution(x: Node, weights: Node, bias: Node | None, window: Sequence[WindowDimension], groups: int = 1) -> Node:
    fits = x.rank == weights.rank and weights.shape[1:-1] == tuple(dim.size for dim in window)
    require(fits, f"weights {list(weights.shape)} do not fit the window, or input {list(x.shape)}")
    if bias is not None and (bias.data is None or weights.data is None):
        require(bias.size == weights.shape[0], f"its bias {list(bias.shape)} does not fit {weights.shape[0]} channels")
        shifts = builder.cast(builder.reshape(bias, [bias.size]), x.dtype)
        return builder.add(convolution(x, weights, None, window, groups), shifts)
    x, window = with_fixed_padding(x, window)
    if len(window) == 2 and weights.data is None:
        return convolve_computed(x, weights, window[0], window[1], groups)
    if len(window) == 2:
        return builder.conv(x, weights, bias, image_window(*window), groups)
    if len(window) == 1:
        row, filters = (builder.reshape(part, (part.shape[0], 1, *part.shape[1:])) for part in (x, weights))
        result = convolution(row, filters, bias, [WindowDimension(), *window], groups)
        return builder.reshape(result, (x.shape[0], *result.shape[2:]))
    return _sum_over_planes(x, weights, bias, window, groups)


def _sum_over_planes(x: Node, weights: Node, bias: Node | None, window: Sequence[WindowDimension], groups: int) -> Node:
    """Sums one convolution of lower rank for each tap along the first spatial axis, which is folded into the batch."""
    depth, *others = window
    count = depth.output_length(x.shape[1])
    require(count > 0, f"a window of depth {depth.span} does not fit in {list(x.shape)}")
    x = builder.pad(x, [(0, 0), (depth.before, depth.after), *[(0, 0)] * (x.rank - 2)])
    terms = []
    for tap in range(depth.size):
        start = tap * depth.dilation
        planes = builder.reshape(
            builder.narrow(x, 1, start, start + count * depth.stride, depth.stride), (-1, *x.shape[2:])
        )
        filters = builder.reshape(builder.narrow(weights, 1, tap, tap + 1), (-1, *weights.shape[2:]))
        terms.append(convolution(planes, filters, None if tap else bias, others, groups))
    total = functools.reduce(builder.add, terms)
    return builder.reshape(total, (x.shape[0], count, *total.shape[1:]))


def transposed_convolution(
    x: Node, weights: Node, bias: Node | None, window: Sequence[WindowDimension], sizes: Sequence[int], groups: int = 1
) -> Node:
    """The output has these spatial sizes and starts `before` elements into the full result; `after` is not read.

    `window` is that of the forward convolution, from the output to x. Output q * stride + phase takes the taps
    phase, phase + stride, ... from inputs q, q - 1, ..., so each phase is an ordinary convolution. One Conv makes
    the phases that read the same inputs as channels, and a depth-to-space interleaves them. Where the kernel is a
    multiple of the stride, that is all the phases.
    """
    fits = x.rank == weights.rank == len(sizes) + 2 and weights.shape[1:-1] == tuple(dim.size for dim in window)
    require(
        fits and min(map(least, sizes), default=0) > 0,
        f"weights {list(weights.shape)} cannot make {list(sizes)} from {list(x.shape)}",
    )
    require(groups > 0 and weights.shape[0] % groups == 0, f"{weights.shape[0]} channels are not {groups} groups")
    rank, outputs, strides = len(window), weights.shape[0], [dim.stride for dim in window]
    limits.require_tensor((outputs, *(dim.span + dim.stride for dim in window), weights.shape[-1]))
    # The convolutions pad their input, and zero times infinity is NaN.
    require(weights.data is None or np.isfinite(weights.data).all(), "its weights hold infinity or NaN")
    filters = _phase_filters(weights, window, groups)
    firsts = [dim.before // dim.stride for dim in window]
    lengths = [
        (dim.before + size - 1) // dim.stride + 1 - first
        for dim, size, first in zip(window, sizes, firsts, strict=True)
    ]
    batch, is_finite = x.shape[0], _is_dequantized(x) and weights.data is not None
    runs = [_phase_runs(dim, is_finite) for dim in window]
    limits.require_nodes(math.prod(map(len, runs)))

    def phases(chosen: Sequence[_PhaseRun]) -> Node:
        """Joins all phases along the axes for which no run is chosen yet."""
        if len(chosen) == rank:
            return _convolve_phases(x, filters, bias, chosen, firsts, lengths)
        rows = lengths[-1] * groups * math.prod(len(run.phases) for run in chosen)
        parts = [phases([*chosen, run]) for run in runs[len(chosen)]]
        return builder.concat([builder.reshape(part, (batch, *lengths[:-1], rows, -1)) for part in parts], -1)

    split = builder.reshape(phases([]), (batch, *lengths, groups, *strides, -1))
    interleaved = [axis for i in range(1, rank + 1) for axis in (i, rank + 1 + i)]
    joined = builder.transpose(split, (0, *interleaved, rank + 1, -1))
    full = builder.reshape(joined, (batch, *map(operator.mul, lengths, strides), outputs))
    starts = [dim.before % dim.stride for dim in window]
    return builder.select(full, slice(None), *(slice(at, at + size) for at, size in zip(starts, sizes, strict=True)))


def _is_dequantized(x: Node) -> bool:
    while x.op.moves_data:
        x = x.inputs[0]
    return isinstance(x.op, ops.Dequantize)


@dataclass(frozen=True)
class _PhaseRun:
    """Neighbouring phases along one axis that read the same inputs."""

    phases: range
    taps: range
    """Indices into the phase filters, whose last tap reads input q for output q * stride + phase."""


def _phase_taps(dim: WindowDimension) -> tuple[Array, Array]:
    """For each phase and tap, the index into the kernel, and whether the kernel has such an element."""
    offsets = np.arange(dim.stride)[:, None] + dim.stride * np.arange(math.ceil(dim.span / dim.stride))[::-1]
    index, between = np.divmod(offsets, dim.dilation)
    return index, (between == 0) & (index < dim.size)


def _phase_runs(dim: WindowDimension, is_finite: bool) -> list[_PhaseRun]:
    """A zero may stand for a missing tap only if the input is finite. Otherwise it would spread infinity as NaN."""
    _, present = _phase_taps(dim)
    if is_finite:
        return [_PhaseRun(*map(range, present.shape))]
    changes = np.flatnonzero((present[1:] != present[:-1]).any(1)) + 1
    step, runs = dim.dilation // math.gcd(dim.dilation, dim.stride), []
    for start, stop in itertools.pairwise([0, *changes.tolist(), dim.stride]):
        taps = np.flatnonzero(present[start]).tolist()
        runs.append(_PhaseRun(range(start, stop), range(taps[0], taps[-1] + 1, step) if taps else range(0)))
    return runs


def _convolve_phases(
    x: Node, filters: Node, bias: Node | None, runs: Sequence[_PhaseRun], firsts: Sequence[int], lengths: Sequence[int]
) -> Node:
    """Makes one run's phases along each axis, for `lengths` values of q from `firsts` on."""
    rank, groups = len(runs), filters.shape[0]
    phases, taps = (
        [slice(part.start, part.stop, part.step) for part in parts]
        for parts in ([run.phases for run in runs], [run.taps for run in runs])
    )
    chosen = builder.select(filters, slice(None), *phases, slice(None), *taps)
    channels = math.prod(chosen.shape[: rank + 2])
    if bias is not None:
        by_phase = builder.broadcast(builder.reshape(bias, (groups, *[1] * rank, -1)), chosen.shape[: rank + 2])
        bias = builder.reshape(by_phase, [channels])
    forward = []
    for axis, (run, first, length) in enumerate(zip(runs, firsts, lengths, strict=True), 1):
        start = first + run.taps.start - (filters.shape[rank + 1 + axis] - 1)
        stop = start + length + (len(run.taps) - 1) * run.taps.step
        if not run.taps or stop <= 0 or always_at_most(x.shape[axis], start):
            return builder.broadcast(constant(0, x.dtype) if bias is None else bias, (x.shape[0], *lengths, channels))
        forward.append(
            WindowDimension(len(run.taps), 1, run.taps.step, max(-start, 0), maximum(stop - x.shape[axis], 0))
        )
        x = builder.narrow(x, axis, max(start, 0), stop)
    return convolution(x, builder.reshape(chosen, (channels, *chosen.shape[rank + 2 :])), bias, forward, groups)


def _phase_filters(weights: Node, window: Sequence[WindowDimension], groups: int) -> Node:
    """Returns [groups, *phases, outputs per group, *taps, inputs per group].

    In constant weights the missing taps are zeros. In others they hold anything, since no run of phases reads them.
    """
    rank = len(window)
    for axis, dim in reversed(list(enumerate(window, 1))):
        index, present = _phase_taps(dim)
        if isinstance(weights.op, Constant) and (data := weights.data) is not None:
            data = data.take(index, axis, mode="clip") * present.reshape(present.shape + (1,) * (data.ndim - axis - 1))
            step = None if weights.op.step is None else weights.op.step.take(index, axis, mode="clip")
            weights = constant(data, step=step)
        else:
            weights = builder.gather(weights, constant(index * present, INT32), axis)
    grouped = builder.reshape(weights, (groups, -1, *weights.shape[1:]))
    phase_axes, tap_axes = range(2, 2 + 2 * rank, 2), range(3, 3 + 2 * rank, 2)
    return builder.transpose(grouped, (0, *phase_axes, 1, *tap_axes, -1))


def transposed_length(dim: WindowDimension, length: int) -> int:
    """Returns a transposed convolution's output length along one axis, after the padding is cropped from it."""
    return (length - 1) * dim.stride + dim.span - dim.before - dim.after
