"""A graph as kernel calls over buffers, before they are grouped into stages or given addresses."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ..ir.graph import Node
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
class Program:
    steps: list[Step]
    inputs: Mapping[str, Buffer]
    outputs: Mapping[str, Buffer]
    state: Mapping[str, Buffer]
    lengths: Buffer | None
    """An int32 for each of the graph's lengths, in their order."""

    unfused: frozenset[Step]
    """Steps that overwrite state, and so must not start until the steps before them have finished."""

    @cached_property
    def gpu_buffers(self) -> set[Buffer]:
        return {step.output.root for step in self.steps if step.kernel.writes_gpu}
