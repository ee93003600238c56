"""Stores embedding tables and weights once, and at their own width.

A table that is tied to a dense layer is read from that layer's packed weights. A table of 4-bit values holds the
first half of each row in the low halves of its bytes, and the second half in the high ones.
"""

from collections import defaultdict
from dataclasses import fields

import numpy as np

from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT8, UINT8, Array, Graph, Node, apply, constant
from ...ir.rewrite import Uses, rewrite
from ...ir.sizes import capacity
from ...ir.weights import integer_limits
from ...passes.helpers.patterns import EVERY_BYTE, is_table_lookup
from .gemm_ops import GatherWeights, SharedConv
from .kernels.narrow_weights import stored_weights

FEWEST_VALUES = 4096


def store_tables_once(graph: Graph) -> Graph:
    layers: dict[tuple[int, ...], list[Node]] = defaultdict(list)
    for node in filter(_is_large_dense_layer, graph.nodes):
        assert isinstance(node.op, ops.Conv)
        layers[len(node.op.weights), node.op.weights.shape[3]].append(node)
    shared = {node.op: _shared(node.op) for alike in layers.values() for node in _with_same_weights(alike)}
    gathers: dict[Node, GatherWeights] = {}
    for table in {node.inputs[0] for node in graph.nodes if is_table_lookup(node)}:
        for layer in layers.get(table.shape, []):
            conv = shared.get(layer.op) or _shared(layer.op)
            if table not in gathers and (offset := _offset_between(table, stored_weights(conv))) is not None:
                shared[layer.op], gathers[table] = conv, GatherWeights(conv, table.dtype, offset)

    def rule(node: Node, uses: Uses) -> Node | None:
        if isinstance(node.op, ops.Conv) and node.op in shared:
            return apply(shared[node.op], *node.inputs)
        if not is_table_lookup(node):
            return None
        table, indices = node.inputs
        return apply(gathers[table], indices) if table in gathers else _from_nibbles(node)

    return rewrite(graph, rule)


def _is_large_dense_layer(node: Node) -> bool:
    op = node.op
    is_dense = isinstance(op, ops.Conv) and (op.window, op.groups, node.dtype) == (ops.Window(), 1, FLOAT32)
    return isinstance(op, ops.Conv) and is_dense and op.weights.size >= FEWEST_VALUES


def _shared(op: object) -> SharedConv:
    assert isinstance(op, ops.Conv)
    return op if isinstance(op, SharedConv) else SharedConv(*(getattr(op, field.name) for field in fields(op)))


def _with_same_weights(layers: list[Node]) -> list[Node]:
    """Those whose weights, to judge by their first row, also meet another number of rows."""
    groups: dict[bytes, list[Node]] = defaultdict(list)
    for node in layers:
        assert isinstance(node.op, ops.Conv)
        groups[node.op.weights[0].tobytes()].append(node)
    return [node for group in groups.values() if len({x.shape for x in group}) > 1 for node in group]


def _offset_between(table: Node, stored: Array) -> int | None:
    """What turns the stored weights into the table's values, if they are the same but for a zero point."""
    values = table.data
    assert values is not None
    if values.dtype not in (INT8, UINT8) or stored.dtype != INT8:
        return 0 if values.dtype == stored.dtype and np.array_equal(values, stored) else None
    differences = values.view(UINT8) - stored.view(UINT8)
    return int(differences.flat[0]) if (differences == differences.flat[0]).all() else None


def _from_nibbles(lookup: Node) -> Node | None:
    table, indices = lookup.inputs
    values, (low, high) = table.data, integer_limits(4)
    assert values is not None
    if table.dtype != INT8 or table.size < max(FEWEST_VALUES, capacity(lookup.size)) or table.shape[1] % 2:
        return None
    if values.min() < low or values.max() > high:
        return None
    first, second = np.split(values.view(UINT8), 2, axis=1)
    packed, signed = builder.gather(constant((first & 15 | second << 4).view(INT8)), indices), EVERY_BYTE.view(INT8)
    return builder.concat([apply(ops.Lookup(half >> 4), packed) for half in (signed << 4, signed)], -1)
