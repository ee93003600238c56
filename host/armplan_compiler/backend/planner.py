"""From a simplified graph to a plan: storage, stages, arena, kernel calls, C."""

from pathlib import PurePath

from armplan_boards.cores import Core

from ..graph import Graph
from .arena import OVERREAD, lay_out_arena, require_addressable
from .batches import split_batches
from .calls import StageCalls, lower_stage
from .emit import PlanWriter
from .half_precision import to_half_precision
from .plan import Layer, Plan
from .stages import form_stages
from .storage import assign_storage


def make_plan(graph: Graph, core: Core) -> Plan:
    graph = split_batches(to_half_precision(graph, core) if graph.half_precision else graph)
    program = assign_storage(graph, core)
    stages = form_stages(program, core)
    arena = lay_out_arena(program, stages)
    writer = PlanWriter(graph, program, arena, core)
    layers: list[Layer] = []
    scratch_bytes = OVERREAD
    for index, stage in enumerate(stages):
        lowered = lower_stage(stage, core)
        writer.add_stage(lowered)
        layers += _layers(lowered, index, arena.live_bytes[index])
        scratch_bytes = max(scratch_bytes, lowered.scratch_bytes + OVERREAD)
    arena_bytes = require_addressable(arena.size + scratch_bytes, "activations")
    sources, weights = writer.finish(scratch_bytes)
    kernels = tuple(sorted(PurePath(header).with_suffix(".c").name for header in writer.headers))
    return Plan(sources, kernels, weights, tuple(layers), arena_bytes, scratch_bytes)


def _layers(lowered: StageCalls, stage_index: int, shared_bytes: int) -> list[Layer]:
    return [
        Layer(
            name=node.name,
            kind=node.op.kind,
            kernel=call.variant or call.function.removeprefix("ap_"),
            shape=node.shape,
            dtype=node.dtype.name,
            macs=node.op.macs(node),
            stage=stage_index,
            live_bytes=shared_bytes + lowered.scratch_bytes,
        )
        for node, call in zip((step.node for step in lowered.stage.steps), lowered.calls, strict=True)
    ]
