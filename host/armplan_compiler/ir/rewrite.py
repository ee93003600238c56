"""Rebuilds a graph through a rule: the one mechanism under every pass."""

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .graph import Graph, Node, Op, apply, named

Uses: TypeAlias = Callable[[Node], int]
Rule: TypeAlias = Callable[[Node, Uses], Node | None]
Pass: TypeAlias = Callable[[Graph], Graph]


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
        with named(original.name), np.errstate(all="ignore"):  # weights may hold infinities
            node = original if inputs == original.inputs else apply(original.op, *inputs)
            result = rule(node, uses.of) or node
        assert (result.shape, result.dtype) == (node.shape, node.dtype), f"{node} became {result}"
        uses.add(result, original_uses[original])
        for source in inputs:
            uses.add(source, -1)
        rewritten[original] = result
    return graph.with_nodes(rewritten)


def as_pass(rule: Rule) -> Pass:
    """Decorates a rule that keeps no state from one node to the next."""
    return lambda graph: rewrite(graph, rule)


def in_turn(graph: Graph, *passes: Pass) -> Graph:
    for run in passes:
        graph = run(graph)
    return graph


def until_stable(graph: Graph, *passes: Pass) -> Graph:
    """Repeats passes that open the way for each other. None of them may undo another's work."""
    while (result := in_turn(graph, *passes)).outputs != graph.outputs:
        graph = result
    return graph


def rebuilt(node: Node, op: Op, *inputs: Node) -> Node:
    """A successor to the node, under its name: a convolution stays findable whatever is folded into it."""
    with named(node.name):
        return apply(op, *inputs)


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
