"""Which lengths a run may have, and what they are in the run after. A bundle has no graph, so it stores these rules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ..errors import UsageError
from .graph import Array, Graph, Shape
from .sizes import Length, LengthValues, length_of, substitute, varies


@dataclass(frozen=True)
class LengthRules:
    """They cover the lengths that are known before a run starts, as the runtime's lengths.c does."""

    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """Of the inputs with bounded axes."""

    given: Mapping[Length, tuple[str, int]] = field(default_factory=dict)
    """For each length that the caller sets, the input and the axis that set it."""

    carried: Mapping[Length, int] = field(default_factory=dict)
    """For each length of the state, its value in the next run."""

    @staticmethod
    def of(graph: Graph) -> LengthRules:
        shapes = {name: node.shape for name, node in graph.inputs.items() if varies(*node.shape)}
        return LengthRules(shapes, graph.input_lengths, graph.next_lengths)

    @property
    def first_state(self) -> dict[Length, int]:
        return {length: length.low for length in self.carried}

    def state_after(self, values: LengthValues) -> dict[Length, int]:
        return {length: substitute(size, values) for length, size in self.carried.items()}

    def shapes_at(self, values: LengthValues) -> dict[str, Shape]:
        return {name: tuple(substitute(size, values) for size in shape) for name, shape in self.shapes.items()}

    def follow(self, steps: Iterable[Mapping[str, Array]], name_steps: bool = True) -> list[dict[Length, int]]:
        """The lengths of each run, from the first state on. Raises UsageError if the plan would refuse one."""
        runs, state = [], self.first_state
        for index, inputs in enumerate(steps):
            runs.append(state | self._given_by(inputs))
            if fault := next(self._faults(runs[-1], inputs), None):
                raise UsageError(f"step {index}: {fault}" if name_steps else fault)
            state = self.state_after(runs[-1])
        return runs

    def longest(self, inputs: Mapping[str, Array] | None = None) -> dict[Length, int]:
        """The run with the longest state that leaves it room, and then with the longest inputs, unless given those."""
        values = self.first_state | (self._shortest_inputs if inputs is None else self._given_by(inputs))
        for length in [*self.carried, *(self.given if inputs is None else ())]:
            fewest = None
            for candidate in range(length.high, length.low - 1, -1):
                count = sum(1 for _ in self._faults(values | {length: candidate}, inputs))
                if fewest is None or count < fewest[0]:
                    fewest = count, candidate
                if not count:
                    break
            assert fewest
            values[length] = fewest[1]
        if fault := next(self._faults(values, inputs), None):
            raise UsageError(fault)
        return values

    def next_run(self, state: LengthValues, share: float, runs_after: int) -> dict[Length, int] | None:
        """A run whose inputs reach that share of their ranges, or less if the state needs the room for later runs."""
        values = {**state, **self._shortest_inputs}
        if not self._leaves_room(values, 0):
            return None
        for length in self.given:
            candidates = range(length.high - int((1 - share) * (length.high - length.low)), length.low, -1)
            fitting = (size for size in candidates if self._leaves_room(values | {length: size}, runs_after))
            values[length] = next(fitting, length.low)
        return values

    @cached_property
    def _shortest_inputs(self) -> dict[Length, int]:
        return {length: length.low for length in self.given}

    @cached_property
    def _tied_axes(self) -> list[tuple[str, int, int]]:
        """The input, axis and size of each axis that does not set a length."""
        axes = ((name, axis, size) for name, shape in self.shapes.items() for axis, size in enumerate(shape))
        return [(name, axis, size) for name, axis, size in axes if self._place_of(size) != (name, axis)]

    def _place_of(self, size: int) -> tuple[str, int] | None:
        return self.given.get(length) if (length := length_of(size)) else None

    def _given_by(self, inputs: Mapping[str, Array]) -> dict[Length, int]:
        return {length: inputs[name].shape[axis] for length, (name, axis) in self.given.items()}

    def _leaves_room(self, values: LengthValues, runs_after: int) -> bool:
        for _ in range(1 + runs_after):
            if any(self._faults(values, None)):
                return False
            values = self.state_after(values) | self._shortest_inputs
        return True

    def _faults(self, values: LengthValues, inputs: Mapping[str, Array] | None) -> Iterator[str]:
        for length, (name, axis) in self.given.items():
            if not length.low <= values[length] <= length.high:
                yield (
                    f"axis {axis} of the input {name!r} has the length {values[length]}, but the plan takes "
                    f"{_range(length)}. Give a length in that range, or compile the model with a wider --dim."
                )
        for length, after in self.state_after(values).items():
            if not length.low <= after <= length.high:
                yield (
                    f"the state is full: this run would take its length to {after}, but the plan has "
                    f"{_range(length)}. Give fewer or shorter steps, or compile the model with a wider --dim."
                )
        for name, axis, size in self._tied_axes:
            wanted = substitute(size, values)
            if wanted < 0 or (inputs is not None and inputs[name].shape[axis] != wanted):
                found = "" if inputs is None else f", not {inputs[name].shape[axis]}"
                yield (
                    f"axis {axis} of the input {name!r} is {size}, so with {spell_lengths(by_name(values))} it must "
                    f"have the length {wanted}{found}."
                )


def by_name(values: LengthValues) -> dict[str, int]:
    return {length.name: value for length, value in values.items()}


def spell_lengths(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _range(length: Length) -> str:
    return f"{length.name}={length.low}..{length.high}"
