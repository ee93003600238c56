"""Generates an `ap_tile` of conv.h: for each tile of pixels, start from the bias, multiply, finish."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import lru_cache

from armplan_boards.cores import Core

from .aarch64 import AArch64
from .code import instructions
from .finishes import Finish, Sums
from .neon import Neon, Panel, Pointer
from .products import Grid, Product
from .targets import new_function

UNROLLED_INSTRUCTIONS = 260
"""Long enough to hide a loop's start and end on in-order cores, short enough to leave the code cache alone."""

OFFSETS_BYTES = 8


class Job(IntEnum):
    """The members of ap_tile_job."""

    INPUT = 0
    OUTPUT = 1
    PANEL = 2
    OFFSETS = 3
    TILES = 4
    CORRECTIONS = 5


@dataclass(frozen=True)
class Runs:
    """What one output pixel reads: runs of `length` contiguous elements, on a grid of (count, stride in bytes)."""

    grid: tuple[tuple[int, int], ...]
    length: int


@dataclass(frozen=True)
class Tile:
    """A panel for it holds a bias for each register of a row of sums, the weights, and the finish's constants."""

    core: Core
    product: Product
    pixels: int
    channels: int
    runs: Runs
    finish: Finish
    corrected: bool = False

    @property
    def padded_channels(self) -> int:
        return round_up(self.channels, self.product.channel_multiple)

    @property
    def padded_length(self) -> int:
        return round_up(self.runs.length, self.product.granule)

    @property
    def columns(self) -> int:
        return self.padded_channels // self.product.sums_per_register


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


@lru_cache(maxsize=1024)
def generate(tile: Tile) -> str:
    neon = new_function(tile.core)
    job = neon.argument(0)
    offsets = neon.member(job, Job.OFFSETS)
    corrections = neon.member(job, Job.CORRECTIONS) if tile.corrected else None
    with neon.loop(neon.member(job, Job.TILES).register, [offsets, corrections] if corrections else [offsets]):
        _one_tile(neon, tile, job, offsets, corrections)
    return neon.render()


@lru_cache(maxsize=4096)
def cycles(tile: Tile) -> float:
    """An estimate for one tile, cheap enough to compare dozens for each layer."""
    whole_steps, remainder = divmod(tile.padded_length, tile.product.depth)
    run = sum(
        count * _step_cost(tile.core, tile.product, tile.pixels, tile.columns, depth)[1]
        for count, depth in ((whole_steps, tile.product.depth), (1, remainder))
        if depth
    )
    return run * math.prod(count for count, _ in tile.runs.grid) + _overhead(replace(tile, runs=Runs((), 0)))


@lru_cache(maxsize=4096)
def _overhead(empty: Tile) -> float:
    neon = new_function(empty.core)
    _one_tile(neon, empty, neon.argument(0), neon.argument(1), None)
    return neon.pipeline.cycles(instructions(neon.block)) + 8 * neon.pipeline.in_order


@lru_cache(maxsize=4096)
def _step_cost(core: Core, product: Product, pixels: int, columns: int, depth: int) -> tuple[int, float]:
    """Instructions and cycles."""
    neon = new_function(core)
    sums = [[neon.vector(16) for _ in range(columns)] for _ in range(pixels)]
    product.step(neon, sums, [neon.argument(0) for _ in sums], Panel(neon, neon.argument(1)), depth)
    code = list(instructions(neon.block))
    return len(code), neon.pipeline.cycles(code)


def _one_tile(neon: Neon, tile: Tile, job: Pointer, offsets: Pointer, corrections: Pointer | None) -> None:
    def pixel_pointers(member: Job) -> list[Pointer]:
        base = neon.member(job, member)
        return [neon.displaced(base, offsets, OFFSETS_BYTES * pixel + 4 * member) for pixel in range(tile.pixels)]

    panel = Panel(neon, neon.member(job, Job.PANEL))
    pixels = pixel_pointers(Job.INPUT)
    sums = panel.starting_sums(tile.pixels, tile.columns)
    _multiply(neon, tile, sums, pixels, panel)
    totals = [tile.product.total(neon, row) for row in sums]
    if corrections:
        assert isinstance(neon, AArch64)
        for pixel, row in enumerate(totals):
            correction = neon.load_splat(corrections, 4 * pixel, 4)
            totals[pixel] = [neon.add_32(total, correction) for total in row]
        corrections.advance(4 * tile.pixels)
    lanes = tile.product.lanes
    finished = [
        Sums(total, column, min(lanes, tile.channels - first), output, first * tile.finish.element)
        for row, output in zip(totals, pixel_pointers(Job.OUTPUT), strict=True)
        for column, total in enumerate(row)
        if (first := column * lanes) < tile.channels
    ]
    tile.finish.write(neon, finished, panel)
    offsets.advance(OFFSETS_BYTES * tile.pixels)


def _multiply(neon: Neon, tile: Tile, sums: Grid, pixels: Sequence[Pointer], panel: Panel) -> None:
    product = tile.product
    step_instructions, _ = _step_cost(tile.core, product, tile.pixels, tile.columns, product.depth)
    unrolled_depth = max(1, round(UNROLLED_INSTRUCTIONS / step_instructions)) * product.depth

    def advance(distance: int) -> None:
        for pixel in pixels:
            pixel.advance(distance)

    def repeat(count: int, depth: int, body: Callable[[], None]) -> None:
        """`count` bodies of `depth` k each, as many of them unrolled as is wise."""
        most = max(1, unrolled_depth // max(depth, 1))
        unroll = max(range(1, most + 1), key=lambda size: (count % size == 0 and 2 * size > most, size))
        trips = count // unroll if count > most + most // 2 else 0
        if trips:
            with neon.loop(trips, [*pixels, panel.pointer]):
                for pixel in pixels:
                    neon.prefetch(pixel, 2 * neon.line_bytes)
                for _ in range(unroll):
                    body()
        for _ in range(count - trips * unroll):
            body()

    def step(depth: int = product.depth) -> None:
        product.step(neon, sums, pixels, panel, depth)
        advance(depth * product.input_element)

    def walk(grid: Sequence[tuple[int, int]], stride: int) -> None:
        """Multiplies all the runs of a grid, and leaves the pixels `stride` bytes further on."""
        if grid:
            (count, inner_stride), *inner = grid
            depth = tile.padded_length * math.prod(count for count, _ in inner)
            repeat(count, depth, lambda: walk(inner, inner_stride))
            advance(stride - count * inner_stride)
        else:
            whole_steps, remainder = divmod(tile.padded_length, product.depth)
            repeat(whole_steps, product.depth, step)
            if remainder:
                step(remainder)
            advance(stride - tile.padded_length * product.input_element)

    walk(tile.runs.grid, 0)
