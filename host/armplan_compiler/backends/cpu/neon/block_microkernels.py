"""Microkernels for operands that are both quantized in blocks. A step is one block of the input.

It sums the block's products as integers, scales the sums by both operands' scales, and adds them to float
accumulators. A block of the input is its int8 values, a float scale, and 4 bytes that keep the next block aligned.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .aarch64 import AArch64
from .builder import NeonBuilder, Pointer
from .instructions import Register
from .microkernels import Accumulators, Microkernel, unroll
from .panel_readers import Panel

BLOCK_TRAILER_BYTES = 8


@dataclass(frozen=True)
class BlockMicrokernel(Microkernel):
    """Its panel starts with a vector of the rounding bias."""

    @property
    def registers_per_accumulator(self) -> int:
        return 2

    @property
    def input_step_bytes(self) -> int:
        return self.depth + BLOCK_TRAILER_BYTES

    def step(
        self, neon: NeonBuilder, accumulators: Accumulators, pixels: Sequence[Pointer], panel: Panel, depth: int
    ) -> None:
        input_scales: list[Register] = []
        for column, sums in enumerate(self.sums_by_column(neon, pixels, panel)):
            input_scales = input_scales or [neon.load(pixel, depth, 8) for pixel in pixels]
            scales = panel.scales(column)
            for row, total, input_scale in zip(accumulators, sums, input_scales, strict=True):
                neon.float_multiply_add(row[column], neon.float_multiply(total, scales), input_scale, 4, 0)

    @abstractmethod
    def sums_by_column(self, neon: NeonBuilder, pixels: Sequence[Pointer], panel: Panel) -> Iterator[list[Register]]:
        """Yields the block's sums as floats, for each pixel."""


@dataclass(frozen=True)
class BlockDot(BlockMicrokernel):
    """Uses SDOT. The sums start from the rounding bias, so that one subtraction makes floats of them."""

    def sums_by_column(self, neon: NeonBuilder, pixels: Sequence[Pointer], panel: Panel) -> Iterator[list[Register]]:
        assert isinstance(neon, AArch64)
        bias = neon.load(panel.start, 0, 16)
        sums = [[panel.again(bias, panel.start, 0) for _ in range(panel.columns)] for _ in pixels]
        for offset in range(0, self.depth, 16):
            inputs = [neon.load(pixel, offset, 16) for pixel in pixels]
            for total, weights, _, values, lane in unroll(sums, inputs, lambda _: panel.weights(), lanes=4):
                neon.dot(total, weights, values, lane)
        for column in zip(*sums, strict=True):
            yield [neon.float_subtract(total, bias) for total in column]


@dataclass(frozen=True)
class BlockPairs(BlockMicrokernel):
    """For 4-bit weights, whose products are small enough for half a block to add up in one int16 lane.

    pixel    k0 k1 k0 k1 k0 k1 k0 k1
    weights  c0 c0 c1 c1 c2 c2 c3 c3
    """

    @property
    def channel_multiple(self) -> int:
        return 8

    def sums_by_column(self, neon: NeonBuilder, pixels: Sequence[Pointer], panel: Panel) -> Iterator[list[Register]]:
        sums: dict[tuple[int, int], Register] = {}
        for offset in range(0, self.depth, 2):
            inputs = [neon.load_splat(pixel, offset, 2) for pixel in pixels]
            for first in range(0, panel.columns, 2):
                weights = panel.weights()
                for half in range(2):
                    for row, values in enumerate(inputs):
                        place = row, first + half
                        sums[place] = neon.multiply_8(sums.get(place), weights, values, half)
        for column in range(panel.columns):
            yield [neon.int_to_float(neon.widen_pairs_16(sums[row, column])) for row in range(len(pixels))]
