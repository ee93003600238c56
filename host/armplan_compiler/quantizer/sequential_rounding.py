"""Quantizes the weights layer by layer, each against the outputs of the layers already quantized.

This needs one layer's activations for many samples at once, so they are held in int8, and the samples are limited.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ..ir import ops
from ..ir.graph import Array, Constant, Graph, Node
from ..ir.rewrite import rebuilt
from .samples import Sample
from .weight_rounding import quantize_weights

MOST_SAMPLES, FEWEST_SAMPLES = 128, 4
MEMORY = 256 * 2**20


def capacity(graph: Graph) -> int:
    """How many samples fit in memory, allowing for the inputs and three of the largest tensor."""
    largest = max(node.size for node in graph.nodes if node.data is None)
    each = sum(node.nbytes for node in graph.inputs.values()) + 3 * largest
    return max(FEWEST_SAMPLES, min(MOST_SAMPLES, MEMORY // each))


def quantize_layer_by_layer(graph: Graph, means: Mapping[Node, Array], samples: Sequence[Sample]) -> dict[Node, Node]:
    """Maps each node to its replacement. `means` has the convolutions to quantize, with their float channel means."""
    made: dict[Node, Node] = {}
    held = {node: [sample[name] for sample in samples] for name, node in graph.inputs.items()}
    uses = Counter(x for node in graph.nodes for x in node.inputs)

    def value(node: Node, index: int) -> Array:
        return held[node][index] if node in held else computed(node, index)

    def computed(node: Node, index: int) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(made[node].op.evaluate(*(value(x, index) for x in node.inputs)), node.dtype)

    def release(node: Node) -> None:
        for x in node.inputs:
            uses[x] -= 1
            if not uses[x] and held.pop(x, None) is None:
                release(x)

    for node in graph.nodes:
        op, indices = node.op, range(len(samples))
        if node in means and isinstance(op, ops.Conv):
            op = quantize_weights(op, (value(node.inputs[0], index) for index in indices), len(samples), means[node])
        made[node] = rebuilt(node, op, *(made[x] for x in node.inputs)) if node.inputs else node
        if node not in held and not _is_recomputed(node, graph.consumers[node]):
            held[node] = [computed(node, index) for index in indices]
            release(node)
    return made


def _is_recomputed(node: Node, readers: list[Node]) -> bool:
    """The float tensors around a QDQ pair are not held: they are computed when needed, one sample at a time."""
    return isinstance(node.op, Constant | ops.Dequantize) or all(isinstance(x.op, ops.Quantize) for x in readers)
