"""Gives every buffer an offset in one arena. Buffers that are never live at once share their bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir.graph import Array
from ..limits import require_addressable
from .aliasing import Program
from .buffers import Tensor
from .stages import Stage

ALIGNMENT = 64
OVERREAD = 64
"""As AP_OVERREAD."""


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


@dataclass(frozen=True)
class Arena:
    offsets: Mapping[Tensor, int]
    """Of the buffers of root tensors."""

    size: int
    live_bytes: Sequence[int]
    """During each stage."""

    def address(self, tensor: Tensor) -> int:
        return self.offsets[tensor.root] + tensor.start if tensor.node.size else 0


def lay_out_arena(program: Program, stages: Sequence[Stage], on_gpu: bool = False) -> Arena:
    """Largest first, each at the lowest offset that is free for all its life."""
    lives = _lifetimes(program, stages)
    here = (buffer for buffer in lives if (buffer in program.gpu_buffers) == on_gpu)
    buffers = sorted(here, key=lambda buffer: -buffer.buffer_bytes)
    sizes = np.array([aligned(buffer.buffer_bytes) for buffer in buffers], np.int64)
    births, deaths = np.array([lives[buffer] for buffer in buffers], np.int64).reshape(-1, 2).T
    offsets = np.zeros_like(sizes)
    live_bytes = np.zeros(len(stages), np.int64)
    for index, (size, birth, death) in enumerate(zip(sizes, births, deaths, strict=True)):
        rivals = np.flatnonzero((births[:index] <= death) & (deaths[:index] >= birth))
        offsets[index] = _lowest_gap(offsets[rivals], sizes[rivals], size)
        live_bytes[birth : death + 1] += size
    size = require_addressable(int((offsets + sizes).max(initial=0)) + OVERREAD, "activations")
    return Arena(dict(zip(buffers, offsets.tolist(), strict=True)), size, live_bytes.tolist())


def _lifetimes(program: Program, stages: Sequence[Stage]) -> dict[Tensor, tuple[int, int]]:
    """The first and last stage of each buffer. Inputs survive a run, so that it can be repeated."""
    lives = {tensor: (0, len(stages)) for tensor in program.inputs.values()}

    def touch(buffer: Tensor, time: int) -> None:
        birth, death = lives.get(buffer, (time, time))
        lives[buffer] = birth, max(death, time)

    for time, stage in enumerate(stages):
        for buffer in (tensor.root for step in stage.steps for tensor in (*step.inputs, step.output)):
            if buffer not in stage.windows and buffer.node.data is None:
                touch(buffer, time)
    for tensor in program.outputs.values():
        touch(tensor.root, len(stages))
    return lives


def _lowest_gap(offsets: Array, sizes: Array, size: int) -> int:
    order = np.argsort(offsets)
    gap_starts = np.maximum.accumulate(np.append(0, (offsets + sizes)[order]))
    fits = np.append(offsets[order] - gap_starts[:-1] >= size, True)
    return int(gap_starts[fits.argmax()])
