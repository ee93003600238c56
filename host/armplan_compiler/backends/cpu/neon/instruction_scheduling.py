"""List scheduling for in-order cores, which stall on any instruction whose operands are not ready."""

from collections import defaultdict

from .instructions import Instruction, Kind, Register
from .pipelines import Pipeline
from .register_allocation import slots

Edges = list[dict[int, float]]


def _physical_registers(registers: tuple[Register, ...]) -> list[tuple[bool, int]]:
    return [(register.vector, number) for register in registers for number in slots(register)]


def _dependency_graph(block: list[Instruction], pipeline: Pipeline) -> Edges:
    """For each instruction, the later ones that must wait for it, and for how many cycles."""
    edges: Edges = [{} for _ in block]
    writer: dict[tuple[bool, int], int] = {}
    readers: dict[tuple[bool, int], list[int]] = defaultdict(list)
    for index, instruction in enumerate(block):
        written = _physical_registers(instruction.writes)
        for physical in written:
            for earlier in [*readers.pop(physical, ()), *([writer[physical]] if physical in writer else ())]:
                edges[earlier].setdefault(index, 0)
        for register in instruction.reads:
            accumulates = register in instruction.writes and instruction.kind not in (Kind.SIMPLE, Kind.MULTIPLY_32)
            for physical in _physical_registers((register,)):
                if physical in writer:
                    timing = pipeline.timings[block[writer[physical]].kind]
                    wait = (accumulates and timing.accumulate_latency) or timing.latency
                    edges[writer[physical]][index] = max(wait, edges[writer[physical]].get(index, 0))
                if physical not in written:
                    readers[physical].append(index)
        writer.update(dict.fromkeys(written, index))
    return edges


def schedule_instructions(block: list[Instruction], pipeline: Pipeline) -> list[Instruction]:
    """Orders a basic block. It issues the instruction that can start soonest, and breaks ties by critical path."""
    timings = [pipeline.timings[instruction.kind] for instruction in block]
    edges = _dependency_graph(block, pipeline)
    unscheduled_predecessors = [0] * len(block)
    critical_path = [0.0] * len(block)
    for index in reversed(range(len(block))):
        for later, wait in edges[index].items():
            unscheduled_predecessors[later] += 1
            critical_path[index] = max(
                critical_path[index], critical_path[later] + max(wait, timings[index].vector, 0.5)
            )

    operands_ready = [0.0] * len(block)
    ready = [index for index, count in enumerate(unscheduled_predecessors) if not count]
    clock = vector_free = memory_free = 0.0
    ordered: list[Instruction] = []

    def start(index: int) -> float:
        timing = timings[index]
        # An insert is free only when it dual-issues with a 64-bit load. Anywhere else it takes a NEON cycle.
        unpaired_insert = block[index].kind == Kind.INSERT and ordered[-1].kind != Kind.LOAD_64
        return max(
            clock,
            operands_ready[index],
            vector_free if timing.vector or unpaired_insert else 0,
            memory_free if timing.memory else 0,
        )

    while ready:
        chosen = min(ready, key=lambda index: (start(index), -critical_path[index], index))
        begin, timing = start(chosen), timings[chosen]
        clock = begin + 1 / pipeline.width
        vector_free = begin + timing.vector if timing.vector else vector_free
        memory_free = begin + timing.memory if timing.memory else memory_free
        ordered.append(block[chosen])
        ready.remove(chosen)
        for later, wait in edges[chosen].items():
            operands_ready[later] = max(operands_ready[later], begin + wait)
            unscheduled_predecessors[later] -= 1
            if not unscheduled_predecessors[later]:
                ready.append(later)
    return ordered
