"""The end of a tile: from sums in registers to activations in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeAlias, TypeVar

from .code import Register
from .neon import Neon, Panel, Pointer

T = TypeVar("T")


@dataclass(frozen=True)
class Sums:
    """A register of finished sums, and where its first `count` lanes belong."""

    register: Register
    column: int
    """Which of the tile's vectors of channels it is."""

    count: int
    output: Pointer
    offset: int


def batched(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclass(frozen=True)
class Clamp:
    """Stores sums as they are, or floats between bounds. Constants: a vector for each bound that is used."""

    element: int
    bounds: tuple[str, ...] = ()
    """`max` for a lower bound, `min` for an upper one."""

    def write(self, neon: Neon, sums: Sequence[Sums], constants: Panel) -> None:
        bounds = [constants.next() for _ in self.bounds]
        for part in sums:
            value = part.register
            for function, bound in zip(self.bounds, bounds, strict=True):
                value = neon.float_bound(function, value, bound, self.element)
            neon.store(value, 0, part.count * self.element, part.output, part.offset)


@dataclass(frozen=True)
class Requantize:
    """The rule of ops/rounding.py. Constants: for each column a vector of multipliers, then of any leaks."""

    shift: int
    zero_point: int
    low: int
    high: int
    fits_16_bits: bool
    """The weights prove that no rescaled sum overflows int16, so one instruction narrows two vectors."""

    leaky: bool = False

    element = 1

    def write(self, neon: Neon, sums: Sequence[Sums], constants: Panel) -> None:
        scaled: dict[Register, Register] = {}
        for column in sorted({part.column for part in sums}):
            multipliers = [constants.next() for _ in range(1 + self.leaky)]
            for part in sums:
                if part.column == column:
                    value, *leaked = (neon.multiply_high(part.register, by, self.shift) for by in multipliers)
                    scaled[part.register] = neon.integer_bound("max", value, leaked[0], 4) if leaked else value
        pairs = batched([scaled[part.register] for part in sums], 2)
        shorts = [neon.narrow(pair, 2, saturate=not self.fits_16_bits) for pair in pairs]
        if self.zero_point:
            zero = neon.splat(self.zero_point, 2)
            shorts = [neon.saturating_add_16(value, zero) for value in shorts]
        packed = [neon.narrow(pair, 1) for pair in batched(shorts, 2)]
        for function, bound, natural in ("max", self.low, -128), ("min", self.high, 127):
            if bound != natural:
                limit = neon.splat(bound, 1)
                packed = [neon.integer_bound(function, value, limit, 1) for value in packed]
        for value, parts in zip(packed, batched(sums, 4), strict=True):
            _store_bytes(neon, value, parts)


def _store_bytes(neon: Neon, value: Register, parts: Sequence[Sums]) -> None:
    """Each part has four lanes of the value. A pixel's neighbouring columns go out together."""
    start = 0
    for index, (part, following) in enumerate(zip_longest(parts, parts[1:])):
        if not (following and following.column == part.column + 1):
            first = parts[start]
            neon.store(value, 4 * start, 4 * (index - start) + part.count, first.output, first.offset)
            start = index + 1


Finish: TypeAlias = Clamp | Requantize
