"""What the scheduler needs from a back end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from armplan_boards.cores import Core

from ..ir.graph import Graph, Node
from .kernel import Kernel


@dataclass(frozen=True)
class KernelSelection:
    graph: Graph
    """The graph after the back end's own rewrites, such as half precision or fusion."""

    order: Sequence[Node]
    kernel_for: Callable[[Node], Kernel]
    """Selects a node's kernel. The scheduler also calls it for the copies that it adds."""


@dataclass(frozen=True)
class Accelerator:
    """The runtime's driver for a processor with memory of its own."""

    symbol: str
    header: str


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def core(self) -> Core: ...

    @property
    def accelerator(self) -> Accelerator | None: ...

    def select_kernels(self, graph: Graph) -> KernelSelection: ...
