"""Sorts a tensor's elements into groups of like range, such as a detector's boxes in pixels and its scores.

The graph says which layer and channel each element comes from, and the values say which of those have unlike ranges.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from . import ops
from .graph import Array, Node, topological_order
from .ops.spatial import Filter, Resize
from .runs import with_fixed_lengths
from .sizes import varies

ONE_GROUP = np.zeros((), np.uint8)

UNLIKE_RATIO = 4
"""Values whose spreads differ by more than this factor are measured apart."""

FEWEST_VALUES = 8
"""Fewer values than this say too little about their spread."""

SMALLEST_NARROW_SHARE = 1 / 16

_CHANNEL_BITS = 32
_CHANNEL_MASK = (1 << _CHANNEL_BITS) - 1
_PROBABILITY = 0
"""Every sigmoid and softmax counts as this one source, because their values are all read on the same scale."""


class GroupFinder:
    """Finds the groups of several tensors of one graph, as their values go by. Quantized ones come dequantized.

    The groups suit every length of a bounded axis, so a tensor whose values have other sources along one has none.
    """

    def __init__(self, tensors: Iterable[Node]) -> None:
        tensors = list(tensors)
        nodes = topological_order(tensors)
        fixed = with_fixed_lengths(nodes, {length: length.high for node in nodes for length in node.lengths})
        origins = _trace_origins([fixed[node] for node in tensors if fixed[node].size])
        self._labels = {
            node: np.unique(origins[fixed[node]], return_inverse=True)
            for node in tensors
            if fixed[node].size and _same_at_any_length(origins[fixed[node]], node)
        }
        self._sums = {node: np.zeros((len(labels), 4)) for node, (labels, _) in self._labels.items() if len(labels) > 1}

    def add(self, node: Node, value: Array) -> None:
        if node not in self._sums or value.dtype.kind != "f":
            return
        labels, places = self._labels[node]
        finite = np.isfinite(value)
        real = np.where(finite, value, 0).astype(np.float64)
        repeated = tuple(axis for axis, size in enumerate(places.shape) if size == 1)
        for column, terms in enumerate((finite, real, real**2, real != 0)):
            self._sums[node][:, column] += np.bincount(places.ravel(), terms.sum(repeated).ravel(), len(labels))

    def groups(self, node: Node) -> Array:
        """Each element's group, from 0 up, as uint8 that broadcasts to the tensor. Most tensors are one group."""
        if node not in self._sums:
            return ONE_GROUP
        labels, places = self._labels[node]
        channels, sources = _Moments(labels, self._sums[node]), labels >> _CHANNEL_BITS
        parts = [part for source in np.unique(sources) for part in _split_channels(channels.where(sources == source))]
        groups = np.zeros(len(labels), np.uint8)
        for index, group in enumerate(_merge_alike([part for part in parts if part.count])):
            groups[np.searchsorted(labels, group.labels)] = min(index, 255)
        return _compact(groups[places]) if groups.any() else ONE_GROUP


def _same_at_any_length(labels: Array, node: Node) -> bool:
    return not any(count > 1 and varies(size) for count, size in zip(labels.shape, node.shape, strict=True))


@dataclass(frozen=True)
class _Moments:
    labels: Array
    sums: Array
    """For each label: the count of its values, their sum, their sum of squares, and the count that are not zero."""

    def where(self, chosen: Array) -> _Moments:
        return _Moments(self.labels[chosen], self.sums[chosen])

    def __add__(self, other: _Moments) -> _Moments:
        return _Moments(np.concatenate([self.labels, other.labels]), np.concatenate([self.sums, other.sums]))

    @property
    def count(self) -> float:
        return float(self.sums[:, 0].sum())

    @property
    def spread(self) -> float:
        count, total, squares, _ = self.sums.sum(0)
        variation = squares - total**2 / count
        return math.sqrt((variation if count >= FEWEST_VALUES and variation > 1e-12 * squares else squares) / count)


def _split_channels(layer: _Moments) -> list[_Moments]:
    """Splits one layer's channels at each clear gap in their magnitudes, as when it makes both boxes and scores.

    A feature map has weak channels too, but they are scattered, rare or mostly zero, and it stays whole.
    """
    counts, _, squares, nonzero = layer.sums.T
    if counts.min() < FEWEST_VALUES or layer.labels[0] >> _CHANNEL_BITS == _PROBABILITY:
        return [layer]
    magnitudes = np.sqrt(squares / counts)
    ordered, bands = np.sort(magnitudes[magnitudes > 0]), np.zeros(len(counts), int)
    for limit in ordered[:-1][ordered[1:] > UNLIKE_RATIO * ordered[:-1]]:
        narrow = magnitudes <= limit
        dense = nonzero[narrow].sum() > counts[narrow].sum() / 2
        if dense and narrow.mean() >= SMALLEST_NARROW_SHARE and _is_regular(narrow):
            bands += narrow
    return [layer.where(bands == band) for band in np.unique(bands)]


