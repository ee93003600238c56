"""Fits the weights layer by layer, each to what the quantized layers before it really give.

That takes one layer's values for many samples at once. They are held as bytes, for a bounded number of samples.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ..ir import ops
from ..ir.graph import Array, Constant, Graph, Node
from ..ir.rewrite import rebuilt
from .samples import Sample
from .weights import fit

MOST_SAMPLES, FEWEST_SAMPLES = 128, 4
MEMORY = 256 * 2**20


def capacity(graph: Graph) -> int:
    """How many samples fit in memory, allowing for the inputs and three of the largest tensor."""
    largest = max(node.size for node in graph.nodes if node.data is None)
    each = sum(node.nbytes for node in graph.inputs.values()) + 3 * largest
    return max(FEWEST_SAMPLES, min(MOST_SAMPLES, MEMORY // each))


def fit_weights(graph: Graph, means: Mapping[Node, Array], samples: Sequence[Sample]) -> dict[Node, Node]:
    """Each node's successor. `means` names the convolutions to quantize, with their mean responses in float."""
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
            op = fit(op, (value(node.inputs[0], index) for index in indices), len(samples), means[node])
        made[node] = rebuilt(node, op, *(made[x] for x in node.inputs)) if node.inputs else node
        if node not in held and not _is_fleeting(node, graph.consumers[node]):
            held[node] = [computed(node, index) for index in indices]
            release(node)
    return made


def _is_fleeting(node: Node, readers: list[Node]) -> bool:
    """Floats next to bytes are computed when needed, one sample at a time."""
    return isinstance(node.op, Constant | ops.Dequantize) or all(isinstance(x.op, ops.Quantize) for x in readers)
