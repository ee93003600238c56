"""Generates a GEMM microkernel, the `ap_tile` of conv.h.

For each tile of pixels, it loads the bias into the accumulators, runs the loop over k, and applies the epilogue.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from functools import lru_cache

from armplan_boards.cores import Core

from .block_microkernels import BlockMicrokernel
from .builder import NeonBuilder, Pointer
from .epilogues import Clamp, Epilogue, OutputVector
from .instructions import Register, instructions
from .microkernels import Accumulators, FloatByLane, Microkernel
from .panel_readers import DequantizingPanel, HalfPanel, NibblePanel, Panel, Storage
from .targets import new_function

AARCH64_VECTORS = 32
UNROLLED_INSTRUCTIONS = 260
"""An unrolled body of this length hides the loop's overhead on in-order cores, and spares the instruction cache."""

OFFSETS_BYTES = 8
DEPTH_STEP = 8


class Job(IntEnum):
    """The members of ap_tile_job."""

    INPUT = 0
    OUTPUT = 1
    PANEL = 2
    OFFSETS = 3
    TILES = 4
    CORRECTIONS = 5
    DEPTH_STEPS = 6
    ADDENDS = 7


class Packing(Enum):
    """When the second operand is packed. Panels that are packed at run time have no bias."""

    WHEN_COMPILING = auto()
    AT_RUN_TIME = auto()
    AT_RUN_TIME_ANY_DEPTH = auto()
    """The job gives the length of the one run, in steps of DEPTH_STEP. `Runs.length` serves only for estimates."""


@dataclass(frozen=True)
class Runs:
    """The input of one output pixel: runs of `length` contiguous elements, in loops of (count, stride in bytes)."""

    grid: tuple[tuple[int, int], ...]
    length: int


@dataclass(frozen=True)
class PanelPart:
    """The weights that a tile multiplies, if those are not all. They are counted in values of k."""

    first: int
    strides: tuple[int, ...]
    """From one run to the next, in each loop of the tile's runs."""

    depth: int
    """Of the whole panel."""

    bias: int
    biases: int
    """The panel starts with this many sets of biases, and the tile takes the one at index `bias`."""


@dataclass(frozen=True)
class Tile:
    """The block of pixels and output channels that a microkernel computes in registers.

    Its weight panel holds a bias vector for each column of accumulators, the weights, and the epilogue's constants.
    """

    core: Core
    microkernel: Microkernel
    pixels: int
    channels: int
    runs: Runs
    epilogue: Epilogue
    packing: Packing = field(default=Packing.WHEN_COMPILING, kw_only=True)
    corrected: bool = False
    """Whether to add a correction for each pixel, which undoes an offset that was subtracted from the weights."""

    storage: Storage | None = None
    """How the panel stores the weights, if in fewer bits than the microkernel multiplies."""

    part: PanelPart | None = None
    addend_stride: int = 0
    """If not 0, a dense tensor of partial sums is added, whose pixels are this many bytes apart."""

    @property
    def has_block_headers(self) -> bool:
        """Whether the panel has a header before the weights of each run."""
        return isinstance(self.microkernel, BlockMicrokernel) or bool(self.storage and self.storage.in_blocks)

    @property
    def padded_channels(self) -> int:
        return round_up(self.channels, self.microkernel.channel_multiple)

    @property
    def padded_length(self) -> int:
        return round_up(self.runs.length, self.microkernel.k_group)

    @property
    def multiplied_length(self) -> int:
        return round_up(self.runs.length, self.microkernel.k_multiple)

    @property
    def depth(self) -> int:
        """How many weights each output channel has in the panel."""
        return self.padded_length * math.prod(count for count, _ in self.runs.grid)

    @property
    def columns(self) -> int:
        return self.padded_channels // self.microkernel.channels_per_accumulator


def round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


@lru_cache(maxsize=1024)
def generate(tile: Tile) -> str:
    neon = new_function(tile.core)
    job = neon.argument(0)
    offsets = neon.member(job, Job.OFFSETS)
    corrections = neon.member(job, Job.CORRECTIONS) if tile.corrected else None
    addends = neon.member(job, Job.ADDENDS) if tile.addend_stride else None
    with neon.loop(neon.member(job, Job.TILES).register, list(filter(None, [offsets, corrections, addends]))):
        _emit_tile(neon, tile, job, offsets, corrections, addends)
    return neon.render()


