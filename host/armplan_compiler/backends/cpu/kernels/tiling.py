"""Chooses a GEMM's microkernel and tile size by their estimated cost, and packs its weight panels."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armplan_boards.cores import Core

from ....ir.graph import Array
from ....schedule.kernel import Field, Routine, Strides
from ..neon.conv_tile import Runs, Tile, cycles, generate, round_up
from ..neon.epilogues import Epilogue
from ..neon.microkernels import FloatByLane, Int8Dot, Int8PairwiseK2, Int8PairwiseK16, Microkernel, WideningByLane
from .filters import join_bytes, padded_to

# fmt: off
#                                              element bytes  depth  k_group  channels per  registers
#                                   name       input  weight                  accumulator   input  spare
FLOAT32_LANES     = FloatByLane(    "float32", 4,     4,      4,     1,       4,            1,     2)
FLOAT32_ARMV7     = FloatByLane(    "float32", 4,     4,      2,     1,       4,            0.5,   1)
FLOAT16_LANES     = FloatByLane(    "float16", 2,     2,      8,     1,       8,            1,     2)
INT8_LANES        = WideningByLane( "lanes",   1,     1,      8,     1,       4,            1,     2)
INT9_LANES        = WideningByLane( "lanes9",  1,     2,      8,     1,       4,            1,     2)
INT16_LANES       = WideningByLane( "lanes16", 2,     2,      8,     1,       4,            1,     2)
INT16_ARMV7       = WideningByLane( "lanes16", 2,     2,      4,     1,       4,            0.5,   1)
INT8_PAIRWISE_K2  = Int8PairwiseK2( "pairs2",  1,     1,      4,     2,       4,            2,     6)
INT8_PAIRWISE_K16 = Int8PairwiseK16("pairs16", 1,     1,      16,    16,      1,            1,     6)
INT8_DOT          = Int8Dot(        "dot",     1,     1,      16,    4,       4,            1,     2)
# fmt: on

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


def _tiles(core: Core, microkernel: Microkernel, pixels: int, outputs: int) -> Iterator[tuple[int, int]]:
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


def tilings(
    core: Core, microkernels: Sequence[Microkernel], runs: Runs, epilogue: Epilogue, pixels: int, outputs: int
) -> list[Tiling]:
    return [
        Tiling(Tile(core, microkernel, height, channels, runs, epilogue), outputs)
        for microkernel in microkernels
        for height, channels in _tiles(core, microkernel, pixels, outputs)
    ]


def cheapest(candidates: Iterable[Tiling], pixels: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        tile = tiling.tile
        # An out-of-order core hides loads from L1 but not from L2, so near ties go to the tile with fewer loads.
        loads_per_product = 1 / tile.pixels + tile.microkernel.lanes / tile.channels
        return tiling.cycles(pixels) * (1 + 0.05 * loads_per_product) + tiling.fetch_cycles

    return min(candidates, key=cost)


def panel_fields(
    tiling: Tiling, weights: Array, bias: Array, constants: Callable[[Array], Array], groups: int
) -> dict[str, Field]:
    """The members of an ap_conv_layer that describe its panels. Weights are [output channel, run, k]."""
    fields: dict[str, Field] = {"groups": groups, "tile_pixels": tiling.tile.pixels, "full_panels": tiling.panels[0][0]}
    packed, first = [], 0
    for member, (count, tile) in zip(("full", "narrow"), tiling.panels, strict=False):
        in_panel = np.minimum(np.arange(tile.padded_channels), tile.channels - 1)
        starts = np.add.outer(np.arange(groups) * tiling.outputs, first + np.arange(count) * tile.channels)
        channels = np.add.outer(starts.ravel(), in_panel)
        panels = join_bytes([*_bias_and_weights(tile, weights[channels], bias[channels]), constants(channels)])
        packed.append(panels.reshape(groups, -1))
        first += count * tile.channels
        fields[member] = {
            "tile": _routine(tile),
            "pixel": _routine(replace(tile, pixels=1)),
            "channels": tile.channels,
            "bytes": panels.shape[1],
        }
    return fields | {"weights": np.hstack(packed), "element_bytes": tiling.tile.epilogue.element}


def _bias_and_weights(tile: Tile, weights: Array, bias: Array) -> tuple[Array, Array]:
    microkernel = tile.microkernel
    k_groups = padded_to(weights, microkernel.k_group, axis=3).reshape(*bias.shape, -1, microkernel.k_group)
    parts = microkernel.lanes // microkernel.channels_per_accumulator
    return padded_to(bias[:, :, None], parts, axis=2), k_groups.transpose(0, 2, 1, 3)


def _routine(tile: Tile) -> Routine:
    return Routine(f"conv_{tile.microkernel.name}_{tile.pixels}x{tile.channels}", generate(tile))


def pixel_offsets(rows: int, width: int, source: Strides, output: Strides) -> Array:
    row, column = np.mgrid[:rows, :width]
    return np.stack([row * strides.row + column * strides.pixel for strides in (source, output)], -1).astype(np.int32)
