"""Runs a sequence with all unused memory poisoned, and a red zone after each buffer. poisoned_runner.c says how."""

import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.bundle.sources import RUNNER_UNIT, gather_sources
from armplan_compiler.bundle.toolchain import build_runner
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.ir.signature import pack_tensors, read_record, tensors_of
from armplan_compiler.schedule import arena
from armplan_compiler.schedule.buffers import aligned
from armplan_compiler.schedule.planner import make_schedule
from support.plans import emulator, run_command

RED_ZONE_BYTES = 64

PASSES = [(0xFF, 1), (0x7F, 3)]
"""The poison's byte, and into how many shares the work is cut. One is NaN; a maximum may skip that, but not 3e38."""


class PoisonedPlan:
    """`runs` has each run's inputs, and the state that it starts from, of which only the sizes are used."""

    def __init__(self, graph, core, runs, folder):
        self.folder, self.prefix, self.run_count = folder, emulator(core), len(runs)
        with mock.patch.object(arena, "aligned", lambda size: aligned(size) + RED_ZONE_BYTES):
            self.schedule = make_schedule(graph, CpuBackend(core))
        graph, plan = self.schedule.graph, generate_plan(self.schedule)
        sources = gather_sources(plan)
        files = sources.files | {RUNNER_UNIT: Path(__file__).with_name("poisoned_runner.c").read_bytes()}
        build_runner(replace(sources, files=files), core, folder / "poisoned")
        records = [_words(_layout(self.schedule))]
        for inputs, state in runs:
            records.append(_words(state[name].size * x.value.dtype.itemsize for name, x in graph.state.items()))
            records.append(pack_tensors(tensors_of(graph, graph.inputs), inputs))
        (folder / "weights").write_bytes(plan.weights)
        (folder / "inputs").write_bytes(b"".join(records))

    def run(self, poison, shares):
        """The outputs of each run."""
        try:
            arguments = "weights", "inputs", "outputs", self.run_count, poison, shares
            run_command(self.folder, [*self.prefix, "./poisoned", *arguments])
        except AssertionError as error:
            if stage := re.search(r"stage (\d+)", str(error)):
                error.add_note(str([step.node for step in self.schedule.stages[int(stage[1])].steps]))
            raise
        tensors = tensors_of(self.schedule.graph, self.schedule.graph.outputs)
        with (self.folder / "outputs").open("rb") as records:
            return [read_record(tensors, records) for _ in range(self.run_count)]


def _words(numbers):
    return np.array(list(numbers), np.int32).tobytes()


def _layout(schedule):
    """For each stage, the number of buffers that it writes in the arena, and a `written_buffer` for each."""
    program, offsets = schedule.program, schedule.arena.offsets
    in_use = {x.root for x in (*program.inputs.values(), *program.state.values(), program.lengths) if x}
    repeated = {index for stages in schedule.loops.values() for index in stages}
    for index, stage in enumerate(schedule.stages):
        written = [root for root in dict.fromkeys(step.output.root for step in stage.steps) if root in offsets]
        yield len(written)
        for root in written:
            yield from (offsets[root], root.buffer_bytes, root not in in_use and index not in repeated)
        in_use.update(written)
