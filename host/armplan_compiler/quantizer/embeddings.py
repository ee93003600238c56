"""Finds the embedding tables, and the layers that have the same weights as a table or as each other."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from ..ir import ops
from ..ir.graph import Array, Graph, Node
from ..passes.narrow_tables import is_worth_narrowing

SHORTEST_ROW = 16
"""Shorter rows are such things as anchor boxes, which need their precision, and a scale for each would save little."""

LARGEST_VALUE = 2.0**60
"""A table with larger values is a mask."""


def embedding_lookups(graph: Graph) -> set[Node]:
    """A table that feeds only attention, such as rotary angles or a position bias, is no embedding."""
    first_products: dict[Node, set[type]] = {}
    for node in reversed(graph.nodes):
        first_products[node] = set().union(
            *(
                {type(x.op)} if isinstance(x.op, ops.Conv | ops.MatMul) else first_products[x]
                for x in graph.consumers[node]
            )
        )
    tables = {
        node.inputs[0] for node in graph.nodes if is_worth_narrowing(node) and first_products[node] != {ops.MatMul}
    }
    # A table that anything else reads would be stored twice.
    return {
        lookup
        for table in tables
        if all(map(is_worth_narrowing, graph.consumers[table])) and _holds_embeddings(table)
        for lookup in graph.consumers[table]
    }


def weights_of(layer: Node) -> Array:
    """A lookup's table, or a layer's weights with a row for each output channel."""
    weights = layer.op.weights if isinstance(layer.op, ops.Conv) else layer.inputs[0].data
    assert weights is not None
    return weights.reshape(len(weights), -1)


def tied_groups(layers: Collection[Node]) -> list[set[Node]]:
    """Divides lookups and dense layers into the sets that have equal weights."""
    by_first_row: dict[bytes, list[set[Node]]] = defaultdict(list)
    for layer in layers:
        weights = weights_of(layer)
        groups = by_first_row[weights[0].tobytes()]
        if group := next((one for one in groups if np.array_equal(weights_of(next(iter(one))), weights)), None):
            group.add(layer)
        else:
            groups.append({layer})
    return [group for groups in by_first_row.values() for group in groups]


def _holds_embeddings(table: Node) -> bool:
    assert table.data is not None
    return table.shape[1] >= SHORTEST_ROW and bool(max(table.data.max(), -table.data.min()) <= LARGEST_VALUE)
