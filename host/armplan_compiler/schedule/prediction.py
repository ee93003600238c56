"""Predicts one thread's cycles for one inference, with bounded axes at their capacity.

Each step has the cycles that the planner chose it by. Now that buffers have addresses, the misses of each call's pass
over its operands come from a simulation of the cache over the whole plan, in a run that follows another.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ..ir.sizes import capacity
from .buffers import Buffer
from .cache import Cache, Extent
from .kernel import Cost
from .planner import Schedule
from .program import Step
from .stages import Stage

PYTHON_INSTRUCTIONS, PYTHON_INSTRUCTIONS_PER_ARRAY, PYTHON_BYTES = 5000, 2500, 60_000
"""What the binding's `Model.run` executes around the plan, and the code and data that it touches."""

ROUTINE_BYTES = 2048
"""The usual size of the code that is generated for a layer with weights."""


@dataclass(frozen=True)
class Prediction:
    step_cycles: Sequence[float]
    """For each step, over all the iterations of the loops around it."""

    call_cycles: float
    """For calling the plan from Python, and copying its inputs and outputs."""

    @property
    def cycles(self) -> float:
        return sum(self.step_cycles) + self.call_cycles


def predict(schedule: Schedule) -> Prediction | None:
    """There is no model of a GPU."""
    if schedule.backend.accelerator:
        return None
    program, rates, memory = schedule.program, schedule.backend.core.rates, _Memory(schedule)
    copied_inputs = [] if schedule.borrowed_input else list(program.inputs.values())
    for _ in range(2):
        memory.missed.clear()
        memory.copy_arrays(copied_inputs)
        memory.run(range(len(schedule.stages)), len(schedule.loops), 1)
        memory.copy_arrays(program.outputs.values())
    step_cycles = [
        cycles * capacity(schedule.repeats(index)) + memory.missed[step] * rates.cycles_per_missed_byte
        for index, stage in enumerate(schedule.stages)
        for step, cycles in zip(stage.steps, stage.cycles, strict=True)
    ]
    arrays = [capacity(buffer.node.nbytes) for buffer in (*copied_inputs, *program.outputs.values())]
    instructions = PYTHON_INSTRUCTIONS + PYTHON_INSTRUCTIONS_PER_ARRAY * len(arrays)
    call_cycles = instructions * rates.cycles_per_instruction + sum(arrays) / rates.copied_bytes
    return Prediction(step_cycles, call_cycles + memory.missed[None] * rates.cycles_per_missed_byte)


class _Memory:
    """Replays a run's accesses. The scratch memory follows the arena, and everything else gets addresses after that."""

    def __init__(self, schedule: Schedule) -> None:
        self.missed: dict[Step | None, float] = defaultdict(float)
        self._schedule, self._cache = schedule, Cache(schedule.backend.core.l2_bytes)
        self._addresses: dict[object, int] = {}
        self._end = schedule.arena_bytes

    def copy_arrays(self, buffers: Iterable[Buffer]) -> None:
        self.missed[None] += self._cache.missed_bytes([self._elsewhere("python", PYTHON_BYTES)])
        for buffer in buffers:
            callers = self._elsewhere(("array", buffer), capacity(buffer.node.nbytes))
            self.missed[None] += self._cache.missed_bytes([callers, self._extent(buffer)])

    def run(self, stages: range, inner_loops: int, times: float) -> None:
        """Only the first `inner_loops` loops can lie within these stages. A second iteration stands for the rest."""
        loops = {
            body.start: (number, loop, body)
            for number, (loop, body) in enumerate(self._schedule.loops.items())
            if number < inner_loops
        }
        index = stages.start
        while index < stages.stop:
            if index in loops:
                number, loop, body = loops[index]
                for iterations in min(capacity(loop.count), 1), max(capacity(loop.count) - 1, 0):
                    self.run(body, number, times * iterations)
                index = body.stop
            else:
                self._run_stage(self._schedule.stages[index], times)
                index += 1

    def _run_stage(self, stage: Stage, times: float) -> None:
        bands = max(-(-capacity(stage.steps[-1].output.rows) // stage.bands[-1]), 1)
        operands = [
            list(self._operands(stage, step, candidate.cost, bands))
            for step, candidate in zip(stage.steps, stage.candidates, strict=True)
        ]
        for band in range(bands):
            for step, extents in zip(stage.steps, operands, strict=True):
                touched = [(start + band * advance, length) for (start, length), advance in extents]
                self.missed[step] += times * self._cache.missed_bytes(touched)

    def _operands(self, stage: Stage, step: Step, cost: Cost, bands: int) -> Iterator[tuple[Extent, float]]:
        """What a call touches in the first band, and how far each extent moves from one band to the next."""
        scratch = self._schedule.arena.size
        if cost.weight_bytes:
            yield self._elsewhere(step, cost.weight_bytes + ROUTINE_BYTES), 0
        yield (scratch, cost.scratch_bytes), 0
        for index, buffer in enumerate((*step.inputs, step.output)):
            if buffer.root in stage.windows:
                first = stage.windows[buffer.root]
                end = min((x for x in stage.windows.values() if x > first), default=stage.scratch_bytes)
                yield (scratch + first, end - first), 0
            else:
                start, length = self._extent(buffer)
                length = cost.partial_reads.get(index, length) / bands
                yield (start, length), length

    def _extent(self, buffer: Buffer) -> Extent:
        """A view of some of its root's channels is taken to be a like share of the root's bytes."""
        root, size = buffer.root, capacity(buffer.node.nbytes)
        if not size:
            return 0, 0
        if root.node.data is None and root is not self._schedule.borrowed_input:
            address = self._schedule.arena.offsets[root]
        else:
            address = self._elsewhere(root, root.buffer_bytes)[0]
        if buffer.dense:
            return address + min(capacity(buffer.start), root.buffer_bytes - size), size
        pixel, stride = capacity(buffer.pixel_bytes), capacity(buffer.strides.pixel)
        whole = capacity(buffer.rows * buffer.strides.row)
        length = whole * min(max(pixel, self._schedule.backend.core.rates.line_bytes) / stride, 1)
        return address + min(capacity(buffer.start) % stride / stride * whole, whole - length), length

    def _elsewhere(self, key: object, size: int) -> tuple[int, int]:
        if key not in self._addresses:
            self._addresses[key] = self._end
            self._end += size
        return self._addresses[key], size
