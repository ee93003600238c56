"""Rebuilds a graph by applying a rewrite rule to each node. Every pass is built on this."""

from collections import Counter
from collections.abc import Callable, Container, Mapping
from typing import TypeAlias

import numpy as np

from ..errors import LengthError
from .graph import Graph, Node, Op, apply, named

Uses: TypeAlias = Callable[[Node], int]
Rule: TypeAlias = Callable[[Node, Uses], Node | None]
Pass: TypeAlias = Callable[[Graph], Graph]


def rewrite(graph: Graph, rule: Rule, skip: Container[Node] = ()) -> Graph:
    """Calls the rule on each node in topological order, with the node's inputs already rewritten.

    The rule returns an equivalent node, or None. New nodes take the name of the one they replace. `uses(node)` is
    the number of consumers and outputs that read a node, so that the rule can avoid computing a shared value twice.
    The rule is not called on the nodes in `skip`.
    """
    original_uses = Counter([*(source for node in graph.nodes for source in node.inputs), *graph.results])
    uses = _UseCounts()
    rewritten: dict[Node, Node] = {}
    with np.errstate(all="ignore"):  # Weights may hold infinities.
        for original in graph.nodes:
            inputs = tuple(map(rewritten.__getitem__, original.inputs))
            with named(original.name):
                node = original if inputs == original.inputs else apply(original.op, *inputs)
                result = node if original in skip else _tried(rule, node, uses.of) or node
            assert result is node or (result.shape, result.dtype) == (node.shape, node.dtype), f"{node} became {result}"
            uses.replace_reader(inputs, result, original_uses[original])
            rewritten[original] = result
    # Most passes change nothing, and the same graph keeps its cached order.
    return graph if all(rewritten[x] is x for x in graph.results) else graph.with_nodes(rewritten)


def _tried(rule: Rule, node: Node, uses: Uses) -> Node | None:
    """A rule that needs a fixed size does not apply where the size varies."""
    try:
        return rule(node, uses)
    except LengthError:
        return None


def as_pass(rule: Rule) -> Pass:
    """Decorates a rule that keeps no state from one node to the next."""
    return lambda graph: rewrite(graph, rule)


def run_passes(graph: Graph, *passes: Pass) -> Graph:
    for run in passes:
        graph = run(graph)
    return graph


def run_to_fixed_point(graph: Graph, *passes: Pass) -> Graph:
    """Repeats the passes until the graph stops changing. None of them may undo another's work."""
    while (result := run_passes(graph, *passes)).results != graph.results:
        graph = result
    return graph


def rebuilt(node: Node, op: Op, *inputs: Node) -> Node:
    """Applies the operator under the node's name, so that a layer keeps its name whatever is folded into it."""
    with named(node.name):
        return apply(op, *inputs)


def with_inputs_replaced(graph: Graph, replacements: Mapping[Node, Node]) -> Graph:
    """Rebuilds the results on other nodes in place of some inputs. The caller then sets the graph's `inputs`."""
    made = dict(replacements)
    for node in graph.nodes:
        if node not in made:
            made[node] = rebuilt(node, node.op, *(made[x] for x in node.inputs)) if node.inputs else node
    return graph.with_nodes(made)


class _UseCounts:
    """Reference counts. A node counts as a use of its inputs only while it is itself in use."""

    def __init__(self) -> None:
        self._counts: Counter[Node] = Counter()

    def of(self, node: Node) -> int:
        return self._counts[node]

    def replace_reader(self, inputs: tuple[Node, ...], result: Node, uses: int) -> None:
        """A node that read these inputs has become `result`, which takes over its uses."""
        if uses and result.inputs == inputs and not self._counts.get(result):
            self._counts[result] = uses
            return
        self._add(result, uses)
        for source in inputs:
            self._add(source, -1)

    def _add(self, root: Node, change: int) -> None:
        pending = [(root, change)]
        while pending:
            node, change = pending.pop()
            before = self._counts[node]
            self._counts[node] += change
            if bool(before) != bool(self._counts[node]):
                pending += [(source, -1 if before else 1) for source in node.inputs]
