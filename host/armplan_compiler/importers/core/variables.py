"""Turns the variables that a file declares into the graph's state.

A reader puts each variable in single-assignment form: one tensor stands for its value when a run starts, and each
write makes a new tensor. So the walker needs no notion of order, and builds only the writes that an output depends on.
"""

from collections.abc import Mapping

from ... import limits
from ...ir.graph import Graph, Node, State, placeholder
from ...ir.lengths import with_measured_lengths
from .source import Source
from .values import Blocked, Obstacle, Value
from .walker import Scope


class Variables:
    def __init__(self, source: Source, label: str) -> None:
        self._variables = source.variables
        scope = Scope(label, source.body, source.operators.table, {})
        self._initial = {name: _constant(name, scope.build(x.initial)) for name, x in self._variables.items()}
        self.starting_values = {x.value: self._starting_value(name) for name, x in self._variables.items()}
        """For the scope that builds the outputs."""

    def _starting_value(self, name: str) -> Node | Blocked:
        """A variable that no run writes is a constant, and so can be a layer's weights."""
        variable, initial = self._variables[name], self._initial[name]
        if isinstance(initial, Blocked) or variable.next == variable.value:
            return initial
        return placeholder(name, initial.shape, initial.dtype)

    def state_for(self, outputs: Mapping[str, Node], scope: Scope) -> tuple[dict[str, State], dict[str, Blocked]]:
        """The state that the outputs depend on, in this run or a later one, and the next values that are blocked."""
        state: dict[str, State] = {}
        blocked: dict[str, Blocked] = {}
        while unbuilt := [name for name in self._read_by(Graph({}, outputs, state=state)) if name not in state]:
            for name in unbuilt:
                value, initial = self.starting_values[self._variables[name].value], self._initial[name]
                assert isinstance(value, Node) and isinstance(initial, Node)
                following = _fitting(name, value, scope.build(self._variables[name].next))
                if isinstance(following, Blocked):
                    blocked[self._variables[name].next] = following
                state[name] = State(value, value if isinstance(following, Blocked) else following, initial.data)
        return {name: state[name] for name in self._variables if name in state}, blocked

    def _read_by(self, graph: Graph) -> list[str]:
        if not self._variables:
            return []
        nodes = {node for node in with_measured_lengths(graph).nodes if node.data is None}
        limits.spend(folding_steps=200 * len(nodes))
        return [name for name, variable in self._variables.items() if self.starting_values[variable.value] in nodes]


def state_notice(state: Mapping[str, State]) -> str:
    first, *others = state
    return (
        f"The model keeps state from one run to the next ({first!r}{f' and {len(others)} more' * bool(others)}). "
        "Give it a stream's steps in order, as `sdk run --sequence` does, and reset it between streams."
    )


def _constant(name: str, value: Value) -> Node | Blocked:
    if isinstance(value, Blocked) or (isinstance(value, Node) and value.data is not None):
        return value
    return Blocked(Obstacle("variable", name, "its initial value is not a constant"))


def _fitting(name: str, value: Node, following: Value) -> Node | Blocked:
    if isinstance(following, Blocked):
        return following
    if not isinstance(following, Node):
        return Blocked(Obstacle("variable", name, "its next value is on a branch that is not taken"))
    if (following.shape, following.dtype) == (value.shape, value.dtype):
        return following
    types = [f"{x.dtype}{list(x.shape)}" for x in (value, following)]
    advice = "Give the inputs the shapes that the model was exported with"
    return Blocked(Obstacle("variable", name, f"it starts as {types[0]}, but a run leaves {types[1]} in it. {advice}"))
