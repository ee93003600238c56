"""Instructions over virtual registers, in basic blocks and counted loops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias


class Kind(Enum):
    """A scheduling class: instructions that have the same timing."""

    SCALAR = auto()
    SCALAR_LOAD = auto()
    PREFETCH = auto()
    LOAD_64 = auto()
    LOAD_128 = auto()
    LOAD_SPLAT = auto()
    INSERT = auto()
    STORE_64 = auto()
    STORE_128 = auto()
    SIMPLE = auto()
    SHIFT = auto()
    NARROW = auto()
    MULTIPLY = auto()
    MULTIPLY_32 = auto()
    ADD_PAIRS = auto()
    DOT = auto()
    FLOAT_MULTIPLY = auto()
    FLOAT = auto()
    CONVERT = auto()


@dataclass(eq=False, slots=True)
class Register:
    vector: bool
    slots: int = 1
    """ARMv7 counts in 64-bit registers, of which a 128-bit value takes an aligned two."""

    limit: int | None = None
    """The register's number must be below this, because a multiply by lane can encode only the low registers."""

    number: int = -1
    """The physical register, or -1 before register allocation."""


@dataclass(eq=False, slots=True)
class Instruction:
    kind: Kind
    template: str
    """The assembly text, which str.format fills with the operands."""

    operands: tuple[Register, ...]
    writes: tuple[Register, ...]
    reads: tuple[Register, ...]


@dataclass
class Loop:
    """A counted loop. The last instruction of its body decrements the counter, and the loop ends at zero."""

    body: Block = field(default_factory=list)


Block: TypeAlias = list[Instruction | Loop]


def instructions(block: Block) -> Iterator[Instruction]:
    for item in block:
        if isinstance(item, Loop):
            yield from instructions(item.body)
        else:
            yield item
