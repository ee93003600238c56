"""Many random ONNX models with bounded axes and state as one plan, and the judge of a sequence of its runs.

batch = SequenceBatch(range(20), core, folder)
faults = batch.faults()
"""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir.graph import Graph
from armplan_compiler.passes import simplify
from armplan_compiler.schedule.planner import make_schedule
from support.differential.batch import coverage_of
from support.differential.bounds import Bounded, exact, session_of
from support.differential.graph_bounds import evaluate_graph
from support.differential.varying_model import RUNS
from support.differential.varying_steps import random_model
from support.error_bounds import differences
from support.poison import PASSES, PoisonedPlan

NAMES_A_LENGTH = re.compile(r"seed\d+_length|from run to run|Fix those lengths|the data decides|state does not allow")


@dataclass
class Run:
    inputs: dict
    state: dict
    """What ONNX Runtime was given back from the run before."""

    expected: dict


class SequenceBatch:
    """Each model is saved in the folder as SEED.onnx, beside SEED.txt with its flags."""

    def __init__(self, seeds, core, folder):
        self.core, self.folder, self.refusals = core, folder, []
        self.runs, graphs = [Run({}, {}, {}) for _ in range(RUNS)], []
        for seed in seeds:
            try:
                graphs += self._add(random_model(seed))
            except Exception as error:
                error.add_note(f"with seed {seed}, in {folder}")
                raise
        parts = ("inputs", "outputs", "state", "measured")
        self.graph = Graph(**{part: {k: v for x in graphs for k, v in getattr(x, part).items()} for part in parts})

    def _add(self, model):
        """Returns the model's graph in a list, which is empty if it is refused for its lengths."""
        written, path = model.to_onnx(), self.folder / f"{model.seed}.onnx"
        options = ImportOptions(dims=model.dims, state={name: x.name for name, x in model.state.items()})
        onnx.save(written, path)
        flags = {"dim": options.dims, "state": options.state}
        path.with_suffix(".txt").write_text(" ".join(f"--{f} '{k}={v}'" for f in flags for k, v in flags[f].items()))
        try:
            graph = simplify(import_model([path], options))
            list(make_schedule(graph, CpuBackend(self.core)).calls())
        except ModelError as error:
            if not NAMES_A_LENGTH.search(str(error)):
                raise
            self.refusals.append(str(error))
            return []
        self._add_runs(model, written)
        return [graph]

    def _add_runs(self, model, written):
        """ONNX Runtime is fed its own state, and the bounds are fed theirs."""
        session, names = session_of(written), [x.name for x in written.graph.output]
        constants = {x.name: exact(numpy_helper.to_array(x)) for x in written.graph.initializer}
        state = {x.name: exact(np.zeros_like(x.values[0]), False) for x in model.inputs if x.name in model.state}
        for index, run in enumerate(self.runs):
            given = {x.name: state.get(x.name) or exact(x.values[index], False) for x in model.inputs}
            values = session.run(None, {name: x.value for name, x in given.items()})
            errors = [x.error for x in evaluate_graph(written.graph, given.values(), constants)]
            results = dict(zip(names, zip(values, errors, strict=True), strict=True))
            run.inputs |= {name: x.value for name, x in given.items() if name not in state}
            run.state |= {name: x.value for name, x in state.items()}
            run.expected |= {x.name: results[x.name] for x in model.outputs}
            state = {name: _carried(*results[x.name]) for name, x in model.state.items()}

    def faults(self):
        plan = PoisonedPlan(self.graph, self.core, [(run.inputs, run.state) for run in self.runs], self.folder)
        return [
            f"run {index}, poison {poison:#x}, {line}"
            for poison, shares in PASSES
            for index, (run, results) in enumerate(zip(self.runs, plan.run(poison, shares), strict=True))
            for line in differences(results, run.expected)
        ]

    def coverage(self):
        return sum((coverage_of(run.expected) for run in self.runs), Counter())


def _carried(value, error):
    return Bounded(value, error, np.zeros(value.shape))
