"""Which rule holds each output, from the arithmetic that leads to it."""

from ...ir import ops
from ...ir.graph import FLOAT16, INT8, Constant, DType, Graph, Input, Node
from ...ir.lengths import after_measured
from ...ir.sizes import lengths_in
from .tolerance import Rule


def rules_of(graph: Graph) -> dict[str, Rule]:
    inexact: dict[Node, set[DType]] = {}  # of the node and all before it, from the first float arithmetic on
    carried: dict[Node, set[DType]] = {}
    while True:
        for node in graph.nodes:
            before = carried.get(node, set()).union(*(inexact[source] for source in _causes(graph, node)))
            if isinstance(node.op, ops.FakeQuantize):
                before.add(INT8)
            inexact[node] = before | {node.dtype} if before or _computes_in_float(node) else before
        if carried == (carried := {state.value: inexact[state.next] for state in graph.state.values()}):
            return {name: _rule(node.dtype, inexact[node]) for name, node in graph.outputs.items()}


def after_measured_lengths(graph: Graph) -> set[str]:
    """The outputs that change when a length that the data decides does."""
    after = after_measured(graph)
    through_state = any(state.next in after for state in graph.state.values())
    return {name for name, node in graph.outputs.items() if through_state or node in after}


def row_axis(graph: Graph, output: str) -> int | None:
    """The first axis whose length the data decides."""
    sizes = enumerate(graph.outputs[output].shape)
    return next((axis for axis, size in sizes if not graph.measured.keys().isdisjoint(lengths_in(size))), None)


def _causes(graph: Graph, node: Node) -> list[Node]:
    counts = [graph.measured[length] for length in node.lengths if length in graph.measured] if graph.measured else []
    return [*node.inputs, *counts]


def _rule(output: DType, inexact: set[DType]) -> Rule:
    if not inexact:
        return Rule.EXACT
    if output.kind == "b" or (output.kind != "f" and output.itemsize > 1):
        return Rule.LABELS
    if any(dtype.kind in "iu" and dtype.itemsize == 1 for dtype in inexact):
        return Rule.QUANTIZED
    return Rule.FLOAT16 if FLOAT16 in inexact else Rule.FLOAT32


def _computes_in_float(node: Node) -> bool:
    if isinstance(node.op, ops.Loop):
        return any(map(_computes_in_float, node.op.body.nodes))
    if isinstance(node.op, Input | Constant | ops.Quantize | ops.Dequantize) or node.op.moves_data:
        return False
    return node.dtype.kind == "f"
