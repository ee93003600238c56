"""Turns a batch norm that could not be folded into a depthwise convolution, which has a scale for each channel.

add -> mul(vector) -> add(vector) -> Clip      =>      add -> Depthwise 1x1
"""

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Graph, Node, apply
from ..ir.rewrite import Uses, rewrite
from ..passes import simplify_float
from ..passes.helpers.patterns import as_affine
from .placement import place


def batch_norms_to_convolutions(graph: Graph) -> Graph:
    integer_operators = {(node.op, node.name) for node in place(graph).layers}

    def rule(node: Node, uses: Uses) -> Node | None:
        if (node.op, node.name) not in integer_operators or node.rank != 4 or not (affine := as_affine(node)):
            return None
        channels = node.shape[3]
        varying = [array for array in (affine.scale, affine.shift) if array.size > 1]
        if not varying or any(not array.size == array.shape[-1] == channels for array in varying):
            return None
        scale, shift = (np.resize(array, channels).astype(FLOAT32) for array in (affine.scale, affine.shift))
        return apply(ops.Conv(scale.reshape(-1, 1, 1, 1), shift, ops.Window(), channels), affine.source)

    result = rewrite(graph, rule)
    return graph if result.results == graph.results else simplify_float(result)
