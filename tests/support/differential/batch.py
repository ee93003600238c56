"""Many random ONNX models as one graph, and the judge of its results.

batch = OnnxBatch(range(20), folder)
faults = batch.faults(run_somehow(batch.graph, batch.inputs))
"""

from collections import Counter

import numpy as np
import onnx

from armplan_compiler.importers import import_model
from armplan_compiler.ir.graph import Graph
from armplan_compiler.passes import simplify
from support.differential.bounds import session_of
from support.differential.steps import random_model
from support.error_bounds import differences


class OnnxBatch:
    """Each model is saved in the folder as SEED.onnx, imported from there and simplified."""

    def __init__(self, seeds, folder):
        self.inputs, self.expected = {}, {}
        inputs, outputs = {}, {}
        for seed in seeds:
            try:
                graph = self._add(random_model(seed), folder / f"{seed}.onnx")
            except Exception as error:
                error.add_note(f"with seed {seed}")
                raise
            inputs |= graph.inputs
            outputs |= graph.outputs
        self.graph = Graph(inputs, outputs)

    def _add(self, model, path):
        written, values = model.to_onnx(), {x.name: x.value for x in model.inputs}
        onnx.save(written, path)
        results = session_of(written).run(None, values)
        self.inputs |= values
        self.expected |= {x.name: (result, x.bounded.error) for x, result in zip(model.outputs, results, strict=True)}
        return simplify(import_model([path]))

    def faults(self, results):
        return list(differences(results, self.expected))

    def coverage(self):
        return coverage_of(self.expected)


def coverage_of(expected):
    """Counts the output elements by how they are compared. A close one is within 0.1%, or one step of a byte."""
    counts = Counter()
    for value, bound in expected.values():
        limit = 1e-3 * np.abs(value.astype(float)) + 1e-30 if value.dtype.kind == "f" else 1
        kinds = [np.isinf(bound), ~np.isfinite(value), bound <= limit]
        counts.update(np.select(kinds, ["not compared", "NaN or infinite", "close"], "loose").ravel().tolist())
    return counts
