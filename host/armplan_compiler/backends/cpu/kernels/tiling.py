"""Chooses a GEMM's microkernel and tile size by their estimated cost."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from armplan_boards.cores import Core

from ..neon.conv_tile import Tile, cycles, round_up
from ..neon.microkernels import Microkernel
from .gemm import Gemm, microkernels

CALL_CYCLES = 40

FEW_ROWS = 16
"""Fewer rows than this divide unevenly among threads, so a layer with a stage to itself divides its panels instead."""


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    outputs: int
    """The total number of output channels. The last panel may have fewer channels than the tile."""

    @property
    def panels(self) -> list[tuple[int, Tile]]:
        """How many panels there are of each width: the full ones, then the narrow one."""
        full, rest = divmod(self.outputs, self.tile.channels)
        return [(full, self.tile), *([(1, replace(self.tile, channels=rest))] if rest else [])]

    @property
    def description(self) -> str:
        return f"{self.tile.microkernel.name} {self.tile.pixels}x{self.tile.channels}"

    @property
    def weight_bytes(self) -> int:
        depth = self.tile.padded_length * math.prod(count for count, _ in self.tile.runs.grid)
        return self.outputs * depth * self.tile.microkernel.weight_element

    @property
    def fetch_cycles(self) -> float:
        """The cycles that it takes to read the weights from memory once."""
        return self.weight_bytes * self.tile.core.rates.cycles_per_missed_byte

    def cycles(self, pixels: int) -> float:
        tiles, singles = divmod(pixels, self.tile.pixels)
        return sum(
            count * (CALL_CYCLES + tiles * cycles(tile) + singles * cycles(replace(tile, pixels=1)))
            for count, tile in self.panels
        )


def tile_sizes(core: Core, microkernel: Microkernel, pixels: int, outputs: int) -> Iterator[tuple[int, int]]:
    """The tile sizes that fit in the registers and are worth comparing."""
    registers, most_pixels = (32, 8) if core.architecture == "aarch64" else (16, 6)
    if core.architecture == "armv7" and microkernel.input_registers == 1:
        most_pixels = 4  # A multiply by an int16 lane can encode only q0-q3.
    for channels in range(microkernel.channel_multiple, round_up(outputs, microkernel.channel_multiple) + 1):
        if channels % microkernel.channel_multiple == 0 and channels <= 8 * microkernel.lanes:
            per_pixel = channels / microkernel.channels_per_accumulator + microkernel.input_registers
            tallest = min(int((registers - microkernel.spare_registers) / per_pixel), most_pixels, pixels)
            for height in range(max(1, tallest - 2), tallest + 1):
                yield height, min(channels, outputs)


def tilings(gemm: Gemm, core: Core, pixels: int) -> list[Tiling]:
    return [
        Tiling(Tile(core, microkernel, height, channels, gemm.runs, gemm.epilogue), gemm.outputs)
        for microkernel in microkernels(gemm, core)
        for height, channels in tile_sizes(core, microkernel, pixels, gemm.outputs)
    ]


def cheapest(candidates: Iterable[Tiling], pixels: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        tile = tiling.tile
        # An out-of-order core hides loads from L1 but not from L2, so near ties go to the tile with fewer loads.
        loads_per_product = 1 / tile.pixels + tile.microkernel.lanes / tile.channels
        return tiling.cycles(pixels) * (1 + 0.05 * loads_per_product) + tiling.fetch_cycles

    return min(candidates, key=cost)
