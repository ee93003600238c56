"""AArch64: 32 vector registers of 128 bits."""

from collections.abc import Sequence
from dataclasses import dataclass

from .builder import NeonBuilder, Pointer
from .instructions import Kind, Register
from .register_allocation import RegisterPool

LETTER = {1: "b", 2: "h", 4: "s", 8: "d", 16: "q"}
ARRANGEMENT_128 = {1: "16b", 2: "8h", 4: "4s", 8: "2d"}
ARRANGEMENT_64 = {1: "8b", 2: "4h", 4: "2s"}


@dataclass
class RegisterFormatter:
    """Formats register 0 as v0.4s for {0:4s}, as d0 for {0:=d}, as x0 for {0} and as w0 for {0:w}."""

    register: Register

    def __format__(self, form: str) -> str:
        number = self.register.number
        if not self.register.vector:
            return f"{form or 'x'}{number}"
        return f"{form[1]}{number}" if form[0] == "=" else f"v{number}.{form}"


def _half(half: int, element: int) -> tuple[str, str]:
    """The suffix and arrangement with which a widening instruction takes half of a register."""
    return ("2", ARRANGEMENT_128[element]) if half else ("", ARRANGEMENT_64[element])


class AArch64(NeonBuilder):
    pointer_bytes = 8
    line_bytes = 64
    loop_branch = "b.ne"

    def vector(self, size: int) -> Register:
        return Register(vector=True)

    def register_pools(self) -> tuple[RegisterPool, RegisterPool]:
        return RegisterPool(range(18), range(19, 29)), RegisterPool([*range(31, 15, -1), *range(8), *range(8, 16)])

    def frame(self, scalars: set[int], vectors: set[int]) -> tuple[list[str], list[str]]:
        pairs = [f"x{n}, x{n + 1}" for n in range(19, 29, 2) if {n, n + 1} & scalars]
        pairs += [f"d{n}, d{n + 1}" for n in range(8, 16, 2) if {n, n + 1} & vectors]
        if not pairs:
            return [], ["ret"]
        saves, restores = ([f"{op} {pair}, [sp, #{16 * i}]" for i, pair in enumerate(pairs)] for op in ("stp", "ldp"))
        return [f"sub sp, sp, #{16 * len(pairs)}", *saves], [*restores, f"add sp, sp, #{16 * len(pairs)}", "ret"]

    def formatter(self, register: Register) -> object:
        return RegisterFormatter(register)

    def immediates(self, value: int) -> list[int]:
        most = 0xFFF000
        return [part for part in (*[most] * (value // most), value % most & most, value % most & 0xFFF) if part]

    def _encodable_offset(self, pointer: Pointer, offset: int, *sizes: int) -> int:
        """The offset as an immediate, after moving the register if accesses of these sizes cannot encode it."""
        distance = offset - pointer.register_offset
        if not (-256 <= distance < 248 or all(distance % size == 0 and 0 <= distance < 4095 * size for size in sizes)):
            self.seek(pointer, offset)
        return offset - pointer.register_offset

    def load(self, pointer: Pointer, offset: int, size: int) -> Register:
        if size == 16 and self.pipeline.split_loads:
            distance = self._encodable_offset(pointer, offset, 8)
            high = self.scalar(Kind.SCALAR_LOAD, f"ldr {{0}}, [{{1}}, #{distance + 8}]", pointer.register)
            return self.update(Kind.INSERT, "mov {0:d}[1], {1}", self.load(pointer, offset, 8), high)
        template = f"ldr {{0:={LETTER[size]}}}, [{{1}}, #{self._encodable_offset(pointer, offset, size)}]"
        return self.define(Kind.LOAD_128 if size == 16 else Kind.LOAD_64, template, pointer.register)

    def load_splat(self, pointer: Pointer, offset: int, element: int) -> Register:
        self.seek(pointer, offset)
        template = f"ld1r {{{{{{0:{ARRANGEMENT_128[element]}}}}}}}, [{{1}}], #{element}"
        return self.load_post_increment(Kind.LOAD_SPLAT, template, self.vector(16), pointer, element)

    def store_lane(self, value: Register, index: int, size: int, pointer: Pointer, offset: int) -> None:
        if index:
            self.seek(pointer, offset)
            template = f"st1 {{{{{{0:{LETTER[size]}}}}}}}[{index}], [{{1}}]"
        else:
            template = f"str {{0:={LETTER[size]}}}, [{{1}}, #{self._encodable_offset(pointer, offset, size)}]"
        self.use(Kind.STORE_128 if size == 16 else Kind.STORE_64, template, value, pointer.register)

    def prefetch(self, pointer: Pointer, offset: int) -> None:
        self.use(
            Kind.PREFETCH,
            f"prfm pldl1keep, [{{0}}, #{max(offset - pointer.register_offset, 0) & 0x7FF8}]",
            pointer.register,
        )

    def copy_vector(self, value: Register) -> Register:
        return self.define(Kind.SIMPLE, "mov {0:16b}, {1:16b}", value)

    def splat(self, value: int, element: int) -> Register:
        op, bits = ("mvni", ~value) if value < 0 and element > 1 else ("movi", value & 0xFF)
        return self.define(Kind.SIMPLE, f"{op} {{0:{ARRANGEMENT_128[element]}}}, #{bits}")

    def _operand(self, register: Register, whole: str, element: int, lane: int | None) -> str:
        if lane is None:
            return f"{{2:{whole}}}"
        register.limit = 16 if element == 2 else None
        return f"{{2:{LETTER[element]}}}[{lane}]"

    def float_multiply_add(
        self, accumulator: Register, a: Register, b: Register, element: int, lane: int | None
    ) -> None:
        form = ARRANGEMENT_128[element]
        template = f"fmla {{0:{form}}}, {{1:{form}}}, {self._operand(b, form, element, lane)}"
        self.update(Kind.FLOAT_MULTIPLY, template, accumulator, a, b)

    def _lanewise(self, kind: Kind, op: str, element: int, a: Register, b: Register) -> Register:
        form = ARRANGEMENT_128[element]
        return self.define(kind, f"{op} {{0:{form}}}, {{1:{form}}}, {{2:{form}}}", a, b)

    def splat_32(self, bits: int) -> Register:
        value = self.define(Kind.SIMPLE, f"movi {{0:4s}}, #{bits >> 24}, lsl #24")
        return self.update(Kind.SIMPLE, f"orr {{0:4s}}, #{bits >> 16 & 0xFF}, lsl #16", value)

    def float_multiply(self, a: Register, b: Register, lane: int | None = None) -> Register:
        return self.define(Kind.FLOAT, f"fmul {{0:4s}}, {{1:4s}}, {self._operand(b, '4s', 4, lane)}", a, b)

    def float_subtract(self, a: Register, b: Register) -> Register:
        return self._lanewise(Kind.FLOAT, "fsub", 4, a, b)

    def add_32(self, a: Register, b: Register, are_floats: bool = False) -> Register:
        return self._lanewise(*((Kind.FLOAT, "fadd") if are_floats else (Kind.SIMPLE, "add")), 4, a, b)

    def int_to_float(self, value: Register) -> Register:
        return self.define(Kind.CONVERT, "scvtf {0:4s}, {1:4s}", value)

    def half_to_float(self, value: Register) -> Register:
        return self.define(Kind.CONVERT, "fcvtl {0:4s}, {1:4h}", value)

    def shift_bytes(self, value: Register, amount: int) -> Register:
        return self.define(Kind.SHIFT, f"{'shl' if amount > 0 else 'sshr'} {{0:16b}}, {{1:16b}}, #{abs(amount)}", value)

    def subtract_bytes(self, a: Register, b: Register) -> Register:
        return self._lanewise(Kind.SIMPLE, "sub", 1, a, b)

    def multiply_add_32(self, accumulator: Register, a: Register, b: Register, lane: int) -> None:
        self.update(Kind.MULTIPLY_32, f"mla {{0:4s}}, {{1:4s}}, {{2:s}}[{lane}]", accumulator, a, b)

    def widen_pairs_16(self, value: Register) -> Register:
        return self.define(Kind.SIMPLE, "saddlp {0:4s}, {1:8h}", value)

    def float_min_max(self, function: str, value: Register, bound: Register, element: int) -> Register:
        return self._lanewise(Kind.FLOAT, f"f{function}", element, value, bound)

    def widen(self, value: Register, half: int) -> Register:
        suffix, form = _half(half, 1)
        return self.define(Kind.SHIFT, f"sxtl{suffix} {{0:8h}}, {{1:{form}}}", value)

    def multiply_add_16(self, accumulator: Register, a: Register, half: int, b: Register, lane: int | None) -> None:
        suffix, form = _half(half, 2)
        template = f"smlal{suffix} {{0:4s}}, {{1:{form}}}, {self._operand(b, form, 2, lane)}"
        self.update(Kind.MULTIPLY, template, accumulator, a, b)

    def multiply_8(self, accumulator: Register | None, a: Register, b: Register, half: int = 0) -> Register:
        suffix, form = _half(half, 1)
        operands = f"{suffix} {{0:8h}}, {{1:{form}}}, {{2:{form}}}"
        if accumulator is None:
            return self.define(Kind.MULTIPLY, "smull" + operands, a, b)
        return self.update(Kind.MULTIPLY, "smlal" + operands, accumulator, a, b)

    def add_widened(self, accumulator: Register, value: Register, half: int) -> Register:
        suffix, form = _half(half, 2)
        return self.define(Kind.SIMPLE, f"saddw{suffix} {{0:4s}}, {{1:4s}}, {{2:{form}}}", accumulator, value)

    def multiply_high(self, value: Register, multipliers: Register, shift: int) -> Register:
        if shift:
            value = self.define(Kind.SHIFT, f"sqshl {{0:4s}}, {{1:4s}}, #{shift}", value)
        return self._lanewise(Kind.MULTIPLY_32, "sqrdmulh", 4, value, multipliers)

    def narrow(self, parts: Sequence[Register], element: int, saturate: bool = True) -> Register:
        if not saturate:
            return self._lanewise(Kind.SIMPLE, "uzp1", element, parts[0], parts[-1])
        wide = ARRANGEMENT_128[2 * element]
        result = self.define(Kind.NARROW, f"sqxtn {{0:{ARRANGEMENT_64[element]}}}, {{1:{wide}}}", parts[0])
        for part in parts[1:]:
            self.update(Kind.NARROW, f"sqxtn2 {{0:{ARRANGEMENT_128[element]}}}, {{1:{wide}}}", result, part)
        return result

    def saturating_add_16(self, a: Register, b: Register) -> Register:
        return self._lanewise(Kind.SIMPLE, "sqadd", 2, a, b)

    def integer_min_max(self, function: str, value: Register, bound: Register, element: int) -> Register:
        return self._lanewise(Kind.SIMPLE, f"s{function}", element, value, bound)

    # Operations that only AArch64 microkernels use

    def mask(self, a: Register, b: Register) -> Register:
        return self._lanewise(Kind.SIMPLE, "and", 1, a, b)

    def add_pairs_16(self, accumulator: Register, value: Register) -> None:
        """Adds each neighbouring pair of eight int16 lanes to one of four int32 accumulator lanes."""
        self.update(Kind.ADD_PAIRS, "sadalp {0:4s}, {1:8h}", accumulator, value)

    def add_pairs_32(self, a: Register, b: Register) -> Register:
        return self._lanewise(Kind.SIMPLE, "addp", 4, a, b)

    def dot(self, accumulator: Register, a: Register, b: Register, lane: int | None) -> None:
        """Adds a dot product of four int8 pairs to each int32 lane. It uses all of b, or one 32-bit lane of b."""
        other = "{2:16b}" if lane is None else f"{{2:4b}}[{lane}]"
        self.update(Kind.DOT, f"sdot {{0:4s}}, {{1:16b}}, {other}", accumulator, a, b)

    def interleave(self, a: Register, b: Register, half: int, element: int) -> Register:
        return self._lanewise(Kind.SIMPLE, f"zip{half + 1}", element, a, b)
