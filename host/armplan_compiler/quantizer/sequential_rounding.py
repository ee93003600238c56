"""Quantizes the weights layer by layer, each against the outputs of the layers already quantized.

This needs one layer's activations for many samples at once, so they are held in int8, and the samples are limited.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from ..errors import UsageError
from ..ir import ops, reference, sizes
from ..ir.graph import Array, Constant, Graph, Node, topological_order
from ..ir.rewrite import rebuilt
from .bias_correction import ChannelStatistics, quantize_conv
from .samples import Sample

MOST_SAMPLES, FEWEST_SAMPLES = 128, 4
MEMORY = 256 * 2**20


def capacity(graph: Graph) -> int:
    """How many samples fit in memory, allowing for the inputs and three of the largest tensor."""
    largest = max(sizes.capacity(node.size) for node in graph.nodes if node.data is None)
    each = sum(sizes.capacity(node.nbytes) for node in graph.sources.values()) + 3 * largest
    return max(FEWEST_SAMPLES, min(MOST_SAMPLES, MEMORY // each))


def quantize_layer_by_layer(
    graph: Graph, wanted: Mapping[Node, ChannelStatistics], samples: Sequence[Sample]
) -> tuple[dict[Node, Node], dict[Node, ops.Conv]]:
    """Maps each node to its replacement. `wanted` has the convolutions to quantize, with their float statistics.

    The second result has, for each new convolution, the form of it that suits exact inputs.
    """
    alone: dict[Node, ops.Conv] = {}
    made: dict[Node, Node] = {}
    held = {node: [sample[name] for sample in samples] for name, node in graph.sources.items()}
    lengths = [reference.lengths_of({node: held[node][i] for node in held}) for i in range(len(samples))]
    needed = set(topological_order(layer.inputs[0] for layer in wanted))
    uses = Counter(x for node in needed.union(wanted) for x in node.inputs)

    def value(node: Node, index: int) -> Array:
        return held[node][index] if node in held else computed(node, index)

    def computed(node: Node, index: int) -> Array:
        return reference.evaluate(made[node], [value(x, index) for x in node.inputs], lengths[index])

    def release(node: Node) -> None:
        for x in node.inputs:
            uses[x] -= 1
            if not uses[x] and held.pop(x, None) is None:
                release(x)

    for node in graph.nodes:
        indices, inputs = range(len(samples)), [made[x] for x in node.inputs]
        if node in wanted and isinstance(node.op, ops.Conv):
            if not any(all(reference.shape_at(node, one)) for one in lengths):
                raise UsageError(f"the layer {node.name!r} is empty on the calibration data. Give longer samples.")
            conv = quantize_conv(node.op, (value(node.inputs[0], i) for i in indices), len(samples), wanted[node])
            made[node] = rebuilt(node, conv.in_network, *inputs)
            alone[made[node]] = conv.alone
        else:
            made[node] = rebuilt(node, node.op, *inputs) if inputs else node
        if node in needed and node not in held and not _is_recomputed(node, graph.consumers[node]):
            held[node] = [computed(node, index) for index in indices]
            release(node)
        elif node in wanted and node not in needed:
            release(node)
    return made, alone


def _is_recomputed(node: Node, readers: list[Node]) -> bool:
    """The float tensors around a QDQ pair are not held: they are computed when needed, one sample at a time."""
    return isinstance(node.op, Constant | ops.Dequantize) or all(isinstance(x.op, ops.Quantize) for x in readers)
