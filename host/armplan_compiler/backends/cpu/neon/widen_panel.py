"""Generates the routine that copies a panel of narrow weights into the wide form that a tile of several pixels reads.

A tile could widen them itself, but would do so again for every few pixels.
"""

import math
from collections.abc import Callable
from functools import lru_cache

from .block_microkernels import BlockMicrokernel
from .builder import NeonBuilder
from .conv_tile import Job, Tile, open_panel
from .instructions import Loop, Register, instructions
from .microkernels import WideningByLane
from .panel_readers import DequantizingPanel
from .targets import new_function

UNROLLED_DEPTH = 16


def load_bytes(tile: Tile) -> int:
    """How many bytes of a 4-bit panel are loaded at a time."""
    return 8 if isinstance(tile.microkernel, WideningByLane) or tile.microkernel.weight_element == 4 else 16


@lru_cache(maxsize=256)
def generate_widening(tile: Tile, constant_bytes: int) -> str:
    """An `ap_tile` that reads the job's panel and writes its output. The epilogue's constants have that many bytes."""
    return _build(tile, constant_bytes).render()


@lru_cache(maxsize=4096)
def widening_cycles(tile: Tile) -> float:
    """For one panel, from the innermost loop, where nearly all the time goes."""
    neon = _build(tile, 0)
    block = neon.block
    while loops := [item for item in block if isinstance(item, Loop)]:
        block = loops[0].body
    code = list(instructions(block))
    stores = sum(instruction.kind.name.startswith("STORE") for instruction in code)
    wide_bytes = tile.depth * tile.padded_channels * tile.microkernel.weight_element
    return neon.pipeline.cycles(code) * wide_bytes / (stores * _store_bytes(tile))


def _store_bytes(tile: Tile) -> int:
    return 8 if isinstance(tile.microkernel, WideningByLane) else 16


def _build(tile: Tile, constant_bytes: int) -> NeonBuilder:
    neon, microkernel = new_function(tile.core), tile.microkernel
    job = neon.argument(0)
    panel, output = open_panel(neon, tile, neon.member(job, Job.PANEL)), neon.member(job, Job.OUTPUT)
    is_blockwise, size = isinstance(microkernel, BlockMicrokernel), _store_bytes(tile)

    def copy(count: int, read: Callable[[int], Register], size: int = 16) -> None:
        for index in range(count):
            neon.store(read(index), 0, size, output, 0)
            output.advance(size)

    copy(is_blockwise + tile.columns, lambda _: panel.next())
    blocks = tile.depth // tile.padded_length if tile.has_block_headers else 1
    step = math.gcd(tile.depth // blocks, UNROLLED_DEPTH)
    with neon.loop(blocks, [panel.pointer, output]):
        if is_blockwise or isinstance(panel, DequantizingPanel):
            panel.read_header()
        copy(is_blockwise * tile.columns, panel.scales)
        with neon.loop(tile.depth // blocks // step, [panel.pointer, panel.header, output]):
            copy(step * tile.padded_channels * microkernel.weight_element // size, lambda _: panel.weights(size), size)
    copy(constant_bytes // 16, lambda _: panel.next())
    return neon
