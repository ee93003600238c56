"""Gives every buffer an offset in one arena. Buffers that are never live at once share their bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.graph import Array
from ..limits import require_addressable
from .buffers import Buffer, aligned
from .liveness import Liveness
from .program import Program
from .stages import Stage

OVERREAD = 64
"""Kernels may read this many bytes past a buffer's end. It must equal the runtime's AP_OVERREAD."""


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
    windows = {buffer for stage in stages for buffer in stage.windows}
    live_ranges = Liveness(program, [stage.steps for stage in stages], windows).ranges
    here = (buffer for buffer in live_ranges if (buffer in program.gpu_buffers) == on_gpu)
    buffers = sorted(here, key=lambda buffer: -buffer.buffer_bytes)
    sizes = np.array([aligned(buffer.buffer_bytes) for buffer in buffers], np.int64)
    starts, ends = np.array([live_ranges[buffer] for buffer in buffers], np.int64).reshape(-1, 2).T
    offsets = np.zeros_like(sizes)
    live_bytes = np.zeros(len(stages), np.int64)
    for index, (size, start, end) in enumerate(zip(sizes, starts, ends, strict=True)):
        overlapping = np.flatnonzero((starts[:index] <= end) & (ends[:index] >= start))
        offsets[index] = _lowest_gap(offsets[overlapping], sizes[overlapping], size)
        live_bytes[max(start, 0) : end + 1] += size
    size = require_addressable(int((offsets + sizes).max(initial=0)) + OVERREAD, "activations")
    return Arena(dict(zip(buffers, offsets.tolist(), strict=True)), size, live_bytes.tolist())


def _lowest_gap(offsets: Array, sizes: Array, size: int) -> int:
    order = np.argsort(offsets)
    gap_starts = np.maximum.accumulate(np.append(0, (offsets + sizes)[order]))
    fits = np.append(offsets[order] - gap_starts[:-1] >= size, True)
    return int(gap_starts[fits.argmax()])
