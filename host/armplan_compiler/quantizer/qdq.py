"""Writes the scales into the graph as Quantize-Dequantize (QDQ) pairs, as importers do for quantized models.

Conv -> add -> Clip      =>      Quantize -> Dequantize -> Conv -> Quantize -> Dequantize -> add -> Clip -> Quantize
a dynamic layer          =>      FakeQuantize -> Conv
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from ..ir import ops
from ..ir.graph import Constant, Graph, Node, Quantization, constant
from ..ir.rewrite import rebuilt
from .dynamic_weights import RoundedWeights, input_rounding
from .placement import Placement
from .ranges import covering, fake_quantize


def insert_qdq(
    graph: Graph, placement: Placement, scales: Mapping[Node, Quantization], dynamic: RoundedWeights
) -> dict[Node, Node]:
    """Maps each node to its replacement. The static layers' weights are still in float."""
    made: dict[Node, Node] = {}

    @cache
    def quantized(x: Node) -> Node:
        if x.data is None:
            return with_qdq(made[x], scales[x])
        steps = covering(float(x.data.min()), float(x.data.max()))
        return constant(fake_quantize(x.data, steps), step=steps.scale)

    @cache
    def shared(source: Node, op: Constant | ops.FakeQuantize) -> Node:
        return constant(op.data, step=op.step) if isinstance(op, Constant) else rebuilt(source, op, source)

    for node in graph.nodes:
        inputs = [quantized(x) if node in placement.layers or x in placement.stored else made[x] for x in node.inputs]
        op = replace(node.op, weight_scales=None) if isinstance(node.op, ops.Conv) else node.op
        match dynamic.get(node):
            case ops.Conv() as op:
                inputs[0] = shared(inputs[0], input_rounding(op))
            case Constant() as table:
                inputs[0] = shared(inputs[0], table)
        made[node] = rebuilt(node, op, *inputs) if inputs else node
    return {node: quantized(node) if node in placement.stored else made[node] for node in graph.nodes}


def with_qdq(x: Node, quantization: Quantization) -> Node:
    return rebuilt(x, ops.Dequantize(quantization), rebuilt(x, ops.Quantize(quantization), x))


def before_qdq(x: Node) -> Node:
    if isinstance(x.op, ops.FakeQuantize):
        return x.inputs[0]
    return x.inputs[0].inputs[0] if isinstance(x.op, ops.Dequantize) else x


def producing_layer(result: Node) -> Node:
    """A PReLU that is a layer of its own reads a QDQ pair, and a fused one reads its convolution."""
    x = before_qdq(result)
    fused = isinstance(x.op, ops.Clip) or (x.op == ops.Binary("prelu") and isinstance(x.inputs[0].op, ops.Conv))
    return x.inputs[0] if fused else x
