"""Chooses the product and the tile for a matrix multiplication by their estimated cost, and packs its panels."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from armplan_boards.cores import Core

from ...graph import Array
from ..assembly.conv_tile import Runs, Tile, cycles, generate, round_up
from ..assembly.finishes import Finish
from ..assembly.pipelines import PIPELINES
from ..assembly.products import DeepPairs, DotProducts, FloatLanes, Product, ShallowPairs, WideningLanes
from ..kernel import Field, Routine, Strides
from .filters import join_bytes, padded_to

# fmt: off
#                                 name       input weight depth granule sums input_registers spare_registers
FLOAT32_LANES   = FloatLanes(    "float32",  4,    4,     4,    1,      4,   1,              2)
FLOAT32_ARMV7   = FloatLanes(    "float32",  4,    4,     2,    1,      4,   0.5,            1)
FLOAT16_LANES   = FloatLanes(    "float16",  2,    2,     8,    1,      8,   1,              2)
INT8_LANES      = WideningLanes( "lanes",    1,    1,     8,    1,      4,   1,              2)
INT9_LANES      = WideningLanes( "lanes9",   1,    2,     8,    1,      4,   1,              2)
INT16_LANES     = WideningLanes( "lanes16",  2,    2,     8,    1,      4,   1,              2)
INT16_ARMV7     = WideningLanes( "lanes16",  2,    2,     4,    1,      4,   0.5,            1)
SHALLOW_PAIRS   = ShallowPairs(  "pairs2",   1,    1,     4,    2,      4,   2,              6)
DEEP_PAIRS      = DeepPairs(     "pairs16",  1,    1,     16,   16,     1,   1,              6)
DOT_PRODUCTS    = DotProducts(   "dot",      1,    1,     16,   4,      4,   1,              2)
# fmt: on

CALL_CYCLES = 40

FEW_ROWS = 16
"""Below this, rows divide unevenly among threads, and a layer that is alone divides its panels instead."""


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    outputs: int
    """Channels in all, of which the last panel may have fewer than the tile."""

    @property
    def panels(self) -> list[tuple[int, Tile]]:
        """How many panels there are of each width: the full ones, then the narrow one."""
        full, rest = divmod(self.outputs, self.tile.channels)
        return [(full, self.tile), *([(1, replace(self.tile, channels=rest))] if rest else [])]

    @property
    def description(self) -> str:
        return f"{self.tile.product.name} {self.tile.pixels}x{self.tile.channels}"

    @property
    def weight_bytes(self) -> int:
        depth = self.tile.padded_length * math.prod(count for count, _ in self.tile.runs.grid)
        return self.outputs * depth * self.tile.product.weight_element

    @property
    def fetch_cycles(self) -> float:
        """To bring the weights from memory once."""
        return self.weight_bytes * PIPELINES[self.tile.core.tuning].miss_cycles_per_byte

    def cycles(self, pixels: int) -> float:
        tiles, singles = divmod(pixels, self.tile.pixels)
        return sum(
            count * (CALL_CYCLES + tiles * cycles(tile) + singles * cycles(replace(tile, pixels=1)))
            for count, tile in self.panels
        )


def _tiles(core: Core, product: Product, pixels: int, outputs: int) -> Iterator[tuple[int, int]]:
    """The tile sizes that fit in the registers and are worth comparing."""
    registers, most_pixels = (32, 8) if core.architecture == "aarch64" else (16, 6)
    if core.architecture == "armv7" and product.input_registers == 1:
        most_pixels = 4  # int16 lanes can come only from q0-q3
    for channels in range(product.channel_multiple, round_up(outputs, product.channel_multiple) + 1):
        if channels % product.channel_multiple == 0 and channels <= 8 * product.lanes:
            per_pixel = channels / product.sums_per_register + product.input_registers
            tallest = min(int((registers - product.spare_registers) / per_pixel), most_pixels, pixels)
            for height in range(max(1, tallest - 2), tallest + 1):
                yield height, min(channels, outputs)


def tilings(
    core: Core, products: Sequence[Product], runs: Runs, finish: Finish, pixels: int, outputs: int
) -> list[Tiling]:
    return [
        Tiling(Tile(core, product, height, channels, runs, finish), outputs)
        for product in products
        for height, channels in _tiles(core, product, pixels, outputs)
    ]


def cheapest(candidates: Iterable[Tiling], pixels: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        tile = tiling.tile
        # Loads that an out-of-order core hides from L1 are not free from L2, so near ties go to the squarer tile.
        loads_per_product = 1 / tile.pixels + tile.product.lanes / tile.channels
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
    return fields | {"weights": np.hstack(packed), "element_bytes": tiling.tile.finish.element}


def _bias_and_weights(tile: Tile, weights: Array, bias: Array) -> tuple[Array, Array]:
    product = tile.product
    granules = padded_to(weights, product.granule, axis=3).reshape(*bias.shape, -1, product.granule)
    parts = product.lanes // product.sums_per_register
    return padded_to(bias[:, :, None], parts, axis=2), granules.transpose(0, 2, 1, 3)


def _routine(tile: Tile) -> Routine:
    return Routine(f"conv_{tile.product.name}_{tile.pixels}x{tile.channels}", generate(tile))


def pixel_offsets(rows: int, width: int, source: Strides, output: Strides) -> Array:
    row, column = np.mgrid[:rows, :width]
    return np.stack([row * strides.row + column * strides.pixel for strides in (source, output)], -1).astype(np.int32)
