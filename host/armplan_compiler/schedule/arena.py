"""Gives every buffer an offset in one arena. Buffers that are never live at once share their bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.graph import Array
from ..limits import require_addressable
from .buffers import Buffer
from .program import Program
from .stages import Stage, loop_stages

ALIGNMENT = 64
OVERREAD = 64
"""Kernels may read this many bytes past a buffer's end. It must equal the runtime's AP_OVERREAD."""


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


@dataclass(frozen=True)
class Arena:
    offsets: Mapping[Buffer, int]
    """The offset of each root buffer."""

    size: int
    live_bytes: Sequence[int]
    """The bytes in use during each stage."""

    def address(self, buffer: Buffer) -> int:
        return self.offsets[buffer.root] + buffer.start if buffer.node.size else 0


def lay_out_arena(program: Program, stages: Sequence[Stage], on_gpu: bool = False) -> Arena:
    """Places buffers greedily by size: the largest first, each at the lowest offset free for its whole live range."""
    live_ranges = _live_ranges(program, stages)
    here = (buffer for buffer in live_ranges if (buffer in program.gpu_buffers) == on_gpu)
    buffers = sorted(here, key=lambda buffer: -buffer.buffer_bytes)
    sizes = np.array([aligned(buffer.buffer_bytes) for buffer in buffers], np.int64)
    starts, ends = np.array([live_ranges[buffer] for buffer in buffers], np.int64).reshape(-1, 2).T
    offsets = np.zeros_like(sizes)
    live_bytes = np.zeros(len(stages), np.int64)
    for index, (size, start, end) in enumerate(zip(sizes, starts, ends, strict=True)):
        overlapping = np.flatnonzero((starts[:index] <= end) & (ends[:index] >= start))
        offsets[index] = _lowest_gap(offsets[overlapping], sizes[overlapping], size)
        live_bytes[start : end + 1] += size
    size = require_addressable(int((offsets + sizes).max(initial=0)) + OVERREAD, "activations")
    return Arena(dict(zip(buffers, offsets.tolist(), strict=True)), size, live_bytes.tolist())


def _live_ranges(program: Program, stages: Sequence[Stage]) -> dict[Buffer, tuple[int, int]]:
    """The first and last stage of each buffer. Inputs survive a run, so that it can be repeated."""
    lasting = [*program.inputs.values(), *program.state.values(), *filter(None, [program.lengths])]
    live_ranges = {buffer.root: (0, len(stages)) for buffer in lasting}

    def extend(buffer: Buffer, time: int) -> None:
        start, end = live_ranges.get(buffer, (time, time))
        live_ranges[buffer] = start, max(end, time)

    for time, stage in enumerate(stages):
        for buffer in (operand.root for step in stage.steps for operand in (*step.inputs, step.output)):
            if buffer not in stage.windows and buffer.node.data is None:
                extend(buffer, time)
    for buffer in program.outputs.values():
        extend(buffer.root, len(stages))
    for loop in loop_stages(program, stages).values():
        # A buffer that is live on the way into or out of a loop must last through all of every iteration.
        for buffer, (start, end) in live_ranges.items():
            if start < loop.start <= end or start < loop.stop <= end:
                live_ranges[buffer] = min(start, loop.start), max(end, loop[-1])
    return live_ranges


def _lowest_gap(offsets: Array, sizes: Array, size: int) -> int:
    order = np.argsort(offsets)
    gap_starts = np.maximum.accumulate(np.append(0, (offsets + sizes)[order]))
    fits = np.append(offsets[order] - gap_starts[:-1] >= size, True)
    return int(gap_starts[fits.argmax()])
