"""Lowers each step of a stage to its kernel call, and decides how many threads share the stage."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..ir.sizes import capacity, least, minimum
from . import costs
from .kernel import Call
from .program import Step
from .stages import Stage

MAX_THREADS = 256


@dataclass(frozen=True)
class StageCalls:
    stage: Stage
    calls: Sequence[Call]
    max_threads: int


def lower_stage(stage: Stage) -> StageCalls:
    calls = [candidate.lower() for candidate in stage.candidates]
    assert len(calls) == 1 or all(call.work is None for call in calls), "a chain's steps must divide their work by rows"
    worthwhile = int(sum(stage.cycles) / costs.CYCLES_PER_THREAD)
    max_threads = max(1, min(worthwhile, capacity(units_of_work(stage.steps[-1], calls[-1])), MAX_THREADS))
    return StageCalls(stage, calls, max_threads)


def units_of_work(step: Step, call: Call) -> int:
    """No kernel is called in a run where its output is empty."""
    units = call.work if call.work is not None else step.output.rows if step.access else 1
    return units if least(step.node.size) else units * minimum(step.node.size, 1)
