"""A model as its file describes it, in terms that all formats share. Tensors are known by name."""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from google.protobuf.message import DecodeError

from ..graph import Array, DType, Node, Quantization, Shape

if TYPE_CHECKING:
    from .operators import Operators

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


@dataclass(frozen=True)
class ImportOptions:
    inputs: Mapping[str, Shape | None] = field(default_factory=dict)
    """Fixes the shape of an input, or makes an inner tensor an input."""

    outputs: Sequence[str] = ()
    constants: Mapping[str, str | Array] = field(default_factory=dict)
    """Pins tensors to values: arrays, or text such as `false`, `0.5` and `1,2,3`."""


@dataclass(frozen=True)
class ModelFile:
    path: Path
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class Declared:
    """What the file says about a tensor. None stands for what it leaves open."""

    dtype: DType | None = None
    shape: tuple[int | None, ...] | None = None
    quantization: Quantization | None = None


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
        _require_text([self.kind, self.name, *self.inputs, *self.outputs])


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


@dataclass(frozen=True, eq=False)
class Source:
    operators: Operators[Any]
    body: Body
    inputs: Sequence[str]
    declared: Mapping[str, Declared] = field(default_factory=dict)
    """For the inputs, and for as many other tensors as the file describes."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    """Names that users may type, or that `inputs` and `body.outputs` use, for tensors that have another."""

    never_outputs: frozenset[str] = frozenset()
    """Kinds of operation that are left out when outputs are inferred, such as assignments and savers."""

    notices: Sequence[str] = ()

    def __post_init__(self) -> None:
        _require_text([*self.inputs, *self.body.outputs, *self.body.constants])

    def tensor(self, name: str) -> str:
        return self.aliases.get(name, name)


def _require_text(names: Sequence[object]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if not all(isinstance(name, str) for name in names):
        raise ValueError("a name is not UTF-8")
