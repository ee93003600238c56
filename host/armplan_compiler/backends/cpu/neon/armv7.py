"""ARMv7 NEON as the Cortex-A9 has it: 32 registers of 64 bits that pair into 16 of 128, and no fused multiply."""

from collections.abc import Sequence
from dataclasses import dataclass

from .builder import NeonBuilder, Pointer
from .instructions import Kind, Register
from .register_allocation import RegisterPool, slots


@dataclass
class RegisterFormatter:
    """Formats register 0 as q0, d0 or r0 for {0}, as a half for {0:0} or {0:1}, and as {d0, d1} for {0:list}."""

    register: Register

    def __format__(self, form: str) -> str:
        number = self.register.number
        if not self.register.vector:
            return f"r{number}"
        if form == "list":
            return "{" + ", ".join(f"d{slot}" for slot in slots(self.register)) + "}"
        return f"d{number + int(form or 0)}" if form or self.register.slots == 1 else f"q{number // 2}"


def _lane(register: Register, element: int, lane: int) -> str:
    register.limit = 4 * element
    half, index = divmod(lane, 8 // element)
    return f"{{2:{half}}}[{index}]"


class ArmV7(NeonBuilder):
    pointer_bytes = 4
    line_bytes = 32
    loop_branch = "bne"

    def vector(self, size: int) -> Register:
        return Register(vector=True, slots=size // 8)

    def register_pools(self) -> tuple[RegisterPool, RegisterPool]:
        return RegisterPool([*range(13), 14]), RegisterPool(range(31, -1, -1))

    def frame(self, scalars: set[int], vectors: set[int]) -> tuple[list[str], list[str]]:
        saves, restores = ["push {r4-r11, lr}"], ["pop {r4-r11, pc}"]
        if vectors & set(range(8, 16)):
            return [*saves, "vpush {d8-d15}"], ["vpop {d8-d15}", *restores]
        return saves, restores

    def formatter(self, register: Register) -> object:
        return RegisterFormatter(register)

    def immediates(self, value: int) -> list[int]:
        parts = []
        while value:
            lowest_even_bit = ((value & -value).bit_length() - 1) & ~1
            parts.append(value & (0xFF << lowest_even_bit))
            value -= parts[-1]
        return parts

    def load(self, pointer: Pointer, offset: int, size: int) -> Register:
        self.seek(pointer, offset)
        kind = Kind.LOAD_128 if size == 16 else Kind.LOAD_64
        return self.load_post_increment(kind, "vld1.8 {0:list}, [{1}]!", self.vector(size), pointer, size)

    def load_splat(self, pointer: Pointer, offset: int, element: int) -> Register:
        self.seek(pointer, offset)
        template = f"vld1.{8 * element} {{{{{{0}}[]}}}}, [{{1}}]!"
        return self.load_post_increment(Kind.LOAD_SPLAT, template, self.vector(8), pointer, element)

    def store_lane(self, value: Register, index: int, size: int, pointer: Pointer, offset: int) -> None:
        self.seek(pointer, offset)
        half, lane = divmod(index * size, 8)
        part = "{0:list}" if size == 16 else f"{{{{{{0:{half}}}{f'[{lane // size}]' if size < 8 else ''}}}}}"
        template = f"vst1.{8 * size if size < 8 else 8} {part}, [{{1}}]"
        self.use(Kind.STORE_128 if size == 16 else Kind.STORE_64, template, value, pointer.register)

    def prefetch(self, pointer: Pointer, offset: int) -> None:
        self.use(
            Kind.PREFETCH, f"pld [{{0}}, #{min(max(offset - pointer.register_offset, 0), 4095)}]", pointer.register
        )

    def copy_vector(self, value: Register) -> Register:
        return self.define(Kind.SIMPLE, "vmov {0}, {1}", value)

    def splat(self, value: int, element: int) -> Register:
        op, bits = ("vmvn", ~value) if value < 0 and element > 1 else ("vmov", value & 0xFF)
        return self.define(Kind.SIMPLE, f"{op}.i{8 * element} {{0}}, #{bits}")

    def float_multiply_add(
        self, accumulator: Register, a: Register, b: Register, element: int, lane: int | None
    ) -> None:
        other = "{2}" if lane is None else _lane(b, element, lane)
        self.update(Kind.FLOAT_MULTIPLY, f"vmla.f32 {{0}}, {{1}}, {other}", accumulator, a, b)

    def splat_32(self, bits: int) -> Register:
        value = self.define(Kind.SIMPLE, f"vmov.i32 {{0}}, #{bits & 0xFF000000}")
        return self.update(Kind.SIMPLE, f"vorr.i32 {{0}}, #{bits & 0xFF0000}", value)

    def float_multiply(self, a: Register, b: Register, lane: int | None = None) -> Register:
        return self.define(Kind.FLOAT, f"vmul.f32 {{0}}, {{1}}, {'{2}' if lane is None else _lane(b, 4, lane)}", a, b)

    def float_subtract(self, a: Register, b: Register) -> Register:
        return self.define(Kind.FLOAT, "vsub.f32 {0}, {1}, {2}", a, b)

    def add_32(self, a: Register, b: Register, are_floats: bool = False) -> Register:
        kind, op = (Kind.FLOAT, "vadd.f32") if are_floats else (Kind.SIMPLE, "vadd.i32")
        return self.define(kind, op + " {0}, {1}, {2}", a, b)

    def int_to_float(self, value: Register) -> Register:
        return self.define(Kind.CONVERT, "vcvt.f32.s32 {0}, {1}", value)

    def half_to_float(self, value: Register) -> Register:
        return self.define(Kind.CONVERT, "vcvt.f32.f16 {0}, {1}", value)

    def shift_bytes(self, value: Register, amount: int) -> Register:
        template = f"{'vshl.i8' if amount > 0 else 'vshr.s8'} {{0}}, {{1}}, #{abs(amount)}"
        return self.define(Kind.SHIFT, template, value, result=self.vector(8 * value.slots))

    def subtract_bytes(self, a: Register, b: Register) -> Register:
        return self.define(Kind.SIMPLE, "vsub.i8 {0}, {1}, {2}", a, b)

    def multiply_add_32(self, accumulator: Register, a: Register, b: Register, lane: int) -> None:
        self.update(Kind.MULTIPLY_32, f"vmla.i32 {{0}}, {{1}}, {_lane(b, 4, lane)}", accumulator, a, b)

    def widen_pairs_16(self, value: Register) -> Register:
        return self.define(Kind.SIMPLE, "vpaddl.s16 {0}, {1}", value)

    def float_min_max(self, function: str, value: Register, bound: Register, element: int) -> Register:
        return self.define(Kind.FLOAT, f"v{function}.f32 {{0}}, {{1}}, {{2}}", value, bound)

    def widen(self, value: Register, half: int) -> Register:
        return self.define(Kind.SHIFT, f"vmovl.s8 {{0}}, {{1:{half}}}", value)

    def multiply_add_16(self, accumulator: Register, a: Register, half: int, b: Register, lane: int | None) -> None:
        other = f"{{2:{half}}}" if lane is None else _lane(b, 2, lane)
        self.update(Kind.MULTIPLY, f"vmlal.s16 {{0}}, {{1:{half}}}, {other}", accumulator, a, b)

    def multiply_8(self, accumulator: Register | None, a: Register, b: Register, half: int = 0) -> Register:
        operands = f".s8 {{0}}, {{1:{half}}}, {{2:{half % b.slots}}}"
        if accumulator is None:
            return self.define(Kind.MULTIPLY, "vmull" + operands, a, b)
        return self.update(Kind.MULTIPLY, "vmlal" + operands, accumulator, a, b)

    def add_widened(self, accumulator: Register, value: Register, half: int) -> Register:
        return self.define(Kind.SIMPLE, f"vaddw.s16 {{0}}, {{1}}, {{2:{half}}}", accumulator, value)

    def multiply_high(self, value: Register, multipliers: Register, shift: int) -> Register:
        if shift:
            value = self.define(Kind.SHIFT, f"vqshl.s32 {{0}}, {{1}}, #{shift}", value)
        return self.define(Kind.MULTIPLY_32, "vqrdmulh.s32 {0}, {1}, {2}", value, multipliers)

    def narrow(self, parts: Sequence[Register], element: int, saturate: bool = True) -> Register:
        result = self.define(Kind.NARROW, f"vqmovn.s{16 * element} {{0:0}}, {{1}}", parts[0])
        for part in parts[1:]:
            self.update(Kind.NARROW, f"vqmovn.s{16 * element} {{0:1}}, {{1}}", result, part)
        return result

    def saturating_add_16(self, a: Register, b: Register) -> Register:
        return self.define(Kind.SIMPLE, "vqadd.s16 {0}, {1}, {2}", a, b)

    def integer_min_max(self, function: str, value: Register, bound: Register, element: int) -> Register:
        return self.define(Kind.SIMPLE, f"v{function}.s{8 * element} {{0}}, {{1}}, {{2}}", value, bound)
