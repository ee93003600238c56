"""From a simplified graph to a schedule: kernels, buffers, stages and arena offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..ir.graph import Graph
from .aliasing import assign_buffers
from .arena import Arena, lay_out_arena
from .backend import Backend
from .calls import StageCalls, lower_stage
from .program import Program
from .stages import Stage, form_stages


@dataclass(frozen=True)
class Schedule:
    backend: Backend
    graph: Graph
    program: Program
    stages: Sequence[Stage]
    arena: Arena
    gpu_arena: Arena | None

    def calls(self) -> Iterator[StageCalls]:
        """Lowers one stage at a time, so that only that stage's packed weights need to be in memory."""
        return (lower_stage(stage, self.backend.core) for stage in self.stages)


def make_schedule(graph: Graph, backend: Backend) -> Schedule:
    selection = backend.select_kernels(graph)
    program = assign_buffers(selection)
    stages = form_stages(program, backend.core)
    arena = lay_out_arena(program, stages)
    gpu_arena = lay_out_arena(program, stages, on_gpu=True) if backend.accelerator else None
    return Schedule(backend, selection.graph, program, stages, arena, gpu_arena)
