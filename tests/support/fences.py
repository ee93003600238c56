"""Runs a plan with every operand and constant against a guard page. fenced_runner.c says how."""

import mmap
import re
from dataclasses import astuple, replace
from pathlib import Path
from unittest import mock

import numpy as np

from armplan_compiler.bundle.sources import RUNNER_UNIT, gather_sources
from armplan_compiler.bundle.toolchain import build_runner
from armplan_compiler.codegen import initializers
from armplan_compiler.codegen.weights import WeightsFile
from armplan_compiler.ir.ops import Window
from armplan_compiler.schedule import planner
from armplan_compiler.schedule.arena import OVERREAD
from armplan_compiler.schedule.buffers import aligned
from armplan_compiler.schedule.program import Reach
from support.planning import make_plan
from support.plans import emulator, run_in, write_data

FENCES = [
    (1, "end", "apart"),
    (2, "start", "together"),
    (3, "start", "apart"),
    (4, "end", "apart"),
    (3, "end", "together"),
]
"""Into how many shares the work is cut, which end of everything touches a guard page, and where operands lie."""


class SpacedWeights(WeightsFile):
    """Follows each constant with only the slack that the last one in a file has, and then a guard page."""

    def __init__(self):
        super().__init__()
        self.guards, self.places, self.end = [], {}, super().add(np.zeros(0))

    def add(self, array):
        if (content := array.tobytes()) not in self.places:
            filler = OVERREAD + mmap.PAGESIZE
            filler += -(self.end + filler + aligned(array.nbytes) + OVERREAD) % mmap.PAGESIZE
            self._add_filler(filler)
            self.places[content] = super().add(array)
            self.end = self.places[content] + aligned(array.nbytes)
            self.guards.append(self.end + OVERREAD)
        return self.places[content]

    def _add_filler(self, size):
        """Each is different, since equal constants are stored once."""
        super().add(np.append(np.full(size // 4 - 1, -1), self.end).astype(np.int32))


class FencedPlan:
    """The graph is planned as it is, with no passes. `edits` are pairs of texts to swap in its C."""

    def __init__(self, graph, core, inputs, folder, edits=(), half_precision=False):
        self.graph, self.core, self.folder, self.prefix = graph, core, folder, emulator(core)
        plan, layout = _plan_and_layout(graph, core, half_precision)
        write_data(graph, plan, inputs, folder)
        (folder / "layout").write_bytes(np.array([len(layout), *layout], np.int32).tobytes())
        self.layers, self.sources = plan.layers, gather_sources(plan)
        files = self.sources.files | {RUNNER_UNIT: Path(__file__).with_name("fenced_runner.c").read_bytes()}
        for old, new in edits:
            files = {name: content.replace(old, new) for name, content in files.items()}
        build_runner(replace(self.sources, files=files), core, folder / "fenced")

    def run(self, shares, side, operands):
        command = [*self.prefix, "./fenced", "weights", "layout", "inputs", "outputs", shares, side, operands]
        try:
            return run_in(self.folder, self.graph, command)
        except AssertionError as error:
            if step := re.search(r"step (\d+)", str(error)):
                error.add_note(str(self.layers[int(step[1])]))
            raise

    def run_unfenced(self, threads):
        """The same plan, with the product's own runner and threads."""
        build_runner(self.sources, self.core, self.folder / "runner")
        return run_in(
            self.folder, self.graph, [*self.prefix, "./runner", "run", "weights", threads, "inputs", "outputs"]
        )


def run_on(graph, core, inputs, threads, folder, half_precision=False):
    """Stands in for the function of this name in plans.py."""
    plan = FencedPlan(graph, core, inputs, folder, half_precision=half_precision)
    plan.run(3, "start", "apart")
    return plan.run(threads, "end", "apart")


def _plan_and_layout(graph, core, half_precision):
    weights, stages, lower_stage = SpacedWeights(), [], planner.lower_stage

    def recorded(*arguments):
        stages.append(lower_stage(*arguments))
        return stages[-1]

    with (
        mock.patch.object(initializers, "WeightsFile", lambda: weights),
        mock.patch.object(planner, "lower_stage", recorded),
    ):
        plan = make_plan(graph, core, half_precision)
    return plan, [*weights.guards, 0, *(word for lowered in stages for word in _stage_layout(lowered))]


def _stage_layout(lowered):
    """A `step_layout` for each step."""
    previous = None
    for step, call, candidate in zip(lowered.stage.steps, lowered.calls, lowered.stage.candidates, strict=True):
        by_rows, window = step.access and call.work is None, step.access and step.access.window
        yield candidate.cost.scratch_bytes
        yield from _extent(step.output, Reach() if by_rows else None)
        for index, tensor in enumerate(step.inputs):
            is_chained = tensor is previous or tensor in lowered.stage.windows
            slides = by_rows and window and (is_chained or (index == 0 and window != Window()))
            has_halo = window and index == 0 and step.access.halo is not None
            yield from _extent(tensor, Reach.of(step) if slides else None, (window if has_halo else Window()).pads)
        previous = step.output


def _extent(tensor, reach, pads=((0, 0), (0, 0))):
    (top, bottom), (left, right) = pads
    rows, columns = (-top, tensor.rows + bottom), (-left, tensor.width + right)
    return *rows, *columns, tensor.pixel_bytes, *(astuple(reach) if reach else (0, 0, 0))
