"""Decides which layers run in integers, and which tensors share a scale.

Every convolution does, and whatever has an integer kernel and lies between two of them. What follows the last one
stays in float: it is cheap, and it is where a detector joins boxes and scores of unlike ranges.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Graph, Node
from ..passes.helpers.patterns import as_affine, picked_from, scalar, variables

ACTIVATIONS = {"abs", "neg", "tanh", "sigmoid", "silu", "softplus", "hard_swish", "gelu", "gelu_tanh"}


@dataclass(frozen=True)
class Placement:
    layers: frozenset[Node]
    """They read 8-bit values and compute new ones."""

    carriers: frozenset[Node]
    """They pass on 8-bit values, at their input's scale."""

    stored: frozenset[Node]
    """Tensors that exist only in 8 bits."""

    @cached_property
    def readers(self) -> frozenset[Node]:
        return self.layers | self.carriers


def place(graph: Graph, kept_float: Collection[Node] = ()) -> Placement:
    fed: set[Node] = set()
    for node in graph.nodes:
        if node.dtype == FLOAT32 and node not in kept_float and _can_follow(node, fed):
            fed.add(node)
    region: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in fed and (isinstance(node.op, ops.Conv) or not region.isdisjoint(graph.consumers[node])):
            region.add(node)
    carriers = {node for node in region if carried(node)}
    layers = {node for node in region - carriers if not is_table(node)}
    outputs = set(graph.outputs.values())

    def result(layer: Node) -> Node:
        """A ReLU becomes the limits of the layer before it, so the two are rounded once."""
        readers = graph.consumers[layer]
        fuses = len(readers) == 1 and isinstance(readers[0].op, ops.Clip) and readers[0] in region
        return readers[0] if fuses and layer not in outputs else layer

    return Placement(frozenset(layers), frozenset(carriers), frozenset(map(result, layers)) | carriers)


def carried(node: Node) -> tuple[Node, ...]:
    """The inputs whose range the node's values keep."""
    return node.inputs if isinstance(node.op, ops.ResizeLinear) else picked_from(node)


def is_table(node: Node) -> bool:
    """A gentle function of one tensor, which the passes turn into a table of 256 bytes."""
    match node.op:
        case ops.Clip():
            return True
        case ops.Unary(function):
            return function in ACTIVATIONS
        case ops.Binary(function) if function in ("max", "min", "prelu") or as_affine(node):
            return any(scalar(x) is not None and x.size <= node.size for x in node.inputs)
    return False


def _can_follow(node: Node, fed: set[Node]) -> bool:
    sources = [x in fed for x in variables(node)]
    finite = all(np.isfinite(x.data).all() for x in node.inputs if x.data is not None and x.dtype == FLOAT32)
    match node.op:
        case ops.Conv(weights, bias):
            return bool(np.isfinite(weights).all() and np.isfinite(bias).all())
        case _ if carried(node) or is_table(node):
            return any(sources)
        case ops.AveragePool() | ops.Reduce("mean" | "sum") | ops.Binary("add" | "sub"):
            return finite and any(sources)
        # Squares, and factors computed in float, are normalizations: their values span too much for 8 bits.
        case ops.Binary("mul"):
            return finite and all(sources) and node.inputs[0] is not node.inputs[1]
    return False
