"""Converts convolutions to float16, along with the operators after them that can stay in float16.

conv -> add -> softmax     becomes     to float16 -> conv -> add -> to float32 -> softmax
"""

from collections.abc import Callable, Set

import numpy as np

from ..errors import UsageError
from ..ir import ops
from ..ir.graph import FLOAT16, FLOAT32, Graph, Node, apply, named
from .half_range import LARGEST, constant_fits, wide_by_structure


def choose_half_layers(graph: Graph, has_kernel: Callable[[Node], bool], keep_float32: Set[Node]) -> set[Node]:
    """`has_kernel` says which arithmetic nodes the back end can run in float16."""
    if not any(isinstance(node.op, ops.Conv) and _can_be_stored(node.op) for node in graph.nodes):
        raise UsageError(
            "--precision fp16 changes nothing: the model has no float convolutions that fit. Leave it out."
        )
    excluded = wide_by_structure(graph) | keep_float32
    chosen: set[Node] = set()
    for node in graph.nodes:
        op = node.op
        if node in excluded or not node.inputs or any(x.dtype != FLOAT32 for x in (node, *node.inputs)):
            continue
        if isinstance(op, ops.Conv):
            fits = _can_be_stored(op) and constant_fits(op.weights)
        else:
            fits = all(x in chosen or _was_half(x) if x.data is None else constant_fits(x.data) for x in node.inputs)
        if fits and (op.moves_data or isinstance(op, ops.Concat) or has_kernel(node)):
            chosen.add(node)
    return chosen


def in_half_precision(graph: Graph, layers: Set[Node]) -> Graph:
    made: dict[Node, Node] = {}
    halves: dict[Node, Node] = {}

    def half(node: Node) -> Node:
        if node not in halves:
            with named(node.name):
                halves[node] = node.inputs[0] if _was_half(node) else apply(ops.Cast(FLOAT16), node)
        return halves[node]

    for node in graph.nodes:
        inputs = tuple(made[x] for x in node.inputs)
        with named(node.name):
            if node in layers:
                made[node] = apply(ops.Cast(FLOAT32), apply(node.op, *map(half, inputs)))
            else:
                made[node] = node if inputs == node.inputs else apply(node.op, *inputs)
    return graph.with_nodes(made)


def _was_half(node: Node) -> bool:
    return node.op == ops.Cast(FLOAT32) and node.inputs[0].dtype == FLOAT16


def _can_be_stored(conv: ops.Conv) -> bool:
    return all(np.abs(array).max(initial=0) <= LARGEST for array in (conv.weights, conv.bias))