def _is_regular(pattern: Array) -> bool:
    """Whether the pattern is at most three runs, or a repetition of such, as for several anchors in one pixel."""
    periods = (size for size in range(1, len(pattern) + 1) if len(pattern) % size == 0)
    period = next(size for size in periods if (pattern.reshape(-1, size) == pattern[:size]).all())
    return bool(np.count_nonzero(np.diff(pattern[:period])) <= 2)


def _merge_alike(parts: list[_Moments]) -> list[_Moments]:
    """The joint spread is tested too, since parts with like spreads may lie far apart."""
    groups: list[tuple[float, _Moments]] = []
    for part in sorted(parts, key=lambda part: part.spread):
        for index, (narrowest, group) in enumerate(groups):
            if max(part.spread, (group + part).spread) <= UNLIKE_RATIO * narrowest:
                groups[index] = narrowest, group + part
                break
        else:
            groups.append((part.spread, part))
    return [group for _, group in groups]


def _trace_origins(tensors: list[Node]) -> dict[Node, Array]:
    """Labels each element with its source in the high bits, and with that source's channel in the low bits."""
    origins: dict[Node, Array] = {}
    sources, pending = itertools.count(_PROBABILITY + 1), list(tensors)
    while pending:
        node = pending[-1]
        if missing := [x for x in _traced_inputs(node) if x not in origins]:
            pending += missing
        elif pending.pop() not in origins:
            origins[node] = _compact(_origins_of(node, [origins[x] for x in _traced_inputs(node)], sources))
    return origins


def _is_probability(node: Node) -> bool:
    return isinstance(node.op, ops.Softmax | ops.IntSoftmax) or node.op == ops.Unary("sigmoid")


def _traced_inputs(node: Node) -> tuple[Node, ...]:
    """Returns the inputs whose layout the node keeps. A node with none is a source of its own."""
    if isinstance(node.op, ops.Gather) and node.inputs[1].data is None and node.op.axis == node.inputs[0].rank - 1:
        return ()
    if node.op.moves_data or isinstance(node.op, ops.Pad):
        return node.inputs[:1] if node.inputs[0].size else ()
    if node.op.elementwise:
        return tuple(x for x in node.inputs if x.data is None)
    return node.inputs if isinstance(node.op, ops.Concat) else ()


def _origins_of(node: Node, inputs: list[Array], sources: Iterator[int]) -> Array:
    if _is_probability(node):
        return _PROBABILITY << _CHANNEL_BITS | (inputs[0] & _CHANNEL_MASK if inputs else _channel_numbers(node))
    if not inputs:
        return np.asarray(next(sources) << _CHANNEL_BITS | _channel_numbers(node))
    if node.op.elementwise:
        keeps_values = isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Cast | ops.Clip)
        result = inputs[0] if keeps_values else _combined(inputs, len(inputs) < len(node.inputs), sources)
        return result.reshape((1,) * (node.rank - result.ndim) + result.shape)
    whole = [np.broadcast_to(labels, x.shape) for labels, x in zip(inputs, node.inputs, strict=False)]
    if isinstance(node.op, ops.Pad):
        return np.pad(whole[0], node.op.pads, "edge")
    # Where rows are gathered at run time, the first row stands for all.
    indices = [np.zeros(x.shape, x.dtype) if x.data is None else x.data for x in node.inputs[len(inputs) :]]
    return node.op.evaluate(*whole, *indices)


def _channel_numbers(node: Node) -> Array:
    """The channels are on the last axis of an image. Where nothing says so, the shortest axis is the best guess."""
    axes = [axis for axis in reversed(range(node.rank)) if node.shape[axis] > 1]
    windowed = Filter | Resize | ops.MaxPool | ops.AveragePool | ops.IntAveragePool
    is_last = isinstance(node.op, windowed | ops.DepthwiseCorrelation | ops.MatMul | ops.Normalize)
    channel_axis = node.rank - 1 if is_last else min(axes, key=lambda axis: node.shape[axis], default=None)
    shape = [size if axis == channel_axis else 1 for axis, size in enumerate(node.shape)]
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape)


def _combined(inputs: list[Array], has_constant: bool, sources: Iterator[int]) -> Array:
    """Each combination of the operands' sources is a new source. A product of probabilities is still a probability."""
    if len(inputs) > 1 and not has_constant and all((x >> _CHANNEL_BITS == _PROBABILITY).all() for x in inputs):
        return max(inputs, key=np.size)
    operands = np.broadcast_arrays(*inputs)
    keys = np.zeros(operands[0].shape, np.int64)
    for labels in operands:
        keys = np.unique(keys << _CHANNEL_BITS | labels >> _CHANNEL_BITS, return_inverse=True)[1].reshape(keys.shape)
    fresh = np.array(list(itertools.islice(sources, int(keys.max()) + 1)), np.int64)
    channels = max((labels & _CHANNEL_MASK for labels in operands), key=np.max)
    return np.asarray(fresh[keys] << _CHANNEL_BITS | channels)


def _compact(array: Array) -> Array:
    """Shrinks each axis along which nothing varies to size 1."""
    for axis in range(array.ndim):
        first = array[(slice(None),) * axis + (slice(1),)]
        array = first if (array == first).all() else array
    return np.array(array)
