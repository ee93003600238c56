"""The operations that tiles are written in. aarch64.py and armv7.py spell them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, groupby
from typing import ClassVar

from .code import Block, Instruction, Kind, Loop, Register
from .ordering import reorder
from .pipelines import Pipeline
from .registers import Bank, allocate


@dataclass
class Pointer:
    """An address. Its register may run `lead` bytes ahead of it, wherever the last access left it."""

    register: Register
    lead: int = 0

    def advance(self, distance: int) -> None:
        self.lead -= distance


@dataclass
class Panel:
    """Reads packed constants from start to end, and prefetches ahead of itself."""

    neon: Neon
    pointer: Pointer
    bytes_read: int = 0

    PREFETCH_DISTANCE = 384

    def next(self, size: int = 16) -> Register:
        if self.bytes_read % self.neon.line_bytes < size:
            self.neon.prefetch(self.pointer, self.PREFETCH_DISTANCE)
        value = self.neon.load(self.pointer, 0, size)
        self.pointer.advance(size)
        self.bytes_read += size
        return value

    def starting_sums(self, pixels: int, columns: int) -> list[list[Register]]:
        """The next vectors, which are biases, once for each pixel."""
        neon, first = self.neon, [self.next() for _ in range(columns)]
        if neon.pipeline.in_order:
            return [first, *([neon.duplicate(bias) for bias in first] for _ in range(1, pixels))]
        # Out of order, loads go beside the arithmetic, where copies would compete with it.
        return [first, *([neon.load(self.pointer, 16 * n, 16) for n in range(-columns, 0)] for _ in range(1, pixels))]


class Neon(ABC):
    """One function under construction. Sizes are in bytes; `element` is the size of one lane."""

    pointer_bytes: ClassVar[int]
    line_bytes: ClassVar[int]
    repeat: ClassVar[str]

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.block: Block = []

    # Building instructions

    def define(self, kind: Kind, template: str, *sources: Register, result: Register | None = None) -> Register:
        """Operand 0 is a new value."""
        result = result or self.vector(16)
        self.block.append(Instruction(kind, template, (result, *sources), (result,), sources))
        return result

    def update(self, kind: Kind, template: str, target: Register, *sources: Register) -> Register:
        """Operand 0 is read and written."""
        self.block.append(Instruction(kind, template, (target, *sources), (target,), (target, *sources)))
        return target

    def use(self, kind: Kind, template: str, *sources: Register) -> None:
        self.block.append(Instruction(kind, template, sources, (), sources))

    def load_and_step(self, kind: Kind, template: str, result: Register, pointer: Pointer, size: int) -> Register:
        """A load from operand 1 that leaves it just past what it read."""
        base = pointer.register
        self.block.append(Instruction(kind, template, (result, base), (result, base), (base,)))
        pointer.lead += size
        return result

    # Addresses and loops

    def argument(self, index: int) -> Pointer:
        return Pointer(Register(vector=False, number=index))

    def scalar(self, kind: Kind, template: str, *sources: Register) -> Register:
        return self.define(kind, template, *sources, result=Register(vector=False))

    def member(self, struct: Pointer, index: int) -> Pointer:
        offset = index * self.pointer_bytes - struct.lead
        return Pointer(self.scalar(Kind.SCALAR_LOAD, f"ldr {{0}}, [{{1}}, #{offset}]", struct.register))

    def copy(self, pointer: Pointer) -> Pointer:
        return Pointer(self.scalar(Kind.SCALAR, "mov {0}, {1}", pointer.register), pointer.lead)

    def displaced(self, base: Pointer, table: Pointer, offset: int) -> Pointer:
        """The base plus an unsigned 32-bit entry of a table."""
        entry = self.scalar(Kind.SCALAR_LOAD, f"ldr {{0:w}}, [{{1}}, #{offset - table.lead}]", table.register)
        return Pointer(self.update(Kind.SCALAR, "add {0}, {0}, {1}", entry, base.register), base.lead)

    def seek(self, pointer: Pointer, offset: int) -> None:
        """Makes the register hold the address plus the offset."""
        distance = offset - pointer.lead
        for part in self.immediates(abs(distance)):
            self.update(Kind.SCALAR, f"{'add' if distance > 0 else 'sub'} {{0}}, {{0}}, #{part}", pointer.register)
        pointer.lead = offset

    @contextmanager
    def loop(self, times: int | Register, moving: Sequence[Pointer]) -> Iterator[None]:
        """Repeats the body, which may advance the moving pointers."""
        if times == 1:
            yield
            return
        counter = times if isinstance(times, Register) else self.number(times)
        for pointer in moving:
            self.seek(pointer, 0)
        outer, self.block = self.block, []
        yield
        for pointer in moving:
            self.seek(pointer, 0)
        self.update(Kind.SCALAR, "subs {0}, {0}, #1", counter)
        outer.append(Loop(self.block))
        self.block = outer

    def number(self, value: int) -> Register:
        register = self.scalar(Kind.SCALAR, f"mov {{0}}, #{value & 0xFF}")
        self.seek(Pointer(register), value & ~0xFF)
        return register

    def store(self, value: Register, start: int, size: int, pointer: Pointer, offset: int) -> None:
        """Exactly bytes [start, start + size) of the value."""
        while size:
            piece = next(piece for piece in (16, 8, 4, 2, 1) if piece <= size and start % piece == 0)
            self.store_piece(value, start // piece, piece, pointer, offset)
            start, size, offset = start + piece, size - piece, offset + piece

    def render(self) -> str:
        scalars, vectors = self.banks()
        allocate(self.block, scalars, vectors)
        saves, restores = self.frame(scalars.used, vectors.used)
        lines = [*saves, *self._lines(self.block, count(1)), *restores]
        return "".join(f"{line}\n" if line.endswith(":") else f"    {line}\n" for line in lines)

    def _lines(self, block: Block, labels: Iterator[int]) -> Iterator[str]:
        for _, items in groupby(block, type):
            line = []
            for item in items:
                if isinstance(item, Loop):
                    yield f"{(label := next(labels))}:"
                    yield from self._lines(item.body, labels)
                    yield f"{self.repeat} {label}b"
                else:
                    line.append(item)
            for instruction in reorder(line, self.pipeline) if self.pipeline.in_order else line:
                yield instruction.template.format(*map(self.spelling, instruction.operands))

    # What each architecture supplies

    @abstractmethod
    def vector(self, size: int) -> Register: ...

    @abstractmethod
    def banks(self) -> tuple[Bank, Bank]: ...

    @abstractmethod
    def frame(self, scalars: set[int], vectors: set[int]) -> tuple[list[str], list[str]]:
        """The lines that save what the caller keeps in these registers, and those that restore it and return."""

    @abstractmethod
    def spelling(self, register: Register) -> object:
        """Something that formats as the register."""

    @abstractmethod
    def immediates(self, value: int) -> list[int]:
        """The value as a sum of constants that an `add` can hold."""

    @abstractmethod
    def load(self, pointer: Pointer, offset: int, size: int) -> Register:
        """8 or 16 bytes, at any alignment."""

    @abstractmethod
    def store_piece(self, value: Register, index: int, size: int, pointer: Pointer, offset: int) -> None: ...

    @abstractmethod
    def prefetch(self, pointer: Pointer, offset: int) -> None: ...

    @abstractmethod
    def duplicate(self, value: Register) -> Register: ...

    @abstractmethod
    def splat(self, value: int, element: int) -> Register:
        """A number from -128 to 127 in every lane of 1 or 2 bytes."""

    @abstractmethod
    def float_multiply_add(self, total: Register, a: Register, b: Register, element: int, lane: int | None) -> None:
        """total += a * b, or a times one lane of b."""

    @abstractmethod
    def float_bound(self, function: str, value: Register, bound: Register, element: int) -> Register:
        """`max` or `min`."""

    @abstractmethod
    def widen(self, value: Register, half: int) -> Register:
        """Eight int8 to int16."""

    @abstractmethod
    def multiply_add_16(self, total: Register, a: Register, half: int, b: Register, lane: int | None) -> None:
        """Four int32 += half of a's int16 times the same half of b, or one lane of b."""

    @abstractmethod
    def multiply_8(self, total: Register | None, a: Register, b: Register, half: int = 0) -> Register:
        """Eight int16 products of int8, added to the total if there is one."""

    @abstractmethod
    def add_widened(self, total: Register, value: Register, half: int) -> Register:
        """Four int32 plus half of eight int16, as a new value."""

    @abstractmethod
    def multiply_high(self, value: Register, multipliers: Register, shift: int) -> Register:
        """The product of ops/rounding.py."""

    @abstractmethod
    def narrow(self, parts: Sequence[Register], element: int, saturate: bool = True) -> Register:
        """One or two vectors into one, of lanes half as wide: `element` bytes."""

    @abstractmethod
    def saturating_add_16(self, a: Register, b: Register) -> Register: ...

    @abstractmethod
    def integer_bound(self, function: str, value: Register, bound: Register, element: int) -> Register:
        """`max` or `min`."""
