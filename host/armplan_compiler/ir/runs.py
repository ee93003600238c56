"""The reference's runs of a sequence, each of which can be seen as a stateless graph of fixed sizes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from . import reference
from .graph import Array, Graph, Input, Node
from .sizes import LengthValues, substitute


@dataclass(frozen=True)
class Run:
    graph: Graph
    sources: Mapping[str, Array]
    """The inputs, and the state that the run started with."""

    lengths: LengthValues
    """Those that the run measured are among them."""

    outputs: dict[str, Array]

    @cached_property
    def fixed_nodes(self) -> dict[Node, Node]:
        """Each of the graph's nodes, at this run's lengths."""
        return with_fixed_lengths(self.graph.nodes, self.lengths)

    @property
    def fixed_graph(self) -> Graph:
        """It takes `sources`, and gives only the outputs."""
        graph, nodes = self.graph, self.fixed_nodes
        inputs, outputs = ({name: nodes[x] for name, x in ports.items()} for ports in (graph.sources, graph.outputs))
        return replace(graph, inputs=inputs, outputs=outputs, state={}, measured={})


def run_steps(graph: Graph, steps: Iterable[Mapping[str, Array]]) -> Iterator[Run]:
    """From the first state on."""
    state, wanted = reference.initial_state(graph), set(graph.results)
    for inputs in steps:
        sources = state | dict(inputs)
        values = {node: value for node, value in reference.trace(graph, sources) if node in wanted}
        lengths = reference.lengths_of({node: sources[name] for name, node in graph.sources.items()})
        lengths |= {length: int(values[count]) for length, count in graph.measured.items()}
        yield Run(graph, sources, lengths, {name: values[node] for name, node in graph.outputs.items()})
        state = {name: values[one.next] for name, one in graph.state.items()}


def with_state(graph: Graph, steps: Iterable[Mapping[str, Array]]) -> Iterator[Mapping[str, Array]]:
    """Each step's inputs, with the state that it starts with."""
    return (run.sources for run in run_steps(graph, steps)) if graph.state else iter(steps)


def with_fixed_lengths(nodes: Iterable[Node], lengths: LengthValues) -> dict[Node, Node]:
    """A copy of each node, at these lengths. The nodes come producers first, and nothing is folded."""
    size_now = partial(substitute, values=lengths)
    made: dict[Node, Node] = {}
    for node in nodes:
        inputs, shape = tuple(made[source] for source in node.inputs), tuple(map(size_now, node.shape))
        if not lengths or (inputs == node.inputs and not node.lengths):
            made[node] = node
        else:
            op = Input(shape, node.dtype) if isinstance(node.op, Input) else node.op.with_sizes(size_now)
            made[node] = Node(op, inputs, shape, node.dtype, node.name)
    return made
