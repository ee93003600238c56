"""Generates an `ap_depthwise_row` of depthwise.h.

A tile is a few neighbouring pixels by one block of channels. Its sums stay in registers through all the taps, and
an input that the next tap needs again is loaded only once. The panel holds, for each block: the bias, the weights
of each tap in the row's order, and the finish's constants.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from itertools import product

from armplan_boards.cores import Core

from .aarch64 import AArch64
from .code import Register
from .finishes import Finish, Sums, batched
from .neon import Neon, Panel, Pointer
from .products import Grid
from .targets import new_function


class Form(Enum):
    FLOAT = "float"
    """A vector of channels. Registers: one of sums and one of input for each pixel."""

    BYTES = "int8 products"
    """Eight channels. Products add up in int16 over a chain of taps that the weights prove safe, and then widen.
    Registers: two of sums, one of products and one of input for each pixel."""

    SHORTS = "int16 products"
    """Eight channels, for weights that need more than 8 bits. Registers: two of sums and one of input."""

    DOT = "dot products"
    """Eight channels. Up to four rows of an input column are interleaved, so that a dot product takes a column of
    the window at once. Registers: two of sums for each pixel, two of weights for each column of the window."""


@dataclass(frozen=True)
class Row:
    core: Core
    form: Form
    finish: Finish
    width: int
    channels: int
    chains: tuple[tuple[int, ...], ...]
    """The taps, as bytes from the window's corner. For dot products, only those of its first column."""

    input_step: int
    output_step: int
    """Bytes from one output pixel to the next."""

    columns: tuple[int, ...] = (0,)
    """For dot products, the window's columns."""

    @property
    def lanes(self) -> int:
        return 16 // self.finish.element if self.form == Form.FLOAT else 4

    @property
    def block(self) -> int:
        return self.lanes if self.form == Form.FLOAT else 8

    @property
    def tile_pixels(self) -> int:
        if self.core.architecture == "aarch64":
            fitting = 8 if self.form in (Form.DOT, Form.FLOAT) else 7
        else:
            fitting = 6 if self.form == Form.FLOAT else 4
        most = min(fitting, max(1, 200 // sum(map(len, self.chains))))
        tiles = -(-self.width // most)
        dividing = [size for size in range(most - most // 3, most + 1) if self.width % size == 0]
        return max(dividing, default=-(-self.width // tiles))


@lru_cache(maxsize=256)
def generate(row: Row) -> str:
    neon = new_function(row.core)
    source, output, weights = map(neon.argument, range(3))
    blocks, last_channels = divmod(row.channels, row.block)

    def advance(pixels: int, channels: int) -> None:
        source.advance(pixels * row.input_step + channels * row.finish.element)
        output.advance(pixels * row.output_step + channels * row.finish.element)

    tiles, last_pixels = divmod(row.width, row.tile_pixels)
    for count, pixels in (tiles, row.tile_pixels), (1, last_pixels):
        if count and pixels:
            with neon.loop(count, [source, output]):
                panel = Panel(neon, neon.copy(weights))
                if blocks:
                    with neon.loop(blocks, [source, output, panel.pointer]):
                        _one_tile(neon, row, source, output, panel, pixels, row.block)
                        advance(0, row.block)
                if last_channels:
                    _one_tile(neon, row, source, output, panel, pixels, last_channels)
                advance(pixels, -blocks * row.block)
    return neon.render()


def _one_tile(neon: Neon, row: Row, source: Pointer, output: Pointer, panel: Panel, pixels: int, channels: int) -> None:
    loaded: dict[int, Register] = {}

    def inputs(tap: int) -> Iterator[Register]:
        nonlocal loaded
        earlier, loaded = loaded, {}
        for offset in range(tap, tap + pixels * row.input_step, row.input_step):
            if offset not in earlier:
                value = neon.load(source, offset, 16 if row.form == Form.FLOAT else 8)
                earlier[offset] = neon.widen(value, 0) if row.form == Form.SHORTS else value
            loaded[offset] = earlier[offset]
            yield loaded[offset]

    neon.prefetch(source, row.chains[-1][-1] + (pixels + 1) * row.input_step)
    if row.form == Form.DOT:
        sums = _dot_sums(neon, row, panel, pixels, source)
    else:
        sums = (_chained_sums if row.form == Form.BYTES else _wide_sums)(neon, row, panel, pixels, inputs)
    finished = [
        Sums(total, column, min(row.lanes, channels - first), output, pixel * row.output_step + first)
        for pixel, totals in enumerate(sums)
        for column, total in enumerate(totals)
        if (first := column * row.lanes) < channels
    ]
    row.finish.write(neon, finished, panel)


def _wide_sums(neon: Neon, row: Row, panel: Panel, pixels: int, inputs: Callable[[int], Iterator[Register]]) -> Grid:
    sums = panel.starting_sums(pixels, row.block // row.lanes)
    for tap in (tap for chain in row.chains for tap in chain):
        weights = panel.next()
        for totals, values in zip(sums, inputs(tap), strict=True):
            for half, total in enumerate(totals):
                if row.form == Form.FLOAT:
                    neon.float_multiply_add(total, values, weights, row.finish.element, None)
                else:
                    neon.multiply_add_16(total, values, half, weights, None)
    return sums


def _chained_sums(neon: Neon, row: Row, panel: Panel, pixels: int, inputs: Callable[[int], Iterator[Register]]) -> Grid:
    sums: list[Sequence[Register]] = [[panel.next(), panel.next()]] * pixels
    for chain in row.chains:
        products: list[Register | None] = [None] * pixels
        for place, tap in enumerate(chain, 1):
            weights = panel.next(8)
            for pixel, values in enumerate(inputs(tap)):
                products[pixel] = chained = neon.multiply_8(products[pixel], values, weights)
                if place == len(chain):
                    sums[pixel] = [neon.add_widened(total, chained, half) for half, total in enumerate(sums[pixel])]
    return sums


def _dot_sums(neon: Neon, row: Row, panel: Panel, pixels: int, source: Pointer) -> Grid:
    assert isinstance(neon, AArch64)
    sums = panel.starting_sums(pixels, 2)
    readers = defaultdict(list)
    for pixel, (index, column) in product(range(pixels), enumerate(row.columns)):
        readers[pixel * row.input_step + column].append((pixel, index))
    for taps in row.chains:
        weights = [(panel.next(), panel.next()) for _ in row.columns]
        for offset in sorted(readers):
            values = [neon.load(source, offset + tap, 8) for tap in taps]
            # Where rows are lacking, any bytes will do: their weights are zero.
            pairs = [neon.interleave(pair[0], pair[-1], 0, 1) for pair in batched(values, 2)]
            for half in range(2):
                quads = neon.interleave(pairs[0], pairs[-1], half, 2)
                for pixel, index in readers[offset]:
                    neon.dot(sums[pixel][half], quads, weights[index][half], None)
    return sums
