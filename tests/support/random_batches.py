"""Many random graphs as one, and the judge of its results. It knows nothing of how a plan is built or run.

batch = Batch(range(20))
batch.assert_right(run_somehow(batch.graph, batch.inputs))
"""

from armplan_compiler.ir.graph import Graph
from armplan_compiler.passes import simplify
from support.error_bounds import bounded_outputs, differences
from support.random_graphs import random_graph


class Batch:
    """`graph` has been through the passes. Results must agree with the reference of it, and of the original."""

    def __init__(self, seeds, passes=simplify):
        self.inputs, self.originals, self.expected = {}, [], {"original": {}, "simplified": {}}
        inputs, outputs = {}, {}
        for seed in seeds:
            graph, values = random_graph(seed)
            try:
                simplified = passes(graph)
            except Exception as error:
                error.add_note(f"in the passes, with seed {seed}")
                raise
            self.originals.append(graph)
            self.expected["original"] |= bounded_outputs(graph, values, before_lowering=True)
            self.expected["simplified"] |= bounded_outputs(simplified, values)
            self.inputs |= values
            inputs |= simplified.inputs
            outputs |= simplified.outputs
        self.graph = Graph(inputs, outputs)

    def faults(self, results):
        for form, bounded in self.expected.items():
            yield from (f"{line} ({form} graph)" for line in differences(results, bounded))

    def assert_right(self, results, run=""):
        faults = list(self.faults(results))
        assert not faults, "\n".join([run, *faults[:20]])
