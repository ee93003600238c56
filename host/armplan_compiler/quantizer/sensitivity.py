"""Measures what a change to some tensors of the float graph does to its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..ir import reference
from ..ir.graph import Array, Graph, Node
from ..ir.output_error import RelativeError
from ..ir.selections import selections_and_dependents
from ..ir.sizes import Length
from .samples import Sample

Values: TypeAlias = Mapping[Node, Array]
Change: TypeAlias = Mapping[Node, Callable[[Array, Values], Array]]
"""For each tensor, a function from its value, and the values of the tensors before it, to its changed value."""


def rerun(graph: Graph, exact: Values, change: Change) -> Values:
    """Returns every tensor's value after the change. Only what depends on the change is computed again."""
    values, lengths, resized = dict(exact), source_lengths(graph, exact), set[Length]()
    for node in graph.nodes:
        if any(values[x] is not exact[x] for x in node.inputs) or (resized and resized & node.lengths):
            values[node] = reference.evaluate(node, [values[x] for x in node.inputs], lengths)
        if node in change:
            with np.errstate(all="ignore"):
                values[node] = np.asarray(change[node](values[node], values), node.dtype)
        for length in (length for length, count in graph.measured.items() if count is node):
            lengths[length] = int(values[node])
            resized |= {length} if values[node] != exact[node] else set()
    return values


def source_lengths(graph: Graph, values: Values) -> dict[Length, int]:
    return reference.lengths_of({node: values[node] for node in graph.sources.values()})


def judged_tensors(graph: Graph) -> list[Node]:
    """Returns the outputs and the next state. Those after a TopK, ArgMax or suppression give way to their sources.

    Such an output jumps where a near tie flips, so its error on a few samples would be a poor guide.
    """
    after = selections_and_dependents(graph)
    sources = (x for node in after for x in node.inputs if x.data is None)
    results = [*graph.outputs.values(), *(state.next for state in graph.state.values())]
    return [node for node in dict.fromkeys([*results, *sources]) if node not in after]


@dataclass(frozen=True)
class Sensitivity:
    graph: Graph
    groups: Values
    """For each of the `judged_tensors`, its groups of like values."""

    def after(self, replacements: Mapping[Node, Node]) -> Sensitivity:
        """Returns the same measure for a rewritten graph."""
        groups = {replacements[node]: groups for node, groups in self.groups.items()}
        return Sensitivity(self.graph.with_nodes(replacements), groups)

    def errors(self, changes: Sequence[Change], samples: Iterable[Sample], weights: Sequence[float] = ()) -> Array:
        """Returns each change's error: the root of the sum of squares of the errors of all the outputs' groups."""
        errors = [{node: RelativeError(groups) for node, groups in self.groups.items()} for _ in changes]
        for index, sample in enumerate(samples if changes else ()):
            exact = dict(reference.trace(self.graph, sample))
            for change, by_tensor in zip(changes, errors, strict=True):
                values = rerun(self.graph, exact, change)
                for node, error in by_tensor.items():
                    error.add(exact[node], values[node], weight=weights[index] if weights else 1)
        return np.array([np.linalg.norm([x for one in each.values() for x in one.by_group]) for each in errors])
