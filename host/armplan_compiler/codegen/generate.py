"""From a schedule to a plan."""

from collections import Counter
from dataclasses import replace
from pathlib import PurePath

from ..ir import ops
from ..ir.graph import FLOAT16, Node
from ..ir.sizes import capacities, capacity, varies
from ..limits import require_addressable
from ..schedule.calls import StageCalls
from ..schedule.planner import Schedule
from ..schedule.prediction import predict
from .plan import Layer, LayerSizes, Plan
from .plan_c import PlanWriter

NOTABLE_SHARE = 0.05


def generate_plan(schedule: Schedule) -> Plan:
    writer, loops, arena_bytes = PlanWriter(schedule), schedule.loops, schedule.arena_bytes
    layers: list[Layer] = []
    for index, lowered in enumerate(schedule.calls()):
        around = [loop for loop, stages in loops.items() if index in stages]
        for loop in reversed(around):
            if index == loops[loop].start:
                writer.begin_loop(loop)
        writer.add_stage(lowered)
        for loop in around:
            if index == loops[loop][-1]:
                writer.end_loop(loop)
        layers += _layers(schedule, lowered, index)
    sources, weights = writer.finish(schedule.scratch_bytes)
    if schedule.backend.core.architecture == "armv7":
        require_addressable(arena_bytes + len(weights), "activations and weights together, on a 32-bit board,")
    kernels = tuple(sorted(PurePath(header).with_suffix(".c").name for header in writer.headers))
    varying = {index: LayerSizes(x.shape, x.macs) for index, x in enumerate(layers) if varies(*x.shape, x.macs)}
    layers = [replace(x, shape=capacities(x.shape), macs=capacity(x.macs)) for x in layers]
    if prediction := predict(schedule):
        layers = [replace(x, predicted_cycles=round(n)) for x, n in zip(layers, prediction.step_cycles, strict=True)]
    return Plan(
        sources,
        kernels,
        weights,
        tuple(layers),
        arena_bytes,
        schedule.scratch_bytes,
        schedule.backend.name,
        varying,
        predicted_cycles=round(prediction.cycles) if prediction else None,
        borrows_input=schedule.borrowed_input is not None,
        precision=_precision(schedule),
    )


def _precision(schedule: Schedule) -> str:
    macs: Counter[str] = Counter()
    for step in schedule.program.steps:
        if step.node.macs:
            macs[_product_type(step.node)] += capacity(step.node.macs)
    return " + ".join(name for name, count in macs.most_common() if count >= NOTABLE_SHARE * macs.total()) or "none"


def _product_type(node: Node) -> str:
    operand = node.inputs[0].dtype
    if isinstance(node.op, ops.Conv) and (weights := node.op.quantized_weights):
        return f"int{weights.bits} weights" + " and dynamic int8" * (operand.kind != "f")
    return "fp16" if operand == FLOAT16 else "float32" if operand.kind == "f" else "int8"


def _layers(schedule: Schedule, lowered: StageCalls, stage_index: int) -> list[Layer]:
    shared_bytes = sum(arena.live_bytes[stage_index] for arena in schedule.arenas)
    return [
        Layer(
            name=step.node.name,
            kind=step.node.op.kind,
            kernel=call.variant or call.function.removeprefix("ap_"),
            shape=step.node.shape,
            dtype=step.node.dtype.name,
            macs=step.node.op.macs(step.node) * schedule.repeats(stage_index),
            stage=stage_index,
            live_bytes=shared_bytes + lowered.stage.scratch_bytes,
            backend=schedule.backend.name if step.kernel.reads_gpu and step.kernel.writes_gpu else "cpu",
        )
        for step, call in zip(lowered.stage.steps, lowered.calls, strict=True)
    ]
