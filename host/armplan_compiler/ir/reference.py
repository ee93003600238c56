"""Runs a graph in NumPy: the judge of every pass and kernel."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from .graph import Array, Graph, Node


def trace(graph: Graph, inputs: Mapping[str, Array]) -> Iterator[tuple[Node, Array]]:
    """Every node's value, producers first. Each is dropped after its last use."""
    live = {node: np.asarray(inputs[name], node.dtype) for name, node in graph.inputs.items()}
    uses = Counter(source for node in graph.nodes for source in node.inputs)
    for node in graph.nodes:
        if node not in live:
            with np.errstate(all="ignore"):
                live[node] = np.asarray(node.op.evaluate(*(live[source] for source in node.inputs)), node.dtype)
        assert live[node].shape == node.shape, f"{node} got shape {live[node].shape}"
        yield node, live[node]
        for source in node.inputs:
            uses[source] -= 1
            if not uses[source]:
                del live[source]


def run(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    wanted = set(graph.outputs.values())
    values = {node: value for node, value in trace(graph, inputs) if node in wanted}
    return {name: values[node] for name, node in graph.outputs.items()}
