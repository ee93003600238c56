"""Finds the layers that stay in float because the user names them."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

from ..errors import UsageError
from ..ir.graph import Graph, Node
from ..passes.helpers.patterns import is_table_lookup
from .embeddings import embedding_lookups, tied_groups
from .placement import is_dense


def named_layers(graph: Graph, patterns: Sequence[str]) -> set[Node]:
    layers, found = [node for node in graph.nodes if node.inputs], set()
    for pattern in patterns:
        expression = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
        if not (matching := {node for node in layers if expression.fullmatch(node.name)}):
            nearest = get_close_matches(pattern, [node.name for node in layers], n=1, cutoff=0)
            raise UsageError(
                f"--keep-float {pattern!r} names no layer; the nearest is {nearest[0]!r}. "
                "Use the names that `sdk quantize` or `sdk profile` prints, with * for any text."
            )
        found |= matching
    return found


def with_tied_layers(graph: Graph, kept: Collection[Node]) -> frozenset[Node]:
    """Adds those that share a table with a kept layer. Quantizing them would only add a second copy of it."""
    groups = tied_groups(embedding_lookups(graph) | set(filter(is_dense, graph.nodes))) if kept else []
    return frozenset(kept).union(*(x for x in groups if not x.isdisjoint(kept) and any(map(is_table_lookup, x))))
