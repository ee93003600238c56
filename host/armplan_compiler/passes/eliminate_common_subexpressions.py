"""Common subexpression elimination: computes each value once.

    add(exp(x), exp(x))      =>      e = exp(x); add(e, e)

Operators are pure, so nodes with equal attributes and the same inputs are equal. Constants must have the same type
and the same bytes.
"""

from collections.abc import Hashable

from ..ir import ops
from ..ir.graph import Constant, Graph, Node
from ..ir.rewrite import rewrite

MAX_COMPARED_CONSTANT = 4096


def eliminate_common_subexpressions(graph: Graph) -> Graph:
    seen: dict[Hashable, Node] = {}
    return rewrite(graph, lambda node, uses: seen.setdefault(_identity(node), node))


def _identity(node: Node) -> Hashable:
    match node.op:
        case Constant(data, step) if node.size <= MAX_COMPARED_CONSTANT:
            return node.shape, node.dtype, data.tobytes(), None if step is None else step.tobytes()
        case ops.Lookup(table):
            return node.dtype, table.tobytes(), node.inputs
    return node.op, node.inputs
