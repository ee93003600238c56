"""A file's operations, and the bodies that they form, in terms that all formats share. Tensors are known by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from google.protobuf.message import DecodeError

from ...ir.graph import Node
from .checks import DamagedError, require_text
from .checks import NameNotText as NameNotText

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
    """Tensors that matter only in that the operation is dead if one of them is."""

    def __post_init__(self) -> None:
        require_text([self.kind, self.name, *self.inputs, *self.outputs])


@dataclass(frozen=True, eq=False)
class Body:
    """The main graph, a branch or a function. Each tensor has one producer; the order does not matter."""

    operations: Sequence[Operation[Any]]
    constants: Mapping[str, Callable[[], Node]] = field(default_factory=dict)
    """Decoded only when needed."""

    outputs: Sequence[str] = ()
    """If the main graph declares none, they are inferred."""

    decoded: dict[str, Node] = field(default_factory=dict)
    """Every iteration of a loop shares them."""

    @cached_property
    def producers(self) -> dict[str, Operation[Any]]:
        return {name: operation for operation in self.operations for name in operation.outputs if name}

    @cached_property
    def made_twice(self) -> set[str]:
        counts = Counter(name for operation in self.operations for name in operation.outputs)
        return {name for name, count in counts.items() if count > 1}
