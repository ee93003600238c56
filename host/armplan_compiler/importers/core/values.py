"""A tensor of the file is imported as one of three values: a node, dead, or blocked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import ClassVar, TypeAlias

from ...ir.graph import Node


@dataclass(frozen=True)
class Obstacle:
    kind: str
    node: str
    reason: str

    UNSUPPORTED: ClassVar[str] = "the operator is not supported"
    OPEN_AXES: ClassVar[str] = "the file leaves its shape open"

    @property
    def needs_constant(self) -> bool:
        return "depends on the input data" in self.reason


@dataclass(frozen=True, eq=False)
class Blocked:
    """A tensor that cannot be built, for a reason of its own or because of its inputs."""

    obstacle: Obstacle | None
    causes: Sequence[Blocked] = ()
    imported_inputs: Mapping[str, Node] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    operands: Sequence[Node] = ()
    """The operation's imported inputs, if the fault lies in the operation itself or in its subgraphs."""


class Dead(Enum):
    """The value on the side of a Switch that is not taken. As in TensorFlow, whatever reads it is dead too."""

    DEAD = 0


DEAD = Dead.DEAD
Value: TypeAlias = Node | Dead | Blocked
Results: TypeAlias = Node | Sequence[Node | Dead | Blocked | None]
"""A lowering's outputs in order. One that is None or missing is an error only if something reads it."""