@lru_cache(maxsize=4096)
def cycles(tile: Tile) -> float:
    """Estimates one tile's cycles without generating it, so that dozens can be compared for each layer."""
    whole_steps, remainder = divmod(tile.multiplied_length, tile.microkernel.depth)
    run = sum(
        count * _step_cost(_without_shape(tile), depth)[1]
        for count, depth in ((whole_steps, tile.microkernel.depth), (1, remainder))
        if depth
    )
    return run * math.prod(count for count, _ in tile.runs.grid) + _overhead(replace(tile, runs=Runs((), 0)))


@lru_cache(maxsize=4096)
def _overhead(empty: Tile) -> float:
    neon = new_function(empty.core)
    _emit_tile(neon, empty, neon.argument(0), neon.argument(1), None, neon.argument(2) if empty.addend_stride else None)
    return neon.pipeline.cycles(instructions(neon.block)) + 8 * neon.pipeline.in_order


def _without_shape(tile: Tile) -> Tile:
    """Only what a step depends on, so that layers share their estimates."""
    return Tile(
        tile.core, tile.microkernel, tile.pixels, tile.padded_channels, Runs((), 0), Clamp(4), False, tile.storage
    )


@lru_cache(maxsize=4096)
def _step_cost(tile: Tile, depth: int) -> tuple[int, float]:
    """Returns the instruction count and the cycles of one step over k."""
    neon = new_function(tile.core)
    panel = open_panel(neon, tile, neon.argument(1))
    panel.read_header()
    neon.block.clear()
    accumulators = [[neon.vector(16) for _ in range(tile.columns)] for _ in range(tile.pixels)]
    tile.microkernel.step(neon, accumulators, [neon.argument(0) for _ in accumulators], panel, depth)
    code = list(instructions(neon.block))
    return len(code), neon.pipeline.cycles(code) + _split_load_stalls(tile, depth) * neon.pipeline.split_loads


def _split_load_stalls(tile: Tile, depth: int) -> int:
    """A split load of weights needs a third register to finish early. With two, the multiplies wait a cycle for it."""
    weight_registers = AARCH64_VECTORS - tile.pixels * (tile.columns + 1)
    return tile.columns * depth if isinstance(tile.microkernel, FloatByLane) and weight_registers < 3 else 0


def open_panel(neon: NeonBuilder, tile: Tile, pointer: Pointer) -> Panel:
    if tile.storage is None:
        return Panel(neon, pointer, tile.columns)
    if tile.storage.bits == 16:
        return HalfPanel(neon, pointer, tile.columns)
    if isinstance(tile.microkernel, FloatByLane):
        return DequantizingPanel(neon, pointer, tile.columns, tile.storage)
    return NibblePanel(neon, pointer, tile.columns, tile.storage, tile.microkernel.k_group)


def _emit_tile(
    neon: NeonBuilder, tile: Tile, job: Pointer, offsets: Pointer, corrections: Pointer | None, addends: Pointer | None
) -> None:
    def pixel_pointers(member: Job) -> list[Pointer]:
        base = neon.member(job, member)
        return [
            neon.add_table_offset(base, offsets, OFFSETS_BYTES * pixel + 4 * member) for pixel in range(tile.pixels)
        ]

    panel = open_panel(neon, tile, neon.member(job, Job.PANEL))
    if isinstance(tile.microkernel, BlockMicrokernel):
        panel.start = neon.copy(panel.pointer)
        panel.pointer.advance(16)
    pixels = pixel_pointers(Job.INPUT)
    if tile.packing == Packing.WHEN_COMPILING:
        accumulators = _bias_accumulators(tile, panel)
    else:
        accumulators = [[neon.splat(0, 1) for _ in range(tile.columns)] for _ in pixels]
    if isinstance(panel, DequantizingPanel) and not tile.has_block_headers:
        panel.read_header()
    if tile.packing == Packing.AT_RUN_TIME_ANY_DEPTH and tile.runs.length:
        with neon.loop(neon.member(job, Job.DEPTH_STEPS).register, [*pixels, panel.pointer]):
            _emit_k_loop(neon, replace(tile, runs=Runs((), DEPTH_STEP)), accumulators, pixels, panel)
            for source in pixels:
                source.advance(DEPTH_STEP * tile.microkernel.input_element)
    else:
        _emit_k_loop(neon, tile, accumulators, pixels, panel)
    for source in pixels:
        source.advance(tile.padded_length)
    reduced = [tile.microkernel.reduce(neon, row) for row in accumulators]
    if corrections:
        for pixel, row in enumerate(reduced):
            correction = neon.load_splat(corrections, 4 * pixel, 4)
            reduced[pixel] = [neon.add_32(accumulator, correction) for accumulator in row]
        corrections.advance(4 * tile.pixels)
    if addends:
        are_floats = isinstance(tile.microkernel, FloatByLane)
        for pixel, row in enumerate(reduced):
            reduced[pixel] = [neon.add_32(x, neon.load(addends, 16 * i, 16), are_floats) for i, x in enumerate(row)]
            addends.advance(tile.addend_stride)
    lanes, element = tile.microkernel.lanes, tile.epilogue.element
    results = [
        OutputVector(accumulator, column, min(lanes, tile.channels - first), output, first * element, input_end)
        for row, output, input_end in zip(reduced, pixel_pointers(Job.OUTPUT), pixels, strict=True)
        for column, accumulator in enumerate(row)
        if (first := column * lanes) < tile.channels
    ]
    tile.epilogue.write(neon, results, panel)
    offsets.advance(OFFSETS_BYTES * tile.pixels)


