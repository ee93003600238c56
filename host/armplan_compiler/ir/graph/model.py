"""A whole model: its inputs and outputs, its state, and the lengths that its data decides."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from armplan_runtime.meaning import Meaning

from ..frames import Frame
from ..metadata import Metadata
from ..preprocessing import Preprocessing
from ..sizes import Length, length_of
from .node import Array, Node, topological_order


@dataclass(frozen=True)
class Quantization:
    """real value = scale * (stored value - zero_point)"""

    scale: float
    zero_point: int


@dataclass(frozen=True, eq=False)
class State:
    """A value that is read at the start of a run, and the value that the next run will read in its place."""

    value: Node
    """An Input. Each of its sizes is fixed, or is one Length, which the next value's size then sets."""

    next: Node
    initial: Array | None = None
    """None stands for zeros, at the least length of each bounded axis."""


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    quantization: Mapping[str, Quantization] = field(default_factory=dict)
    """What the integers of quantized inputs and outputs mean, by name."""

    preprocessing: Preprocessing | None = None
    """How a picture becomes its input, where the model records that."""

    state: Mapping[str, State] = field(default_factory=dict)
    """It is in neither `inputs` nor `outputs`."""

    measured: Mapping[Length, Node] = field(default_factory=dict)
    """The lengths that the data decides, each with the int32 scalar that gives it, in the order they were made."""

    axis_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What the file calls each axis of its inputs and outputs, where it names any. Only reports read this."""

    file_bytes: int = 0
    """The size of the files that it was imported from. Only reports read this."""

    metadata: Metadata = field(default_factory=Metadata)

    frames: Mapping[str, Frame] = field(default_factory=dict)
    """The inputs that are a camera's frames. This field and the next two are set by `adapters/`, and never stored."""

    labels: tuple[str, ...] = ()
    """Each class's name, which is empty if it has none."""

    meaning: Meaning | None = None

    @property
    def image_options(self) -> Preprocessing | None:
        """The user's, or else those that the file asks for."""
        return self.preprocessing or self.metadata.preprocessing

    @property
    def sources(self) -> dict[str, Node]:
        """All that a run reads: the inputs and the state."""
        return {**self.inputs, **{name: state.value for name, state in self.state.items()}}

    @property
    def results(self) -> list[Node]:
        """All that a run must compute. The measured lengths come first, so that each is known before it is used."""
        return [*self.measured.values(), *self.outputs.values(), *(state.next for state in self.state.values())]

    @cached_property
    def nodes(self) -> list[Node]:
        """The sources and all that the results need, producers first."""
        return topological_order([*self.sources.values(), *self.results])

    @property
    def next_lengths(self) -> dict[Length, int]:
        """For each length of the state, its value in the next run."""
        axes = (pair for state in self.state.values() for pair in zip(state.value.shape, state.next.shape, strict=True))
        return {length: after for before, after in axes if (length := length_of(before))}

    @property
    def input_lengths(self) -> dict[Length, tuple[str, int]]:
        """For each length that the caller sets, the first input and axis that has it."""
        places: dict[Length, tuple[str, int]] = {}
        for name, node in self.inputs.items():
            for axis, length in enumerate(map(length_of, node.shape)):
                if length and length not in self.next_lengths:
                    places.setdefault(length, (name, axis))
        return places

    @property
    def named_lengths(self) -> list[Length]:
        """Those that are known before a run starts."""
        return [*self.input_lengths, *self.next_lengths]

    @cached_property
    def counters(self) -> list[Length]:
        return [counter for node in self.nodes for counter in node.op.counters]

    @property
    def lengths(self) -> list[Length]:
        return [*self.named_lengths, *self.measured, *self.counters]

    @cached_property
    def consumers(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                found[source].append(node)
        return found

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    def with_nodes(self, replacements: Mapping[Node, Node]) -> Graph:
        return replace(
            self,
            outputs={name: replacements[node] for name, node in self.outputs.items()},
            state={name: replace(state, next=replacements[state.next]) for name, state in self.state.items()},
            measured={length: replacements[node] for length, node in self.measured.items()},
        )
