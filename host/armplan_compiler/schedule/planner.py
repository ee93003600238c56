"""From a simplified graph to a schedule: kernels, buffers, stages and arena offsets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ..ir.graph import Graph
from ..ir.sizes import capacity
from ..limits import require_addressable
from .aliasing import assign_buffers
from .arena import OVERREAD, Arena, lay_out_arena
from .backend import Backend
from .buffers import Buffer
from .calls import StageCalls, lower_stage
from .costs import CostModel
from .goal import Goal
from .liveness import loop_ranges
from .program import Program, Repeat
from .stages import Stage, form_stages

FITS_IN_CACHE = 0.8
"""The share of the cache that a plan can fill and still find everything there in its next run."""

LEAST_BORROWED_BYTES = 16_384


@dataclass(frozen=True)
class Schedule:
    backend: Backend
    goal: Goal
    graph: Graph
    program: Program
    stages: Sequence[Stage]
    arena: Arena
    gpu_arena: Arena | None

    def calls(self) -> Iterator[StageCalls]:
        """Lowers one stage at a time, so that only that stage's packed weights need to be in memory."""
        return (lower_stage(stage) for stage in self.stages)

    @cached_property
    def loops(self) -> dict[Repeat, range]:
        """The indices of the stages that each loop repeats."""
        return loop_ranges(self.program, [stage.steps for stage in self.stages])

    def repeats(self, stage_index: int) -> int:
        """How many times a stage runs, which may depend on lengths."""
        return math.prod(loop.count for loop, stages in self.loops.items() if stage_index in stages)

    @cached_property
    def borrowed_input(self) -> Buffer | None:
        """The one large input, if steps can read it in the caller's memory instead of a copy in the arena."""
        program, inputs = self.program, list(self.program.inputs.values())
        if len(inputs) != 1 or program.state or self.gpu_arena or inputs[0].node.varies:
            return None
        is_returned = any(output.root is inputs[0] for output in program.outputs.values())
        return None if is_returned or inputs[0].node.nbytes < LEAST_BORROWED_BYTES else inputs[0]

    @property
    def arenas(self) -> list[Arena]:
        return [arena for arena in (self.arena, self.gpu_arena) if arena]

    @property
    def scratch_bytes(self) -> int:
        """For each thread."""
        return max((stage.scratch_bytes for stage in self.stages), default=0) + OVERREAD

    @property
    def arena_bytes(self) -> int:
        """The size of all activations and scratch memory, with one thread."""
        return require_addressable(sum(arena.size for arena in self.arenas) + self.scratch_bytes, "activations")

    @property
    def weight_bytes(self) -> int:
        """As the kernels state it, before any is packed. The file is smaller if layers have equal weights."""
        constants = {x.root.node for step in self.program.steps for x in step.inputs if x.root.node.data is not None}
        packed = sum(candidate.cost.weight_bytes for stage in self.stages for candidate in stage.candidates)
        return packed + sum(capacity(node.nbytes) for node in constants)


def make_schedule(graph: Graph, backend: Backend, goal: Goal | None = None) -> Schedule:
    model = CostModel(backend.core, goal or Goal())
    schedule = _schedule(graph, backend, model)
    if _fits_in_cache(schedule):
        # Larger weights then cost nothing, unless they are what pushes the plan out of the cache.
        cached = _schedule(graph, backend, replace(model, weights_stay_cached=True))
        return cached if _fits_in_cache(cached) else schedule
    return schedule


def _fits_in_cache(schedule: Schedule) -> bool:
    others = (schedule.goal.threads - 1) * schedule.scratch_bytes
    return schedule.arena_bytes + others + schedule.weight_bytes <= FITS_IN_CACHE * schedule.backend.core.l2_bytes


def _schedule(graph: Graph, backend: Backend, model: CostModel) -> Schedule:
    selection = backend.select_kernels(graph)
    program = assign_buffers(selection)
    stages = form_stages(program, model)
    arena = lay_out_arena(program, stages)
    gpu_arena = lay_out_arena(program, stages, on_gpu=True) if backend.accelerator else None
    return Schedule(backend, model.goal, selection.graph, program, stages, arena, gpu_arena)
