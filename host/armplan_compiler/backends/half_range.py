"""Finds the layers whose values do not fit float16, from the graph's structure or from samples."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ..ir import ops, reference
from ..ir.graph import FLOAT16, FLOAT32, INT32, Array, Graph, Node
from ..ir.sizes import capacity

LARGEST = float(np.finfo(FLOAT16).max)

SMALLEST_PEAK = 2 * float(np.finfo(FLOAT16).smallest_normal)
"""If a tensor's largest value is below this, most of its values are subnormal and have lost digits."""

HEADROOM = 2
"""For partial sums, and for inputs that are larger than the samples."""

GATE_BOUND = 8
"""A factor that is known to be within this keeps a product near the range of the other factor."""

LONG_SUM = 256
"""Past this many terms, a sum is taken to outgrow the range of its terms."""


def constant_fits(array: Array) -> bool:
    return _is_in_range(float(np.abs(array).max(initial=0)), LARGEST)


def wide_by_structure(graph: Graph) -> set[Node]:
    """The layers that need float32 on any data: unbounded products, and all that sums squares or exponentials."""
    bounds: dict[Node, float] = {}
    origins: dict[Node, Node] = {}
    wide, products = set(), set()
    for node in graph.nodes:
        bounds[node] = _static_bound(node, bounds)
        computed = [x for x in node.inputs if x.data is None]
        is_rescaled = len(computed) == 1 and _keeps_scale(node) and not isinstance(node.op, ops.Conv)
        origins[node] = origins[computed[0]] if is_rescaled else node
        if node.op == ops.Binary("mul") and len(computed) == 2:
            a, b = computed
            if min(bounds[a], bounds[b]) > GATE_BOUND:
                products.add(node)
                if origins[a] is origins[b] or (a in wide and b in wide):
                    wide.add(node)
        elif _widens(node) or (_keeps_scale(node) and bounds[node] > LARGEST and not wide.isdisjoint(computed)):
            wide.add(node)
    readers = {node for node in graph.nodes if not wide.isdisjoint(node.inputs)}
    return wide | readers | products | _integer_sums(graph)


def _integer_sums(graph: Graph) -> set[Node]:
    """The convolutions that stand for integer ones, which must be exact."""
    found = set()
    for node in graph.nodes:
        if node.op == ops.Cast(INT32):
            (x,) = node.inputs
            while x.op.moves_data or x.op == ops.Unary("round"):
                x = x.inputs[0]
            if isinstance(x.op, ops.Conv) and x.op.has_whole_weights:
                found.add(x)
    return found


def out_of_range(graph: Graph, samples: Iterable[Mapping[str, Array]]) -> set[Node]:
    """The layers that read or compute a tensor which overflows or underflows float16 on some sample."""
    found: set[Node] = set()
    for sample in samples:
        for node, value in reference.trace(graph, sample):
            if node.dtype != FLOAT32 or node.data is not None:
                continue
            peak = _finite_peak(value)
            if not _is_in_range(peak, LARGEST / HEADROOM):
                found |= {node, *graph.consumers[node]}
            else:
                found |= {x for x in graph.consumers[node] if _overflows_before_clip(x, value, peak)}
    return found


def _is_in_range(peak: float, largest: float) -> bool:
    return peak == 0 or SMALLEST_PEAK <= peak <= largest


def _finite_peak(value: Array) -> float:
    return float(np.abs(value).max(initial=0, where=np.isfinite(value)))


def _overflows_before_clip(node: Node, x: Array, peak: float) -> bool:
    """A fused activation hides the sums that a convolution holds on the way."""
    op = node.op
    if not isinstance(op, ops.Conv) or _is_linear(op):
        return False
    if peak * float(np.abs(op.weights).sum((1, 2, 3)).max()) + _finite_peak(op.bias) <= LARGEST / HEADROOM:
        return False
    with np.errstate(all="ignore"):
        return _finite_peak(replace(op, low=-math.inf, high=math.inf).evaluate(x)) > LARGEST / HEADROOM


def _is_linear(conv: ops.Conv) -> bool:
    return (conv.low, conv.high) == (-math.inf, math.inf)


def _widens(node: Node) -> bool:
    match node.op:
        case ops.Unary("exp" | "sinh" | "cosh") | ops.Reduce("prod"):
            return True
        case ops.Binary("pow"):
            exponent = node.inputs[1].data
            return exponent is None or bool(np.abs(exponent).max() > 1)
        case ops.Reduce("sum"):
            return capacity(node.inputs[0].size) > LONG_SUM * capacity(node.size)
        case ops.CumSum(axis):
            return capacity(node.shape[axis]) > LONG_SUM
    return False


def _keeps_scale(node: Node) -> bool:
    """Whether the result grows in step with its computed operands. A convolution's activation ends such a chain."""
    match node.op:
        case ops.Conv() as conv:
            return _is_linear(conv)
        case ops.Binary("mul"):
            return any(x.data is not None for x in node.inputs)
        case ops.Binary("div"):
            return node.inputs[1].data is not None
        case ops.Binary("add" | "sub" | "max" | "min") | ops.Unary("abs" | "neg"):
            return True
    linear = ops.Concat | ops.Pad | ops.Cast | ops.Clip | ops.Reduce | ops.CumSum | ops.AveragePool | ops.MaxPool
    return node.op.moves_data or isinstance(node.op, linear)


def _static_bound(node: Node, bounds: Mapping[Node, float]) -> float:
    """The largest magnitude that the node can have, whatever the inputs."""
    operands = [bounds[x] for x in node.inputs]
    match node.op:
        case ops.Clip(low=low, high=high) | ops.Conv(low=low, high=high):
            return max(abs(low), abs(high))
        case ops.Unary("sigmoid" | "tanh" | "erf" | "sin" | "cos" | "sign") | ops.Softmax():
            return 1
        case ops.Binary("mul") if math.inf not in operands:
            return math.prod(operands)
        case ops.Binary("add" | "sub"):
            return sum(operands)
    if node.data is not None and node.dtype.kind == "f":
        return float(np.abs(node.data).max(initial=0))
    return operands[0] if node.op.moves_data else math.inf
