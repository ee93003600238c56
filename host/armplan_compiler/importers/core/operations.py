"""A format-independent description of a file's operations and subgraphs. Tensors are identified by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from google.protobuf.message import DecodeError

from ...ir.graph import Node
from .checks import DamagedError, require_text

Detail = TypeVar("Detail")

MALFORMED = (DamagedError, DecodeError)
"""What a reader raises on a file that breaks the rules of its own format."""


@dataclass(frozen=True, eq=False)
class Operation(Generic[Detail]):
    kind: str
    """The operator's name in its format's specification."""

    name: str
    inputs: Sequence[str]
    """An empty name is an optional input or output that is left out."""

    outputs: Sequence[str]
    detail: Detail
    """The format's own record, from which attributes are read."""

    controls: Sequence[str] = ()
    """Control dependencies: if one of these tensors is dead, so is the operation."""

    subgraphs: Callable[[], Sequence[Body]] = tuple
    """The branches or the loop body, where the format stores them inside the operation."""

    def __post_init__(self) -> None:
        require_text([self.kind, self.name, *self.inputs, *self.outputs])


@dataclass(frozen=True, eq=False)
class Body:
    """The main graph, a branch or a function. Each tensor has one producer; the order does not matter."""

    operations: Sequence[Operation[Any]]
    constants: Mapping[str, Callable[[], Node]] = field(default_factory=dict)
    """A function for each constant, so that only those that are needed are decoded."""

    outputs: Sequence[str] = ()
    """If the main graph declares no outputs, they are inferred."""

    decoded: dict[str, Node] = field(default_factory=dict)
    """The constants decoded so far, which every iteration of a loop shares."""

    @cached_property
    def producers(self) -> dict[str, Operation[Any]]:
        return {name: operation for operation in self.operations for name in operation.outputs if name}

    @cached_property
    def duplicate_outputs(self) -> set[str]:
        counts = Counter(name for operation in self.operations for name in operation.outputs)
        return {name for name, count in counts.items() if count > 1}
