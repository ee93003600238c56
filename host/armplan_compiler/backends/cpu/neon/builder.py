"""The instruction builder that microkernels are written with. aarch64.py and armv7.py select the instructions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, groupby
from typing import ClassVar

from .instruction_scheduling import schedule_instructions
from .instructions import Block, Instruction, Kind, Loop, Register
from .pipelines import Pipeline
from .register_allocation import RegisterPool, allocate


@dataclass(eq=False)
class Pointer:
    """An address. Its register holds the address plus `register_offset`, so that moving it costs no instruction."""

    register: Register
    register_offset: int = 0

    def advance(self, distance: int) -> None:
        self.register_offset -= distance


class NeonBuilder(ABC):
    """One function under construction. Sizes are in bytes; `element` is the size of one lane."""

    pointer_bytes: ClassVar[int]
    line_bytes: ClassVar[int]
    loop_branch: ClassVar[str]

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.block: Block = []

    # Building instructions

    def define(self, kind: Kind, template: str, *sources: Register, result: Register | None = None) -> Register:
        """Emits an instruction whose operand 0 is a new virtual register."""
        result = result or self.vector(16)
        self.block.append(Instruction(kind, template, (result, *sources), (result,), sources))
        return result

    def update(self, kind: Kind, template: str, target: Register, *sources: Register) -> Register:
        """Emits an instruction that reads and writes operand 0."""
        self.block.append(Instruction(kind, template, (target, *sources), (target,), (target, *sources)))
        return target

    def use(self, kind: Kind, template: str, *sources: Register) -> None:
        self.block.append(Instruction(kind, template, sources, (), sources))

    def load_post_increment(self, kind: Kind, template: str, result: Register, pointer: Pointer, size: int) -> Register:
        """Emits a load from the address in operand 1, which it increments by `size`."""
        base = pointer.register
        self.block.append(Instruction(kind, template, (result, base), (result, base), (base,)))
        pointer.register_offset += size
        return result

    # Addresses and loops

    def argument(self, index: int) -> Pointer:
        return Pointer(Register(vector=False, number=index))

    def scalar(self, kind: Kind, template: str, *sources: Register) -> Register:
        return self.define(kind, template, *sources, result=Register(vector=False))

    def member(self, struct: Pointer, index: int) -> Pointer:
        offset = index * self.pointer_bytes - struct.register_offset
        return Pointer(self.scalar(Kind.SCALAR_LOAD, f"ldr {{0}}, [{{1}}, #{offset}]", struct.register))

    def copy(self, pointer: Pointer) -> Pointer:
        return Pointer(self.scalar(Kind.SCALAR, "mov {0}, {1}", pointer.register), pointer.register_offset)

    def add_table_offset(self, base: Pointer, table: Pointer, offset: int) -> Pointer:
        """Returns the base plus an unsigned 32-bit entry of a table."""
        entry = self.scalar(
            Kind.SCALAR_LOAD, f"ldr {{0:w}}, [{{1}}, #{offset - table.register_offset}]", table.register
        )
        return Pointer(self.update(Kind.SCALAR, "add {0}, {0}, {1}", entry, base.register), base.register_offset)

    def seek(self, pointer: Pointer, offset: int) -> None:
        """Makes the register hold the address plus the offset."""
        distance = offset - pointer.register_offset
        for part in self.immediates(abs(distance)):
            self.update(Kind.SCALAR, f"{'add' if distance > 0 else 'sub'} {{0}}, {{0}}, #{part}", pointer.register)
        pointer.register_offset = offset

    @contextmanager
    def loop(self, times: int | Register, moving: Sequence[Pointer]) -> Iterator[None]:
        """Repeats the body, which may advance the moving pointers."""
        if times == 1:
            yield
            return
        counter = times if isinstance(times, Register) else self.load_immediate(times)
        for pointer in moving:
            self.seek(pointer, 0)
        outer, self.block = self.block, []
        yield
        for pointer in moving:
            self.seek(pointer, 0)
        self.update(Kind.SCALAR, "subs {0}, {0}, #1", counter)
        outer.append(Loop(self.block))
        self.block = outer

    def load_immediate(self, value: int) -> Register:
        register = self.scalar(Kind.SCALAR, f"mov {{0}}, #{value & 0xFF}")
        self.seek(Pointer(register), value & ~0xFF)
        return register

    def store(self, value: Register, start: int, size: int, pointer: Pointer, offset: int) -> None:
        """Stores exactly bytes [start, start + size) of the value."""
        while size:
            piece = next(piece for piece in (16, 8, 4, 2, 1) if piece <= size and start % piece == 0)
            self.store_lane(value, start // piece, piece, pointer, offset)
            start, size, offset = start + piece, size - piece, offset + piece

    def render(self) -> str:
        scalars, vectors = self.register_pools()
        allocate(self.block, scalars, vectors)
        saves, restores = self.frame(scalars.used, vectors.used)
        lines = [*saves, *self._lines(self.block, count(1)), *restores]
        return "".join(f"{line}\n" if line.endswith(":") else f"    {line}\n" for line in lines)

    def _lines(self, block: Block, labels: Iterator[int]) -> Iterator[str]:
        for _, items in groupby(block, type):
            basic_block: list[Instruction] = []
            for item in items:
                if isinstance(item, Loop):
                    yield f"{(label := next(labels))}:"
                    yield from self._lines(item.body, labels)
                    yield f"{self.loop_branch} {label}b"
                else:
                    basic_block.append(item)
            if self.pipeline.in_order:
                basic_block = schedule_instructions(basic_block, self.pipeline)
            for instruction in basic_block:
                yield instruction.template.format(*map(self.formatter, instruction.operands))

    # What each architecture supplies

    @abstractmethod
    def vector(self, size: int) -> Register: ...

    @abstractmethod
    def register_pools(self) -> tuple[RegisterPool, RegisterPool]: ...

    @abstractmethod
    def frame(self, scalars: set[int], vectors: set[int]) -> tuple[list[str], list[str]]:
        """Returns the lines that save any callee-saved registers among these, and those that restore and return."""

    @abstractmethod
    def formatter(self, register: Register) -> object:
        """Returns an object that str.format turns into the register's name."""

    @abstractmethod
    def immediates(self, value: int) -> list[int]:
        """Splits the value into a sum of immediates that an `add` can encode."""

    @abstractmethod
    def load(self, pointer: Pointer, offset: int, size: int) -> Register:
        """Loads 8 or 16 bytes, at any alignment."""

    @abstractmethod
    def load_splat(self, pointer: Pointer, offset: int, element: int) -> Register:
        """Loads one lane into all. On ARMv7 the register has 64 bits."""

    @abstractmethod
    def store_lane(self, value: Register, index: int, size: int, pointer: Pointer, offset: int) -> None: ...

    @abstractmethod
    def prefetch(self, pointer: Pointer, offset: int) -> None: ...

    @abstractmethod
    def copy_vector(self, value: Register) -> Register: ...

    @abstractmethod
    def splat(self, value: int, element: int) -> Register:
        """Broadcasts a number from -128 to 127 to every lane of 1 or 2 bytes."""

    @abstractmethod
    def splat_32(self, bits: int) -> Register:
        """Broadcasts a pattern whose two low bytes are 0."""

    @abstractmethod
    def float_multiply(self, a: Register, b: Register, lane: int | None = None) -> Register: ...

    @abstractmethod
    def float_subtract(self, a: Register, b: Register) -> Register: ...

    @abstractmethod
    def add_32(self, a: Register, b: Register, are_floats: bool = False) -> Register: ...

    @abstractmethod
    def int_to_float(self, value: Register) -> Register: ...

    @abstractmethod
    def half_to_float(self, value: Register) -> Register:
        """Converts the four float16 lanes of an 8-byte load."""

    @abstractmethod
    def shift_bytes(self, value: Register, amount: int) -> Register:
        """Shifts each int8 lane left or, by a negative amount, right."""

    @abstractmethod
    def subtract_bytes(self, a: Register, b: Register) -> Register: ...

    @abstractmethod
    def multiply_add_32(self, accumulator: Register, a: Register, b: Register, lane: int) -> None:
        """Adds a's int32 lanes, times one lane of b, to the accumulator."""

    @abstractmethod
    def widen_pairs_16(self, value: Register) -> Register:
        """Adds each neighbouring pair of eight int16 lanes, into four int32 lanes."""

    @abstractmethod
    def float_multiply_add(
        self, accumulator: Register, a: Register, b: Register, element: int, lane: int | None
    ) -> None:
        """Adds a times b, or a times one lane of b, to the accumulator."""

    @abstractmethod
    def float_min_max(self, function: str, value: Register, bound: Register, element: int) -> Register:
        """Applies `function`, which is `max` or `min`, to each lane."""

    @abstractmethod
    def widen(self, value: Register, half: int) -> Register:
        """Sign-extends eight int8 lanes to int16."""

    @abstractmethod
    def multiply_add_16(self, accumulator: Register, a: Register, half: int, b: Register, lane: int | None) -> None:
        """Adds half of a's int16 lanes, times the same half of b or one lane of b, to four int32 lanes."""

    @abstractmethod
    def multiply_8(self, accumulator: Register | None, a: Register, b: Register, half: int = 0) -> Register:
        """Multiplies eight int8 pairs into int16, and adds them to the accumulator if there is one."""

    @abstractmethod
    def add_widened(self, accumulator: Register, value: Register, half: int) -> Register:
        """Adds half of eight int16 lanes to four int32 lanes, and returns the sum in a new register."""

    @abstractmethod
    def multiply_high(self, value: Register, multipliers: Register, shift: int) -> Register:
        """Shifts left and applies the rounding fixed-point multiply of ops/rounding.py."""

    @abstractmethod
    def narrow(self, parts: Sequence[Register], element: int, saturate: bool = True) -> Register:
        """Narrows one or two vectors into one whose lanes are half as wide, which is `element` bytes."""

    @abstractmethod
    def saturating_add_16(self, a: Register, b: Register) -> Register: ...

    @abstractmethod
    def integer_min_max(self, function: str, value: Register, bound: Register, element: int) -> Register:
        """Applies `function`, which is `max` or `min`, to each lane."""
