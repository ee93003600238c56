"""A graph as kernel calls over buffers, before they are grouped into stages or given addresses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ..ir.graph import Node
from ..ir.sizes import Length
from .buffers import Buffer
from .kernel import ImageAccess, Kernel


@dataclass(frozen=True, eq=False)
class Step:
    """One kernel call."""

    node: Node
    kernel: Kernel
    access: ImageAccess | None
    inputs: tuple[Buffer, ...]
    output: Buffer


@dataclass(frozen=True)
class Reach:
    """Output rows [begin, end) read input rows [begin * stride - pad, (end - 1) * stride - pad + span)."""

    stride: int = 1
    pad: int = 0
    span: int = 1

    @staticmethod
    def of(step: Step) -> Reach:
        window = step.access and step.access.window
        return Reach(window.strides[0], window.pads[0][0], window.span(0)) if window else Reach()

    def input_rows(self, output_rows: int) -> int:
        return (output_rows - 1) * self.stride + self.span


@dataclass(frozen=True)
class Repeat:
    """A range of steps that runs `count` times."""

    first: Step
    last: Step
    counter: Length
    count: int


@dataclass(frozen=True)
class Program:
    steps: list[Step]
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
    state: Mapping[str, Buffer]
    lengths: Buffer | None
    """An int32 for each of the graph's lengths, in their order."""

    unfused: frozenset[Step]
    """Steps that must not start until those before them have finished, as they overwrite state or border on a loop."""

    loops: Sequence[Repeat]
    """Inner loops come before those around them."""

    @cached_property
    def gpu_buffers(self) -> set[Buffer]:
        return {step.output.root for step in self.steps if step.kernel.writes_gpu}
