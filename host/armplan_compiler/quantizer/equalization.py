"""Cross-layer equalization: gives the channels with small ranges more of their tensor's 256 levels.

Conv -> Conv      =>      Conv, with channel c times gain[c] -> Conv, with input c over gain[c]

A channel's gain is the square root of the factor that would fill the tensor's range. That splits the imbalance between
the activations and the second layer's weights, and leaves room below a ReLU6's limit, which is not scaled.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ..ir import ops, reference
from ..ir.graph import FLOAT32, Array, Graph, Node
from ..ir.rewrite import rebuilt
from .placement import Placement
from .samples import Sample

LARGEST_GAIN = 16


def channel_gains(graph: Graph, placement: Placement, samples: Iterable[Sample]) -> dict[Node, Array]:
    convolutions = {node for node in placement.layers if isinstance(node.op, ops.Conv)}
    inner = convolutions - set(graph.results)
    peaks = {node: np.zeros(node.shape[3]) for node in inner if convolutions.issuperset(graph.consumers[node])}
    for sample in samples if peaks else ():
        for node, value in reference.trace(graph, sample):
            if node in peaks:
                peaks[node] = np.maximum(peaks[node], np.abs(value).max(1, initial=0).max((0, 1), initial=0))
    usable = {node: peak for node, peak in peaks.items() if 0 < peak.max() < np.inf and _can_equalize(node)}
    return {node: _gains(peak, graph.consumers[node]) for node, peak in usable.items()}


def equalized(graph: Graph, gains: Mapping[Node, Array]) -> dict[Node, Node]:
    """Maps each node to its replacement."""
    made: dict[Node, Node] = {}
    for node in graph.nodes:
        op = node.op
        if isinstance(op, ops.Conv):
            if node in gains:
                op = with_output_gains(op, gains[node])
            if (before := gains.get(node.inputs[0])) is not None:
                op = with_input_gains(op, before)
        made[node] = rebuilt(node, op, *(made[x] for x in node.inputs)) if node.inputs else node
    return made


def with_output_gains(conv: ops.Conv, gains: Array) -> ops.Conv:
    return replace(conv, weights=conv.weights * gains[:, None, None, None], bias=conv.bias * gains)


def with_input_gains(conv: ops.Conv, gains: Array) -> ops.Conv:
    """Returns the convolution that gives the same results from an input whose channels have been multiplied."""
    return replace(conv, weights=(_by_group(conv) / gains.reshape(conv.groups, 1, -1)).reshape(conv.weights.shape))


def _can_equalize(node: Node) -> bool:
    """Under other activation limits, a channel with a small range may already saturate, and a gain would clip more."""
    return isinstance(node.op, ops.Conv) and node.op.high > 0 and node.op.low in (0, -node.op.high)


def _by_group(conv: ops.Conv) -> Array:
    return conv.weights.reshape(conv.groups, -1, conv.weights.shape[3])


def _gains(peaks: Array, readers: list[Node]) -> Array:
    alive = peaks > 0
    gains = np.sqrt(peaks.max() / np.maximum(peaks, peaks.max() / LARGEST_GAIN**2))
    # Training can leave huge weights on a dead channel. A gain shrinks them, so they do not set the weight scale.
    excess = np.ones_like(gains)
    for reader in readers:
        if isinstance(reader.op, ops.Conv) and not reader.op.depthwise:
            strengths = np.abs(_by_group(reader.op)).max(1).ravel()
            excess = np.maximum(excess, strengths / (strengths[alive].max() or np.inf))
    return np.asarray(np.where(alive, gains, excess), FLOAT32)
