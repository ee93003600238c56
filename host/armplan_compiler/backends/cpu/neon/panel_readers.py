"""Reads a packed panel in a tile, and widens weights that are stored in fewer bits than the microkernel multiplies.

A panel is its biases, then its weights, then the epilogue's constants. Quantized weights may come in blocks, each
after a header with a vector of scales for each column of accumulators, and then any zero points.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

from .aarch64 import AArch64
from .builder import NeonBuilder, Pointer
from .instructions import Register

ROUNDING_BIAS = 0x4B400000
"""The bits of 1.5 * 2^23. An integer below 2^22 that is added to these bits is added to that float, exactly."""


@dataclass(frozen=True)
class Storage:
    """How narrow weights are stored. Integers are signed, and 16 bits mean float16."""

    bits: int
    has_zero_points: bool = False
    in_blocks: bool = False
    """Whether each run of a pixel's input meets a block of its own, rather than all sharing the first header."""

    times_16: bool = False
    """Whether 4-bit weights are left in the high half of their bytes, which the scales then make up for."""


class Panel:
    """Reads packed constants from start to end, and prefetches ahead of itself."""

    PREFETCH_DISTANCE = 384

    def __init__(self, neon: NeonBuilder, pointer: Pointer, columns: int = 0) -> None:
        self.neon, self.pointer, self.columns = neon, pointer, columns
        self.start = self.header = pointer
        self._bytes_read = 0

    def next(self, size: int = 16) -> Register:
        if self._bytes_read % self.neon.line_bytes < size:
            self.neon.prefetch(self.pointer, self.PREFETCH_DISTANCE)
        value = self.neon.load(self.pointer, 0, size)
        self.pointer.advance(size)
        self._bytes_read += size
        return value

    def weights(self, size: int = 16) -> Register:
        """The next weights, in the type that the microkernel multiplies."""
        return self.next(size)

    def bias_accumulators(self, pixels: int, columns: int) -> list[list[Register]]:
        """Reads the next `columns` vectors, which are biases, into a row of accumulators for each pixel."""
        first = [self.next() for _ in range(columns)]
        others = (
            [self.again(bias, self.pointer, 16 * (column - columns)) for column, bias in enumerate(first)]
            for _ in range(1, pixels)
        )
        return [first, *others]

    def again(self, value: Register, pointer: Pointer, offset: int) -> Register:
        """A copy of a value that was loaded from there.

        An out-of-order core runs loads in parallel with arithmetic, whereas copies would compete for its NEON pipes.
        """
        return self.neon.copy_vector(value) if self.neon.pipeline.in_order else self.neon.load(pointer, offset, 16)

    def read_header(self) -> None:
        """Steps over a block's scales, which `scales` then loads as they are needed."""
        self.header = self.neon.copy(self.pointer)
        self.pointer.advance(16 * self.columns)

    def scales(self, column: int) -> Register:
        return self.neon.load(self.header, 16 * column, 16)


class HalfPanel(Panel):
    """float16 as float32."""

    def weights(self, size: int = 16) -> Register:
        return self.neon.half_to_float(self.next(8))


class NibblePanel(Panel):
    """4 bits as int8. The low halves of the bytes of one load are one vector, and their high halves are the next.

    A header has a byte of zero point for each byte of the vectors that cover all the panel's channels once.
    """

    def __init__(self, neon: NeonBuilder, pointer: Pointer, columns: int, storage: Storage, k_group: int = 1) -> None:
        super().__init__(neon, pointer, columns)
        self.storage = storage
        self._packed: Register | None = None
        self._high_halves = neon.splat(-16, 1) if storage.times_16 else None
        self._zero_point_bytes = 4 * columns * k_group if storage.has_zero_points else 0
        self._zero_point_offsets = cycle(range(0, self._zero_point_bytes, 16))

    def read_header(self) -> None:
        super().read_header()
        self.pointer.advance(self._zero_point_bytes)

    def weights(self, size: int = 16) -> Register:
        values = self._next_halves(size)
        if not self._zero_point_bytes:
            return values
        zero_points = self.neon.load(self.header, 16 * self.columns + next(self._zero_point_offsets), 16)
        return self.neon.subtract_bytes(values, zero_points)

    def _next_halves(self, size: int) -> Register:
        neon, packed = self.neon, self._packed
        if packed is None:
            self._packed = self.next(size)
            low = neon.shift_bytes(self._packed, 4)
            return low if self._high_halves else neon.shift_bytes(low, -4)
        self._packed = None
        if self._high_halves is None:
            return neon.shift_bytes(packed, -4)
        assert isinstance(neon, AArch64)
        return neon.mask(packed, self._high_halves)


class DequantizingPanel(NibblePanel):
    """8 or 4 bits as float32. A header's zero points are floats, to which the rounding bias has been added."""

    def __init__(self, neon: NeonBuilder, pointer: Pointer, columns: int, storage: Storage) -> None:
        super().__init__(neon, pointer, columns, storage)
        self._bias = neon.splat_32(ROUNDING_BIAS)
        self._halves: deque[tuple[Register, int]] = deque()
        self._parameters: Iterator[tuple[Register, Register]] = iter(())

    def read_header(self) -> None:
        scales = [self.next() for _ in range(self.columns)]
        zero_points = [self.next() if self.storage.has_zero_points else self._bias for _ in scales]
        self._parameters = cycle(zip(scales, zero_points, strict=True))

    def weights(self, size: int = 16) -> Register:
        neon = self.neon
        if not self._halves:
            shorts = neon.widen(self._next_halves(8) if self.storage.bits == 4 else self.next(8), 0)
            self._halves += [(shorts, 0), (shorts, 1)]
        scales, zero_points = next(self._parameters)
        biased = neon.add_widened(self._bias, *self._halves.popleft())
        return neon.float_multiply(neon.float_subtract(biased, zero_points), scales)
