"""From a simplified graph to a plan: storage, stages, arena, kernel calls, C."""

from pathlib import PurePath

from armplan_boards.cores import Core

from ..backends.batches import split_batches
from ..backends.half_precision import to_half_precision
from ..codegen.plan import Layer, Plan
from ..codegen.plan_c import PlanWriter
from ..ir.graph import Graph
from ..limits import require_addressable
from .aliasing import Program, assign_storage
from .arena import OVERREAD, lay_out_arena
from .calls import StageCalls, lower_stage
from .stages import form_stages


def make_plan(graph: Graph, core: Core) -> Plan:
    graph = split_batches(to_half_precision(graph, core) if graph.half_precision else graph)
    return plan_program(graph, assign_storage(graph, core), core)


def plan_program(graph: Graph, program: Program, core: Core, backend: str = "cpu") -> Plan:
    stages = form_stages(program, core)
    arena = lay_out_arena(program, stages)
    gpu_arena = None if backend == "cpu" else lay_out_arena(program, stages, on_gpu=True)
    arenas = [arena, gpu_arena] if gpu_arena else [arena]
    writer = PlanWriter(graph, program, arena, core, gpu_arena)
    layers: list[Layer] = []
    scratch_bytes = OVERREAD
    for index, stage in enumerate(stages):
        lowered = lower_stage(stage, core)
        writer.add_stage(lowered)
        layers += _layers(lowered, index, sum(one.live_bytes[index] for one in arenas))
        scratch_bytes = max(scratch_bytes, lowered.scratch_bytes + OVERREAD)
    arena_bytes = require_addressable(sum(one.size for one in arenas) + scratch_bytes, "activations")
    sources, weights = writer.finish(scratch_bytes)
    if core.architecture == "armv7":
        require_addressable(arena_bytes + len(weights), "activations and weights together, on a 32-bit board,")
    kernels = tuple(sorted(PurePath(header).with_suffix(".c").name for header in writer.headers))
    return Plan(sources, kernels, weights, tuple(layers), arena_bytes, scratch_bytes, backend)


def _layers(lowered: StageCalls, stage_index: int, shared_bytes: int) -> list[Layer]:
    return [
        Layer(
            name=step.node.name,
            kind=step.node.op.kind,
            kernel=call.variant or call.function.removeprefix("ap_"),
            shape=step.node.shape,
            dtype=step.node.dtype.name,
            macs=step.node.op.macs(step.node),
            stage=stage_index,
            live_bytes=shared_bytes + lowered.scratch_bytes,
            backend="opencl" if step.kernel.reads_gpu and step.kernel.writes_gpu else "cpu",
        )
        for step, call in zip(lowered.stage.steps, lowered.calls, strict=True)
    ]