def _bias_accumulators(tile: Tile, panel: Panel) -> list[list[Register]]:
    before, after = (tile.part.bias, tile.part.biases - 1 - tile.part.bias) if tile.part else (0, 0)
    panel.pointer.advance(16 * tile.columns * before)
    accumulators = panel.bias_accumulators(tile.pixels, tile.columns)
    panel.pointer.advance(16 * tile.columns * after)
    return accumulators


def _emit_k_loop(
    neon: NeonBuilder, tile: Tile, accumulators: Accumulators, pixels: Sequence[Pointer], panel: Panel
) -> None:
    microkernel = tile.microkernel
    step_instructions, _ = _step_cost(_without_shape(tile), microkernel.depth)
    unrolled_depth = max(1, round(UNROLLED_INSTRUCTIONS / step_instructions)) * microkernel.depth

    def input_bytes(depth: int) -> int:
        return depth * microkernel.input_step_bytes // microkernel.depth

    def advance(distance: int) -> None:
        for pixel in pixels:
            pixel.advance(distance)

    def repeat(count: int, depth: int, body: Callable[[], None]) -> None:
        """Emits the body `count` times, unrolled to about UNROLLED_INSTRUCTIONS. Each covers `depth` values of k."""
        most = max(1, unrolled_depth // max(depth, 1))
        unroll = max(range(1, most + 1), key=lambda size: (count % size == 0 and 2 * size > most, size))
        trips = count // unroll if count > most + most // 2 else 0
        if trips:
            with neon.loop(trips, [*pixels, panel.pointer, panel.header]):
                for pixel in pixels:
                    neon.prefetch(pixel, 2 * neon.line_bytes)
                for _ in range(unroll):
                    body()
        for _ in range(count - trips * unroll):
            body()

    def step(depth: int = microkernel.depth) -> None:
        microkernel.step(neon, accumulators, pixels, panel, depth)
        advance(input_bytes(depth))

    def skip_weights(depth: int) -> None:
        panel.pointer.advance(depth * tile.padded_channels * microkernel.weight_element)

    def walk(grid: Sequence[tuple[int, int]], stride: int, weight_strides: Sequence[int]) -> None:
        """Multiplies all the runs of a grid, and leaves the pixels `stride` bytes further on.

        For a part of a panel, `weight_strides` has the like distance for the weights, and then those of the grid.
        """
        if grid:
            (count, inner_stride), *inner = grid
            depth = tile.padded_length * math.prod(count for count, _ in inner)
            repeat(count, depth, lambda: walk(inner, inner_stride, weight_strides[1:]))
            advance(stride - count * inner_stride)
            skip_weights(weight_strides[0] - count * weight_strides[1] if weight_strides else 0)
        else:
            if tile.has_block_headers:
                panel.read_header()
            whole_steps, remainder = divmod(tile.multiplied_length, microkernel.depth)
            repeat(whole_steps, microkernel.depth, step)
            if remainder:
                step(remainder)
            advance(stride - input_bytes(tile.multiplied_length))
            skip_weights(weight_strides[0] - tile.padded_length if weight_strides else 0)

    if neon.pipeline.in_order and 0 < tile.depth <= unrolled_depth + unrolled_depth // 2:
        # No loop will prefetch for so short a tile. The pixels of a later one usually follow those of this.
        neon.prefetch(pixels[-1], 2 * tile.pixels * input_bytes(tile.padded_length))
    part = tile.part
    skip_weights(part.first if part else 0)
    walk(tile.runs.grid, 0, (part.depth - part.first, *part.strides) if part else ())
