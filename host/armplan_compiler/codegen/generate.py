"""From a schedule to a plan."""

import math
from dataclasses import replace
from pathlib import PurePath

from ..ir.sizes import capacities, capacity, varies
from ..limits import require_addressable
from ..schedule.arena import OVERREAD
from ..schedule.calls import StageCalls
from ..schedule.planner import Schedule
from ..schedule.stages import loop_stages
from .plan import Layer, LayerSizes, Plan
from .plan_c import PlanWriter


def generate_plan(schedule: Schedule) -> Plan:
    arenas = [arena for arena in (schedule.arena, schedule.gpu_arena) if arena]
    writer, loops = PlanWriter(schedule), loop_stages(schedule.program, schedule.stages)
    layers: list[Layer] = []
    scratch_bytes = OVERREAD
    for index, lowered in enumerate(schedule.calls()):
        around = [loop for loop, stages in loops.items() if index in stages]
        for loop in reversed(around):
            if index == loops[loop].start:
                writer.begin_loop(loop)
        writer.add_stage(lowered)
        for loop in around:
            if index == loops[loop][-1]:
                writer.end_loop(loop)
        repeats = math.prod(loop.count for loop in around)
        layers += _layers(
            lowered, index, sum(arena.live_bytes[index] for arena in arenas), schedule.backend.name, repeats
        )
        scratch_bytes = max(scratch_bytes, lowered.scratch_bytes + OVERREAD)
    arena_bytes = require_addressable(sum(arena.size for arena in arenas) + scratch_bytes, "activations")
    sources, weights = writer.finish(scratch_bytes)
    if schedule.backend.core.architecture == "armv7":
        require_addressable(arena_bytes + len(weights), "activations and weights together, on a 32-bit board,")
    kernels = tuple(sorted(PurePath(header).with_suffix(".c").name for header in writer.headers))
    varying = {index: LayerSizes(x.shape, x.macs) for index, x in enumerate(layers) if varies(*x.shape, x.macs)}
    at_capacity = tuple(replace(x, shape=capacities(x.shape), macs=capacity(x.macs)) for x in layers)
    return Plan(sources, kernels, weights, at_capacity, arena_bytes, scratch_bytes, schedule.backend.name, varying)


def _layers(lowered: StageCalls, stage_index: int, shared_bytes: int, backend: str, repeats: int) -> list[Layer]:
    return [
        Layer(
            name=step.node.name,
            kind=step.node.op.kind,
            kernel=call.variant or call.function.removeprefix("ap_"),
            shape=step.node.shape,
            dtype=step.node.dtype.name,
            macs=step.node.op.macs(step.node) * repeats,
            stage=stage_index,
            live_bytes=shared_bytes + lowered.scratch_bytes,
            backend=backend if step.kernel.reads_gpu and step.kernel.writes_gpu else "cpu",
        )
        for step, call in zip(lowered.stage.steps, lowered.calls, strict=True)
    ]
