"""Measures what a change to some tensors of the float graph does to its outputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..ir import reference
from ..ir.graph import Array, Graph, Node
from ..ir.output_error import RelativeError, selections_and_dependents
from .samples import Sample

Values: TypeAlias = Mapping[Node, Array]
Change: TypeAlias = Mapping[Node, Callable[[Array, Values], Array]]
"""For each tensor, a function from its value, and the values of the tensors before it, to its changed value."""


def rerun(graph: Graph, exact: Values, change: Change) -> Values:
    """Returns every tensor's value after the change. Only what depends on the change is computed again."""
    values = dict(exact)
    for node in graph.nodes:
        with np.errstate(all="ignore"):
            if any(values[x] is not exact[x] for x in node.inputs):
                values[node] = np.asarray(node.op.evaluate(*(values[x] for x in node.inputs)), node.dtype)
            if node in change:
                values[node] = np.asarray(change[node](values[node], values), node.dtype)
    return values


def judged_tensors(graph: Graph) -> list[Node]:
    """Returns the outputs, except that those after a TopK, ArgMax or suppression give way to what they are made from.

    Such an output jumps where a near tie flips, so its error on a few samples would be a poor guide.
    """
    after = selections_and_dependents(graph)
    sources = (x for node in after for x in node.inputs if x.data is None)
    return [node for node in dict.fromkeys([*graph.outputs.values(), *sources]) if node not in after]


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
