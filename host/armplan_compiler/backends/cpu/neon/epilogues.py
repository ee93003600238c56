"""Epilogues, which clamp, requantize or dequantize a tile's accumulators and store them as activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import zip_longest
from typing import TypeAlias, TypeVar

from .builder import NeonBuilder, Pointer
from .instructions import Kind, Register
from .panel_readers import Panel

T = TypeVar("T")

MULTIPLIED_AHEAD = 2


@dataclass(frozen=True)
class OutputVector:
    """A reduced accumulator, and the address at which to store its first `count` lanes."""

    register: Register
    column: int
    """Which of the tile's vectors of channels it is."""

    count: int
    output: Pointer
    offset: int
    input_end: Pointer | None = None
    """In a tile, just past the input that its pixel has read."""


def batched(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


@dataclass(frozen=True)
class Clamp:
    """Stores accumulators unchanged, or floats clamped to bounds. The panel holds one vector for each bound."""

    element: int
    bounds: tuple[str, ...] = ()
    """`max` for a lower bound, `min` for an upper one."""

    def write(self, neon: NeonBuilder, accumulators: Sequence[OutputVector], constants: Panel) -> None:
        bounds = [constants.next() for _ in self.bounds]
        for part in accumulators:
            value = part.register
            for function, bound in zip(self.bounds, bounds, strict=True):
                value = neon.float_min_max(function, value, bound, self.element)
            neon.store(value, 0, part.count * self.element, part.output, part.offset)


@dataclass(frozen=True)
class Requantize:
    """Rescales int32 accumulators to int8 by the rule of ops/rounding.py.

    For each column, the panel holds a vector of multipliers and, for a leaky ReLU, another for negative values.
    """

    shift: int
    zero_point: int
    low: int
    high: int
    fits_16_bits: bool
    """Whether the weights keep every rescaled sum within int16, so that one instruction can narrow two vectors."""

    leaky: bool = False

    element = 1

    def write(self, neon: NeonBuilder, accumulators: Sequence[OutputVector], constants: Panel) -> None:
        """An out-of-order core gets one output vector at a time, with the multiplies a little ahead of the rest.

        Multiplies and narrowings use different pipes, and its queues are too short to overlap two long runs of them.
        """
        per_column = 1 + self.leaky
        multipliers = lru_cache(maxsize=4)(lambda index: neon.load(constants.pointer, 16 * index, 16))
        constant = cache(neon.splat)

        def multiplied(parts: Sequence[OutputVector]) -> list[Register]:
            scaled = {}
            for part in sorted(parts, key=lambda part: part.column):
                factors = [multipliers(part.column * per_column + index) for index in range(per_column)]
                value, *leaked = (neon.multiply_high(part.register, by, self.shift) for by in factors)
                scaled[part.register] = neon.integer_min_max("max", value, leaked[0], 4) if leaked else value
            return [scaled[part.register] for part in parts]

        neon.prefetch(constants.pointer, constants.PREFETCH_DISTANCE)
        groups = batched(accumulators, len(accumulators) if neon.pipeline.in_order else 4)
        scaled: list[list[Register]] = []
        for index, parts in enumerate(groups):
            scaled += map(multiplied, groups[len(scaled) : index + 1 + MULTIPLIED_AHEAD])
            self._narrow(neon, scaled[index], parts, constant)
        constants.pointer.advance(16 * per_column * len({part.column for part in accumulators}))

    def _narrow(
        self,
        neon: NeonBuilder,
        scaled: Sequence[Register],
        accumulators: Sequence[OutputVector],
        constant: Callable[[int, int], Register],
    ) -> None:
        # Where unzipping would compete for the multiplier's pipe, two saturating narrowings are faster.
        unzips = self.fits_16_bits and not neon.pipeline.timings[Kind.SIMPLE].multiplier
        shorts = [neon.narrow(pair, 2, saturate=not unzips) for pair in batched(scaled, 2)]
        if self.zero_point:
            shorts = [neon.saturating_add_16(value, constant(self.zero_point, 2)) for value in shorts]
        packed = [neon.narrow(pair, 1) for pair in batched(shorts, 2)]
        for function, bound, natural in ("max", self.low, -128), ("min", self.high, 127):
            if bound != natural:
                packed = [neon.integer_min_max(function, value, constant(bound, 1), 1) for value in packed]
        for value, parts in zip(packed, batched(accumulators, 4), strict=True):
            _store_bytes(neon, value, parts)


def _store_bytes(neon: NeonBuilder, value: Register, parts: Sequence[OutputVector]) -> None:
    """Stores four lanes of the value for each part. Neighbouring columns of one pixel share a store."""
    start = 0
    for index, (part, following) in enumerate(zip_longest(parts, parts[1:])):
        if not (following and following.column == part.column + 1):
            first = parts[start]
            neon.store(value, 4 * start, 4 * (index - start) + part.count, first.output, first.offset)
            start = index + 1


@dataclass(frozen=True)
class Dequantize:
    """Takes the zero points out of int32 sums, exactly, and scales the sums to floats.

    Each pixel's input is followed by an `ap_row_parameters`. For each column the panel holds the sums of the weights
    and any negated zero points, then for each column the scales and the biases, and then the bounds.
    """

    has_zero_points: bool
    bounds: tuple[str, ...] = ()

    element = 4
    NEGATED_ZERO_POINT, SUM, SCALE = range(3)

    def write(self, neon: NeonBuilder, accumulators: Sequence[OutputVector], constants: Panel) -> None:
        ends = dict.fromkeys(part.input_end for part in accumulators)
        rows: dict[Pointer | None, Register] = {end: neon.load(end, 0, 16) for end in ends if end}
        columns = [
            [x for x in accumulators if x.column == column] for column in sorted({x.column for x in accumulators})
        ]
        values = {}
        for column in columns:
            for lane in (self.NEGATED_ZERO_POINT, self.SUM)[: 1 + self.has_zero_points]:
                factors = constants.next()
                for part in column:
                    neon.multiply_add_32(part.register, factors, rows[part.input_end], lane)
            for part in column:
                sums = neon.int_to_float(part.register)
                values[part.register] = neon.float_multiply(sums, rows[part.input_end], self.SCALE)
        for column in columns:
            scales, bias = constants.next(), constants.next()
            for part in column:
                result = bias if part is column[-1] else constants.again(bias, constants.pointer, -16)
                neon.float_multiply_add(result, values[part.register], scales, 4, None)
                values[part.register] = result
        Clamp(4, self.bounds).write(neon, [replace(x, register=values[x.register]) for x in accumulators], constants)


Epilogue: TypeAlias = Clamp | Requantize | Dequantize
