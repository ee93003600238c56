"""Generates an `ap_depthwise_row` of depthwise.h.

A tile is a few neighbouring pixels by one block of channels. Its accumulators stay in registers through all the
taps, and an input that the next tap needs again is loaded only once. For each block, the panel holds the bias, the
weights of each tap in the order of `Row.tap_groups`, and the epilogue's constants.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from itertools import groupby, product

from armplan_boards.cores import Core

from .aarch64 import AArch64
from .builder import NeonBuilder, Pointer
from .epilogues import Epilogue, OutputVector, batched
from .instructions import Register, instructions
from .microkernels import Accumulators
from .panel_readers import Panel
from .targets import new_function

DOT_TEMPORARIES = 6


class Arithmetic(Enum):
    """How a tile multiplies. The values appear in profiles."""

    FLOAT = "float"
    """A block is one vector of channels. Each pixel needs one accumulator and one input register."""

    INT8 = "int8 products"
    """A block is eight channels. Products are summed in int16 over a group of taps whose weights cannot overflow it,
    and then widened. Each pixel needs two accumulators, one register of products and one of input."""

    PAIRS = "paired products"
    """Like INT8, on two taps interleaved. Widening then adds neighbouring lanes, and needs no pipe that multiplies.
    Each pixel needs two accumulators, and each pair of taps in a row of the window a register for its weights."""

    INT16 = "int16 products"
    """A block is eight channels, whose weights need more than 8 bits. Each pixel needs two accumulators and one input
    register."""

    DOT = "dot products"
    """A block is eight channels. Up to four rows of an input column are interleaved, so that one dot product covers a
    column of the window. Each pixel needs two accumulators, and each column of the window two weight registers."""


@dataclass(frozen=True)
class Row:
    core: Core
    arithmetic: Arithmetic
    epilogue: Epilogue
    width: int
    channels: int
    tap_groups: tuple[tuple[int, ...], ...]
    """The taps, as byte offsets from the window's corner. For dot products, these are its first column's only.

    For paired products, each two in turn are a pair.
    """

    input_step: int
    output_step: int
    """Bytes from one output pixel to the next."""

    columns: tuple[int, ...] = (0,)
    """For dot products, the byte offsets of the window's columns."""

    row_bytes: int = 0
    """For paired products, the distance between the window's rows."""

    @property
    def lanes(self) -> int:
        return 16 // self.epilogue.element if self.arithmetic == Arithmetic.FLOAT else 4

    @property
    def block(self) -> int:
        return self.lanes if self.arithmetic == Arithmetic.FLOAT else 8

    @property
    def tile_pixels(self) -> int:
        if self.core.architecture == "aarch64":
            beside_weights = (32 - DOT_TEMPORARIES - 2 * len(self.columns)) // 2
            fitting = min(8, beside_weights) if self.arithmetic in (Arithmetic.DOT, Arithmetic.FLOAT) else 7
        else:
            fitting = 6 if self.arithmetic == Arithmetic.FLOAT else 4
        most = min(fitting, max(1, 200 // sum(map(len, self.tap_groups))))
        tiles = -(-self.width // most)
        dividing = [size for size in range(most - most // 3, most + 1) if self.width % size == 0]
        return max(dividing, default=-(-self.width // tiles))


@lru_cache(maxsize=256)
def generate(row: Row) -> str:
    neon = new_function(row.core)
    source, output, weights = map(neon.argument, range(3))
    blocks, last_channels = divmod(row.channels, row.block)

    def advance(pixels: int, channels: int) -> None:
        source.advance(pixels * row.input_step + channels * row.epilogue.element)
        output.advance(pixels * row.output_step + channels * row.epilogue.element)

    tiles, last_pixels = divmod(row.width, row.tile_pixels)
    for count, pixels in (tiles, row.tile_pixels), (1, last_pixels):
        if count and pixels:
            with neon.loop(count, [source, output]):
                panel = Panel(neon, neon.copy(weights))
                if blocks:
                    with neon.loop(blocks, [source, output, panel.pointer]):
                        _emit_tile(neon, row, source, output, panel, pixels, row.block)
                        advance(0, row.block)
                if last_channels:
                    _emit_tile(neon, row, source, output, panel, pixels, last_channels)
                advance(pixels, -blocks * row.block)
    return neon.render()


@lru_cache(maxsize=256)
def cycles(row: Row) -> float:
    """Estimates a row's cycles from the instructions of one tile of each width."""

    def of_tile(pixels: int) -> float:
        neon = new_function(row.core)
        source, output, panel = neon.argument(0), neon.argument(1), Panel(neon, neon.argument(2))
        with neon.loop(2, [source, output, panel.pointer]):
            _emit_tile(neon, row, source, output, panel, pixels, min(row.block, row.channels))
        return neon.pipeline.cycles(instructions(neon.block))

    tiles, last_pixels = divmod(row.width, row.tile_pixels)
    return -(-row.channels // row.block) * (tiles * of_tile(row.tile_pixels) + (last_pixels and of_tile(last_pixels)))


def _emit_tile(
    neon: NeonBuilder, row: Row, source: Pointer, output: Pointer, panel: Panel, pixels: int, channels: int
) -> None:
    loaded: dict[int, Register] = {}

    def inputs(tap: int) -> Iterator[Register]:
        nonlocal loaded
        earlier, loaded = loaded, {}
        for offset in range(tap, tap + pixels * row.input_step, row.input_step):
            if offset not in earlier:
                value = neon.load(source, offset, 16 if row.arithmetic == Arithmetic.FLOAT else 8)
                earlier[offset] = neon.widen(value, 0) if row.arithmetic == Arithmetic.INT16 else value
            loaded[offset] = earlier[offset]
            yield loaded[offset]

    neon.prefetch(source, row.tap_groups[-1][-1] + (pixels + 1) * row.input_step)
    if row.arithmetic == Arithmetic.DOT:
        accumulators = _accumulate_dot_products(neon, row, panel, pixels, source)
    elif row.arithmetic == Arithmetic.PAIRS:
        accumulators = _accumulate_pairs(neon, row, panel, pixels, source)
    else:
        accumulate = _accumulate_in_int16 if row.arithmetic == Arithmetic.INT8 else _accumulate_directly
        accumulators = accumulate(neon, row, panel, pixels, inputs)
    results = [
        OutputVector(accumulator, column, min(row.lanes, channels - first), output, pixel * row.output_step + first)
        for pixel, pixel_accumulators in enumerate(accumulators)
        for column, accumulator in enumerate(pixel_accumulators)
        if (first := column * row.lanes) < channels
    ]
    row.epilogue.write(neon, results, panel)


def _accumulate_directly(
    neon: NeonBuilder, row: Row, panel: Panel, pixels: int, inputs: Callable[[int], Iterator[Register]]
) -> Accumulators:
    accumulators = panel.bias_accumulators(pixels, row.block // row.lanes)
    for tap in (tap for tap_group in row.tap_groups for tap in tap_group):
        weights = panel.next()
        for pixel_accumulators, values in zip(accumulators, inputs(tap), strict=True):
            for half, accumulator in enumerate(pixel_accumulators):
                if row.arithmetic == Arithmetic.FLOAT:
                    neon.float_multiply_add(accumulator, values, weights, row.epilogue.element, None)
                else:
                    neon.multiply_add_16(accumulator, values, half, weights, None)
    return accumulators


def _accumulate_in_int16(
    neon: NeonBuilder, row: Row, panel: Panel, pixels: int, inputs: Callable[[int], Iterator[Register]]
) -> Accumulators:
    accumulators: list[Sequence[Register]] = [[panel.next(), panel.next()]] * pixels
    for tap_group in row.tap_groups:
        products: list[Register | None] = [None] * pixels
        for position, tap in enumerate(tap_group, 1):
            weights = panel.next(8)
            for pixel, values in enumerate(inputs(tap)):
                products[pixel] = partial = neon.multiply_8(products[pixel], values, weights)
                if position == len(tap_group):
                    accumulators[pixel] = [
                        neon.add_widened(accumulator, partial, half)
                        for half, accumulator in enumerate(accumulators[pixel])
                    ]
    return accumulators


def _accumulate_pairs(neon: NeonBuilder, row: Row, panel: Panel, pixels: int, source: Pointer) -> Accumulators:
    assert isinstance(neon, AArch64)
    accumulators = panel.bias_accumulators(pixels, 2)

    @lru_cache(maxsize=3)
    def loaded(offset: int) -> Register:
        return neon.load(source, offset, 8)

    @lru_cache(maxsize=5)
    def interleaved(first: int, second: int) -> Register:
        return neon.interleave(loaded(first), loaded(second), 0, 1)

    # The next pixel needs most of the same inputs for the groups that lie in the same rows.
    for _, same_rows in groupby(row.tap_groups, lambda taps: taps[0] // row.row_bytes):
        groups = [[(pair, panel.next()) for pair in batched(taps, 2)] for taps in same_rows]
        for (pixel, halves), group in product(enumerate(accumulators), groups):
            inputs = [interleaved(*(tap + pixel * row.input_step for tap in pair)) for pair, _ in group]
            for half, accumulator in enumerate(halves):
                products = None
                for values, (_, weights) in zip(inputs, group, strict=True):
                    products = neon.multiply_8(products, values, weights, half)
                assert products
                neon.add_pairs_16(accumulator, products)
    return accumulators


def _accumulate_dot_products(neon: NeonBuilder, row: Row, panel: Panel, pixels: int, source: Pointer) -> Accumulators:
    assert isinstance(neon, AArch64)
    accumulators = panel.bias_accumulators(pixels, 2)
    readers = defaultdict(list)
    for pixel, (index, column) in product(range(pixels), enumerate(row.columns)):
        readers[pixel * row.input_step + column].append((pixel, index))
    for taps in row.tap_groups:
        weights = [(panel.next(), panel.next()) for _ in row.columns]
        for offset in sorted(readers):
            values = [neon.load(source, offset + tap, 8) for tap in taps]
            # With fewer than four rows, the spare lanes may hold any bytes, because their weights are zero.
            pairs = [neon.interleave(pair[0], pair[-1], 0, 1) for pair in batched(values, 2)]
            for half in range(2):
                quads = neon.interleave(pairs[0], pairs[-1], half, 2)
                for pixel, index in readers[offset]:
                    neon.dot(accumulators[pixel][half], quads, weights[index][half], None)
    return accumulators
