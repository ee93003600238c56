"""Converts convolutions to float16, along with the operators after them that can stay in float16.

conv -> add -> softmax     becomes     to float16 -> conv -> add -> to float32 -> softmax
"""

from collections.abc import Callable

import numpy as np

from ..errors import UsageError
from ..ir import ops
from ..ir.graph import FLOAT16, FLOAT32, Array, Graph, Node, apply, named
from ..ir.rewrite import rewrite

LARGEST = float(np.finfo(FLOAT16).max)


def in_half_precision(graph: Graph, follows: Callable[[Node], bool]) -> Graph:
    """`follows` says which arithmetic nodes, besides convolutions, the back end can run in float16."""
    halves: dict[Node, Node] = {}

    def half(node: Node) -> Node:
        if node not in halves:
            with named(node.name):
                halves[node] = node.inputs[0] if _was_half(node) else apply(ops.Cast(FLOAT16), node)
        return halves[node]

    def rule(node: Node, _: object) -> Node | None:
        if not _should_convert(node, follows):
            return None
        return apply(ops.Cast(FLOAT32), apply(node.op, *map(half, node.inputs)))

    halved = rewrite(graph, rule)
    if not any(node.dtype == FLOAT16 and isinstance(node.op, ops.Conv) for node in halved.nodes):
        raise UsageError(
            "--precision fp16 changes nothing: the model has no float convolutions that fit. Leave it out."
        )
    return halved


def _was_half(node: Node) -> bool:
    return node.op == ops.Cast(FLOAT32) and node.inputs[0].dtype == FLOAT16


def _fits(array: Array) -> bool:
    return bool(np.abs(array).max(initial=0) <= LARGEST)


def _should_convert(node: Node, follows: Callable[[Node], bool]) -> bool:
    op = node.op
    if not node.inputs or any(x.dtype != FLOAT32 for x in (node, *node.inputs)):
        return False
    if isinstance(op, ops.Conv):
        return _fits(op.weights) and _fits(op.bias)
    if not (op.moves_data or isinstance(op, ops.Concat) or follows(node)):
        return False
    return all(_was_half(x) if x.data is None else _fits(x.data) for x in node.inputs)
