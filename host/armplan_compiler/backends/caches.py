"""Stores each cache with its growing axis outermost, so that a run appends to its end and moves nothing.

    past[1, H, P, D] -> Concat(2) -> present      =>      past[P, 1, H, D] -> Concat(0) -> Transpose -> present

State never leaves the plan, so its layout is free. The transposes cost nothing where a MatMul reads through them.
"""

from dataclasses import replace
from functools import partial

from ..ir import builder, ops
from ..ir.graph import Graph, Node, State, named, placeholder
from ..ir.rewrite import Uses, rewrite
from ..ir.sizes import varies
from ..passes.helpers.layout import Order, inverse, is_free, permuted, transposed
from ..passes.reshape_transposes import reshape_transposes


def store_caches_by_position(graph: Graph) -> Graph:
    orders = {name: order for name, state in graph.state.items() if (order := _growing_axis_first(state))}
    if not orders:
        return graph
    stored, reads = {}, {}
    for name, order in orders.items():
        value = graph.state[name].value
        stored[value] = placeholder(name, permuted(value.shape, order), value.dtype)
        with named(name):
            reads[value] = builder.transpose(stored[value], inverse(order))
    graph = rewrite(graph, partial(_reading_stored, reads=reads, stored=set(stored.values())))
    state = dict(graph.state)
    for name, order in orders.items():
        old = state[name]
        with named(old.next.name):
            initial = None if old.initial is None else old.initial.transpose(order).copy()
            state[name] = replace(old, value=stored[old.value], next=transposed(old.next, order), initial=initial)
    return reshape_transposes(replace(graph, state=state))


def _growing_axis_first(state: State) -> Order | None:
    """None unless the next value is the state with more joined on, and they do not already lie end to end."""
    growing = [axis for axis, size in enumerate(state.value.shape) if varies(size)]
    joined = _untransposed(state.next)
    if len(growing) != 1 or not isinstance(joined.op, ops.Concat) or _untransposed(joined.inputs[0]) is not state.value:
        return None
    order = (*growing, *(axis for axis in range(state.value.rank) if axis not in growing))
    return None if joined is state.next and is_free(state.value.shape, order) else order


def _untransposed(node: Node) -> Node:
    while isinstance(node.op, ops.Transpose):
        (node,) = node.inputs
    return node


def _reading_stored(node: Node, uses: Uses, reads: dict[Node, Node], stored: set[Node]) -> Node | None:
    if node in reads:
        return reads[node]
    first = node.inputs[0] if node.inputs else node
    if not isinstance(first.op, ops.Transpose):
        return None
    match node.op:
        case ops.Transpose(order):
            return transposed(first, order)
        case ops.Concat(axis) if first.inputs[0] in stored:
            parts = [transposed(part, inverse(first.op.order)) for part in node.inputs]
            return builder.transpose(builder.concat(parts, first.op.order[axis]), first.op.order)
    return None
