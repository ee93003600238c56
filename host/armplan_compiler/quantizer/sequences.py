"""Gives each sample the state that a graph has there, where the samples are the steps of sequences."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ..errors import UsageError
from ..ir import reference
from ..ir.graph import Graph
from ..ir.length_rules import LengthRules
from .io_types import encode
from .samples import Sample, Samples

MEMORY = 256 * 2**20
"""States are kept until they take this much. Later ones are computed again for each pass over the samples."""


class SamplesWithState:
    def __init__(self, graph: Graph, samples: Samples) -> None:
        self._graph, self._samples, self.starts = graph, samples, samples.starts
        self._states: dict[int, Sample] = dict.fromkeys(samples.starts, reference.initial_state(graph))
        self._room = MEMORY

    def __len__(self) -> int:
        return len(self._samples)

    def read(self, indices: Sequence[int]) -> Iterator[Sample]:
        wanted, visited = set(indices), self._with_steps_before(indices)
        state: Sample = {}
        for index, inputs in zip(visited, self._samples.read(visited), strict=True):
            sources = {**self._states.get(index, state), **encode(inputs, self._graph)}
            if index in wanted:
                yield sources
            if index + 1 not in self._states and index != visited[-1]:
                state = reference.step(self._graph, sources)[1]
                self._keep(index + 1, state, sources)

    def _with_steps_before(self, indices: Sequence[int]) -> list[int]:
        """Adds those that lead to each index from a state that is known."""
        visited: set[int] = set()
        for index in indices:
            while index not in visited:
                visited.add(index)
                index -= index not in self._states
        return sorted(visited)

    def _keep(self, index: int, state: Sample, before: Sample) -> None:
        self._room -= sum(array.nbytes for name, array in state.items() if array is not before[name])
        if self._room >= 0:
            self._states[index] = state


def with_carried_state(graph: Graph, samples: Samples) -> Samples:
    """Raises UsageError if the model would refuse a sample's lengths."""
    rules = LengthRules.of(graph)
    for number, steps in enumerate(sequences_of(samples) if graph.named_lengths else ()):
        try:
            rules.follow(samples.read(steps))
        except UsageError as error:
            raise UsageError(f"sequence {number} of the calibration data does not fit the model, at {error}") from None
    return SamplesWithState(graph, samples) if graph.state else samples


def sequences_of(samples: Samples) -> list[range]:
    return [range(start, end) for start, end in pairwise([*samples.starts, len(samples)])]
