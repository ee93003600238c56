"""Instructions over virtual registers, in straight lines and counted loops."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias


class Kind(Enum):
    """Instructions that a pipeline treats alike."""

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


@dataclass(eq=False, slots=True)
class Register:
    vector: bool
    slots: int = 1
    """ARMv7 counts in 64-bit registers, of which a 128-bit value takes an aligned two."""

    limit: int | None = None
    """Multiplying by a lane can encode only the registers below this one."""

    number: int = -1


@dataclass(eq=False, slots=True)
class Instruction:
    kind: Kind
    template: str
    """For str.format, over the operands."""

    operands: tuple[Register, ...]
    writes: tuple[Register, ...]
    reads: tuple[Register, ...]


@dataclass
class Loop:
    """Its last instruction counts down, and it repeats until that gives zero."""

    body: Block = field(default_factory=list)


Block: TypeAlias = list[Instruction | Loop]


def instructions(block: Block) -> Iterator[Instruction]:
    for item in block:
        if isinstance(item, Loop):
            yield from instructions(item.body)
        else:
            yield item
