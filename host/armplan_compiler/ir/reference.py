"""Runs a graph in NumPy. Every pass and kernel is tested against this."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ..errors import UsageError
from .graph import Array, Graph, Node, Op, Shape
from .sizes import Length, LengthValues, least, length_of, substitute


def trace(graph: Graph, inputs: Mapping[str, Array], outer: LengthValues | None = None) -> Iterator[tuple[Node, Array]]:
    """Every node's value, producers first. State that `inputs` does not give has its initial value.

    `outer` has the lengths that a loop gives its body.
    """
    given = inputs if graph.state.keys() <= inputs.keys() else initial_state(graph) | dict(inputs)
    live = {node: np.asarray(given[name], node.dtype) for name, node in graph.sources.items()}
    lengths = lengths_of(live) | dict(outer or {})
    uses = Counter(source for node in graph.nodes for source in node.inputs)
    for node in graph.nodes:
        if node not in live:
            live[node] = evaluate(node, [live[source] for source in node.inputs], lengths)
        assert live[node].shape == shape_at(node, lengths), f"{node} got shape {live[node].shape}"
        lengths |= {length: int(live[node]) for length, count in graph.measured.items() if count is node}
        yield node, live[node]
        for source in node.inputs:
            uses[source] -= 1
            if not uses[source]:
                del live[source]


def evaluate(node: Node, operands: Sequence[Array], lengths: LengthValues, op: Op | None = None) -> Array:
    """The node's value in a run that has these lengths. `op` stands in for its own operator."""
    op, shape = op or node.op, shape_at(node, lengths)
    op = op.with_sizes(partial(substitute, values=lengths)) if lengths else op
    with np.errstate(all="ignore"):
        return np.asarray(op.evaluate(*operands) if all(shape) else np.empty(shape), node.dtype)


def shape_at(node: Node, lengths: LengthValues) -> Shape:
    return tuple(substitute(size, lengths) for size in node.shape)


def run(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    return step(graph, inputs)[0]


def step(
    graph: Graph, inputs: Mapping[str, Array], outer: LengthValues | None = None
) -> tuple[dict[str, Array], dict[str, Array]]:
    """The outputs, and the state for the next run."""
    wanted = set(graph.results)
    values = {node: value for node, value in trace(graph, inputs, outer) if node in wanted}
    outputs = {name: values[node] for name, node in graph.outputs.items()}
    state = {name: values[state.next] for name, state in graph.state.items()}
    return outputs, state


def run_sequence(graph: Graph, steps: Iterable[Mapping[str, Array]]) -> Iterator[dict[str, Array]]:
    """The outputs of each run, with the state carried from one to the next."""
    state: dict[str, Array] = {}
    for inputs in steps:
        outputs, state = step(graph, state | dict(inputs))
        yield outputs


def initial_state(graph: Graph) -> dict[str, Array]:
    return {
        name: np.zeros([least(size) for size in state.value.shape], state.value.dtype)
        if state.initial is None
        else state.initial
        for name, state in graph.state.items()
    }


def lengths_of(sources: Mapping[Node, Array]) -> dict[Length, int]:
    axes = (pair for node, array in sources.items() for pair in zip(node.shape, array.shape, strict=True))
    lengths = {length: actual for size, actual in axes if (length := length_of(size))}
    for length, value in lengths.items():
        if not length.low <= value <= length.high:
            raise UsageError(f"{length.name!r} is {value}, outside {length.low}..{length.high}. Widen it with --dim.")
    return lengths
