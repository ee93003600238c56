"""Chooses a GEMM's microkernel and tile size by their estimated cost."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from armplan_boards.cores import Core

from ..neon.conv_tile import Tile, cycles, round_up
from ..neon.microkernels import Microkernel
from ..neon.panel_readers import Storage
from ..neon.widen_panel import widening_cycles
from .gemm import FLOAT32_ARMV7, FLOAT32_LANES, Element, Gemm, microkernels

CALL_INSTRUCTIONS = 45
USUAL_PIXELS, MOST_TILE_PIXELS, MOST_NARROW_PIXELS = 64, 8, 8


def call_cycles(core: Core) -> float:
    """For each panel, in the C that calls its routine, and in the routine's entry and exit."""
    return CALL_INSTRUCTIONS * core.rates.cycles_per_instruction


@dataclass(frozen=True)
class Tiling:
    tile: Tile
    outputs: int
    """The total number of output channels. The last panel may have fewer channels than the tile."""

    storage: Storage | None = None
    """How the weights are stored, if the tile reads a widened copy of each panel."""

    @cached_property
    def panels(self) -> list[tuple[int, Tile]]:
        """How many panels there are of each width: the full ones, then the narrow one."""
        full, rest = divmod(self.outputs, self.tile.channels)
        return [(full, self.tile), *([(1, replace(self.tile, channels=rest))] if rest else [])]

    @property
    def panel_count(self) -> int:
        return -(-self.outputs // self.tile.channels)

    @property
    def description(self) -> str:
        return f"{self.tile.microkernel.name} {self.tile.pixels}x{self.tile.channels}" + (
            f" w{self.storage.bits}" if self.storage else ""
        )

    @cached_property
    def weight_bytes(self) -> int:
        tile = self.tile
        bits = self.storage.bits if self.storage else 8 * tile.microkernel.weight_element
        return self.outputs * (tile.depth * bits // 8 + 4 * self._blocks)

    @cached_property
    def scratch_bytes(self) -> int:
        """Room for a widened panel, with its biases, scales and constants."""
        tile = self.tile
        per_channel = tile.depth * tile.microkernel.weight_element + 4 * self._blocks + 32
        return tile.padded_channels * per_channel + 64 if self.storage else 0

    @property
    def _blocks(self) -> int:
        tile = self.narrow(self.tile)
        return tile.depth // tile.padded_length if tile.has_block_headers else 0

    def narrow(self, tile: Tile) -> Tile:
        """The tile of one pixel that reads the stored panel itself. One load may hold four values of k."""
        microkernel = FLOAT32_LANES if tile.microkernel == FLOAT32_ARMV7 else tile.microkernel
        return replace(tile, pixels=1, microkernel=microkernel, storage=self.storage)

    @cached_property
    def widen_from(self) -> int:
        """The fewest pixels for which widening a panel is faster than widening its weights for each pixel."""
        if not self.storage:
            return 0
        slower = (n for n in range(2, MOST_NARROW_PIXELS) if self._in_tiles(n) < self._in_registers(n))
        return next(slower, MOST_NARROW_PIXELS)

    @cached_property
    def fetch_cycles(self) -> float:
        """The cycles that it takes to read the weights from memory once."""
        return self.weight_bytes * self.tile.core.rates.cycles_per_missed_byte

    def cycles(self, pixels: int) -> float:
        return self._in_registers(pixels) if pixels < self.widen_from else self._in_tiles(pixels)

    def _in_tiles(self, pixels: int) -> float:
        tiles, singles = divmod(pixels, self.tile.pixels)
        per_call, widening, per_tile, per_single, _ = self._cycles_of_all_panels
        return per_call * (bool(tiles) + bool(singles)) + widening + tiles * per_tile + singles * per_single

    def _in_registers(self, pixels: int) -> float:
        per_call, *_, per_narrow_pixel = self._cycles_of_all_panels
        return per_call + pixels * per_narrow_pixel

    @cached_property
    def _cycles_of_all_panels(self) -> list[float]:
        """For a call, for widening, for a whole tile, for a single pixel, and for a pixel that reads stored weights."""

        def of_panel(tile: Tile) -> tuple[float, ...]:
            narrow = self.narrow(tile) if self.storage else None
            widening, narrow_pixel = (widening_cycles(narrow), cycles(narrow)) if narrow else (0, 0)
            return call_cycles(tile.core), widening, cycles(tile), cycles(replace(tile, pixels=1)), narrow_pixel

        parts = ([count * part for part in of_panel(tile)] for count, tile in self.panels)
        return list(map(sum, zip(*parts, strict=True)))


def tile_sizes(core: Core, microkernel: Microkernel, pixels: int, outputs: int) -> Iterator[tuple[int, int]]:
    """The tile sizes that fit in the registers and are worth comparing."""
    registers, most_pixels = (32, MOST_TILE_PIXELS) if core.architecture == "aarch64" else (16, 6)
    if core.architecture == "armv7" and microkernel.input_registers == 1:
        most_pixels = 4  # A multiply by an int16 lane can encode only q0-q3.
    for channels in range(microkernel.channel_multiple, round_up(outputs, microkernel.channel_multiple) + 1):
        if channels % microkernel.channel_multiple == 0 and channels <= 8 * microkernel.lanes:
            accumulators = channels / microkernel.channels_per_accumulator * microkernel.registers_per_accumulator
            per_pixel = accumulators + microkernel.input_registers
            tallest = min(int((registers - microkernel.spare_registers) / per_pixel), most_pixels, pixels)
            for height in range(max(1, tallest - 2), tallest + 1):
                yield height, min(channels, outputs)


def tilings(gemm: Gemm, core: Core, pixels: int) -> list[Tiling]:
    pixels = min(pixels, MOST_TILE_PIXELS)
    if not gemm.has_fixed_layout:
        return _tilings(gemm, core, pixels)
    usual = fixed_layout(gemm, core).tile
    alike = (x for x in _tilings(gemm, core, pixels) if x.tile.microkernel == usual.microkernel)
    return [option for option in alike if option.tile.channels == usual.channels]


@lru_cache(maxsize=256)
def fixed_layout(gemm: Gemm, core: Core) -> Tiling:
    """The tiling whose panels serve any number of pixels."""
    return cheapest(_tilings(gemm, core, MOST_TILE_PIXELS), USUAL_PIXELS)


@lru_cache(maxsize=256)
def _tilings(gemm: Gemm, core: Core, pixels: int) -> list[Tiling]:
    # Dequantizing in registers holds a scale and a zero point for each accumulator.
    is_short_of_registers = core.architecture == "armv7" and gemm.storage and gemm.weights is Element.FLOAT32
    return [
        Tiling(
            Tile(core, microkernel, height, channels, gemm.runs, gemm.epilogue, packing=gemm.packing),
            gemm.outputs,
            gemm.storage,
        )
        for microkernel in microkernels(gemm, core)
        for height, channels in tile_sizes(core, microkernel, pixels, gemm.outputs)
        if channels <= 12 or not is_short_of_registers
    ]


def cheapest(candidates: Iterable[Tiling], pixels: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        tile = tiling.tile
        # An out-of-order core hides loads from L1 but not from L2, so near ties go to the tile with fewer loads.
        loads_per_product = 1 / tile.pixels + tile.microkernel.lanes / tile.channels
        return tiling.cycles(pixels) * (1 + 0.05 * loads_per_product) + tiling.fetch_cycles

    return min(candidates, key=cost)
