"""List scheduling for in-order cores, which stall on any instruction whose operands are not ready."""

from collections import defaultdict

from .code import Instruction, Kind, Register
from .pipelines import Pipeline
from .registers import slots

Edges = list[dict[int, float]]


def _places(registers: tuple[Register, ...]) -> list[tuple[bool, int]]:
    return [(register.vector, number) for register in registers for number in slots(register)]


def _dependents(line: list[Instruction], pipeline: Pipeline) -> Edges:
    """For each instruction, the later ones that must wait for it, and for how many cycles."""
    edges: Edges = [{} for _ in line]
    writer: dict[tuple[bool, int], int] = {}
    readers: dict[tuple[bool, int], list[int]] = defaultdict(list)
    for index, instruction in enumerate(line):
        written = _places(instruction.writes)
        for place in written:
            for earlier in [*readers.pop(place, ()), *([writer[place]] if place in writer else ())]:
                edges[earlier].setdefault(index, 0)
        for register in instruction.reads:
            accumulates = register in instruction.writes and instruction.kind not in (Kind.SIMPLE, Kind.MULTIPLY_32)
            for place in _places((register,)):
                if place in writer:
                    timing = pipeline.timings[line[writer[place]].kind]
                    wait = (accumulates and timing.chained) or timing.latency
                    edges[writer[place]][index] = max(wait, edges[writer[place]].get(index, 0))
                if place not in written:
                    readers[place].append(index)
        writer.update(dict.fromkeys(written, index))
    return edges


def reorder(line: list[Instruction], pipeline: Pipeline) -> list[Instruction]:
    """Always issues what can start soonest; of those, what has the longest way still to go."""
    timings = [pipeline.timings[instruction.kind] for instruction in line]
    edges = _dependents(line, pipeline)
    waiting = [0] * len(line)
    urgency = [0.0] * len(line)
    for index in reversed(range(len(line))):
        for later, wait in edges[index].items():
            waiting[later] += 1
            urgency[index] = max(urgency[index], urgency[later] + max(wait, timings[index].vector, 0.5))

    operands_ready = [0.0] * len(line)
    ready = [index for index, count in enumerate(waiting) if not count]
    clock = vector_free = memory_free = 0.0
    ordered: list[Instruction] = []

    def start(index: int) -> float:
        timing = timings[index]
        # An insert is free only beside a 64-bit load: anywhere else it takes a NEON cycle.
        alone = line[index].kind == Kind.INSERT and ordered[-1].kind != Kind.LOAD_64
        return max(
            clock,
            operands_ready[index],
            vector_free if timing.vector or alone else 0,
            memory_free if timing.memory else 0,
        )

    while ready:
        chosen = min(ready, key=lambda index: (start(index), -urgency[index], index))
        begin, timing = start(chosen), timings[chosen]
        clock = begin + 1 / pipeline.width
        vector_free = begin + timing.vector if timing.vector else vector_free
        memory_free = begin + timing.memory if timing.memory else memory_free
        ordered.append(line[chosen])
        ready.remove(chosen)
        for later, wait in edges[chosen].items():
            operands_ready[later] = max(operands_ready[later], begin + wait)
            waiting[later] -= 1
            if not waiting[later]:
                ready.append(later)
    return ordered
