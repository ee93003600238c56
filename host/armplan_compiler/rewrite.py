"""Rebuilds a graph through a rule: the one mechanism under every pass."""

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from .graph import Graph, Node, apply, named

Uses: TypeAlias = Callable[[Node], int]
Rule: TypeAlias = Callable[[Node, Uses], Node | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Offers each node, producers first and with its inputs already rewritten, to the rule.

    The rule returns an equal node, or None. Nodes that it makes take the offered node's name. `uses(node)` is
    how many consumers and outputs read a node, so that the rule need not compute a shared value twice.
    """
    original_uses = Counter([*(source for node in graph.nodes for source in node.inputs), *graph.outputs.values()])
    uses = _UseCounts()
    rewritten: dict[Node, Node] = {}
    for original in graph.nodes:
        inputs = tuple(rewritten[source] for source in original.inputs)
        with named(original.name):
            node = original if inputs == original.inputs else apply(original.op, *inputs)
            result = rule(node, uses.of) or node
        assert (result.shape, result.dtype) == (node.shape, node.dtype), f"{node} became {result}"
        uses.add(result, original_uses[original])
        for source in inputs:
            uses.add(source, -1)
        rewritten[original] = result
    return graph.with_nodes(rewritten)


class _UseCounts:
    """Reference counts: a node holds its inputs for as long as anything holds it."""

    def __init__(self) -> None:
        self._counts: Counter[Node] = Counter()

    def of(self, node: Node) -> int:
        return self._counts[node]

    def add(self, root: Node, change: int) -> None:
        pending = [(root, change)]
        while pending:
            node, change = pending.pop()
            before = self._counts[node]
            self._counts[node] += change
            if bool(before) != bool(self._counts[node]):
                pending += [(source, -1 if before else 1) for source in node.inputs]
