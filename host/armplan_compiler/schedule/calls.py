"""Lowers each step of a stage to its kernel call, and sizes the scratch memory that each thread needs for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from armplan_boards.cores import Core

from ..ir.sizes import capacity, least, minimum
from . import costs
from .arena import aligned
from .buffers import Buffer
from .kernel import Call, CallSite, Cost
from .program import Step
from .stages import Stage

MAX_THREADS = 256


@dataclass(frozen=True)
class StageCalls:
    stage: Stage
    calls: Sequence[Call]
    costs: Sequence[Cost]
    window_offsets: Mapping[Buffer, int]
    """Where each rolling window lies in a thread's scratch memory, after the part that the kernels use."""

    scratch_bytes: int
    max_threads: int


def lower_stage(stage: Stage, core: Core) -> StageCalls:
    alone = len(stage.steps) == 1
    sites = [
        CallSite(step.node, core, tuple(buffer.strides for buffer in step.inputs), step.output.strides, band, alone)
        for step, band in zip(stage.steps, stage.bands, strict=True)
    ]
    chosen = [
        min(step.kernel.candidates(site), key=lambda candidate: costs.total_cycles(candidate.cost, core))
        for step, site in zip(stage.steps, sites, strict=True)
    ]
    calls = [candidate.lower() for candidate in chosen]
    assert alone or all(call.work is None for call in calls), "the steps of a chain must divide their work by rows"
    scratch_bytes = aligned(max(candidate.cost.scratch_bytes for candidate in chosen))
    window_offsets = {}
    for buffer, rows in stage.windows.items():
        window_offsets[buffer] = scratch_bytes
        scratch_bytes += aligned(buffer.bytes_for(rows))
    worthwhile = int(sum(costs.work_cycles(step, core) for step in stage.steps) / costs.CYCLES_PER_THREAD)
    max_threads = max(1, min(worthwhile, capacity(units_of_work(stage.steps[-1], calls[-1])), MAX_THREADS))
    return StageCalls(stage, calls, [x.cost for x in chosen], window_offsets, scratch_bytes, max_threads)


def units_of_work(step: Step, call: Call) -> int:
    """No kernel is called in a run where its output is empty."""
    units = call.work if call.work is not None else step.output.rows if step.access else 1
    return units if least(step.node.size) else units * minimum(step.node.size, 1)
