"""A file's operations, and the bodies that they form, in terms that all formats share. Tensors are known by name."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from google.protobuf.message import DecodeError

from ...ir.graph import Node

Detail = TypeVar("Detail")

MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    struct.error,
    DecodeError,
)
"""What parsers and NumPy raise on a file that breaks its own format's rules."""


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


class NameNotText(ValueError):
    """Its one argument is the name."""


def require_text(names: Sequence[object]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if foreign := [name for name in names if not isinstance(name, str)]:
        raise NameNotText(foreign[0])
