"""Decides which layers run in integers.

Every convolution does, and so does each operator that has an integer kernel and lies between two convolutions. What
follows the last one stays in float: it is cheap, and it is where a detector joins boxes and scores of unlike ranges.
So does all that follows a length that the data decides.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, Graph, Node
from ..ir.lengths import after_measured
from ..ir.sizes import capacity
from ..passes.helpers.patterns import as_affine, picked_from, scalar, variables
from ..passes.lower_convolutions import fusible_slopes

ACTIVATIONS = {"abs", "neg", "tanh", "sigmoid", "silu", "softplus", "hard_swish", "gelu", "gelu_tanh"}


@dataclass(frozen=True)
class Placement:
    layers: frozenset[Node]
    """Operators that read 8-bit values and compute new ones."""

    passthrough: frozenset[Node]
    """Operators that move or select 8-bit values, and so keep their input's scale."""

    stored: frozenset[Node]
    """Tensors that exist only in 8 bits."""

    @cached_property
    def readers(self) -> frozenset[Node]:
        return self.layers | self.passthrough

    @cached_property
    def eight_bit(self) -> frozenset[Node]:
        """The stored tensors, and the float ones that a layer reads."""
        return self.stored | {x for layer in self.layers for x in variables(layer)}


def place(graph: Graph, kept_float: Collection[Node] = ()) -> Placement:
    fed: set[Node] = set()
    in_float = {*kept_float, *after_measured(graph), *filter(_arithmetic_varies, graph.nodes)}
    for node in graph.nodes:
        if node.dtype == FLOAT32 and node not in in_float and _can_follow(node, fed):
            fed.add(node)
    region: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in fed and (isinstance(node.op, ops.Conv) or not region.isdisjoint(graph.consumers[node])):
            region.add(node)
    passthrough = {node for node in region if passthrough_inputs(node)}
    outputs = set(graph.results)

    def result(layer: Node) -> Node:
        """A ReLU or a PReLU is fused into the layer before it, so the two are rounded once."""
        readers = graph.consumers[layer]
        fuses = len(readers) == 1 and readers[0] in region and _can_fuse(layer, readers[0])
        return readers[0] if fuses and layer not in outputs else layer

    layers = {node for node in region - passthrough if not is_lookup_table(node)}
    layers -= {result(layer) for layer in layers if result(layer) is not layer}
    return Placement(frozenset(layers), frozenset(passthrough), frozenset(map(result, layers)) | passthrough)


def is_dense(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and (node.op.window, node.op.groups) == (ops.Window(), 1)


def passthrough_inputs(node: Node) -> tuple[Node, ...]:
    """Returns the inputs whose range is also the range of the node's values."""
    return node.inputs if isinstance(node.op, ops.ResizeLinear) else picked_from(node)


def is_lookup_table(node: Node) -> bool:
    """Whether this is an elementwise function with a bounded slope, which the passes turn into a lookup table."""
    match node.op:
        case ops.Clip():
            return True
        case ops.Unary(function):
            return function in ACTIVATIONS
        case ops.Binary(function) if function in ("max", "min", "prelu") or as_affine(node):
            return any(scalar(x) is not None and x.size <= capacity(node.size) for x in node.inputs)
    return False


def _arithmetic_varies(node: Node) -> bool:
    """Whether a length changes what each result is made of, as it does a mean's divisor or a window's padding."""
    if isinstance(node.op, ops.Conv):
        return bool(replace(node, shape=()).lengths)
    return isinstance(node.op, ops.AveragePool | ops.Reduce | ops.ResizeLinear) and node.varies


def _can_fuse(layer: Node, activation: Node) -> bool:
    if isinstance(activation.op, ops.Clip):
        return True
    # A single slope is left to a lookup table, which lets the convolution use Winograd's method.
    linear = isinstance(layer.op, ops.Conv) and (layer.op.low, layer.op.high) == (-np.inf, np.inf)
    return linear and fusible_slopes(activation) is not None and not is_lookup_table(activation)


def _can_follow(node: Node, fed: set[Node]) -> bool:
    sources = [x in fed for x in variables(node)]
    finite = all(np.isfinite(x.data).all() for x in node.inputs if x.data is not None and x.dtype == FLOAT32)
    match node.op:
        case ops.Conv(weights, bias):
            return bool(np.isfinite(weights).all() and np.isfinite(bias).all())
        case _ if passthrough_inputs(node) or is_lookup_table(node):
            return any(sources)
        case ops.AveragePool() | ops.Reduce("mean" | "sum") | ops.Binary("add" | "sub"):
            return finite and any(sources)
        case ops.Binary("prelu"):
            return finite and node.inputs[0] in fed and node.inputs[1].data is not None
        # Squares, and factors computed in float, are normalizations: their values span too much for 8 bits.
        case ops.Binary("mul"):
            return finite and all(sources) and node.inputs[0] is not node.inputs[1]
    return False
