"""Quantizes a float graph to int8, from samples of its inputs.

equalize.py evens out channels, placement.py decides what runs in integers, ranges.py chooses the scales, pairs.py
writes them into the graph and weights.py rounds the weights. The passes then lower the result, as they would an
imported model. accuracy.py measures what was lost, and mixed.py wins it back with float layers.
"""

from threadpoolctl import threadpool_limits

from ..errors import UsageError
from ..ir import ops
from ..ir.graph import Graph
from ..passes import simplify_float
from ..progress import Notify, Progress, silent
from .accuracy import Report
from .calibration import Calibration
from .mixed import cheapest_mix
from .recipe import Recipe
from .samples import Samples

__all__ = ["Recipe", "Report", "Samples", "check_quantizable", "quantize"]


def quantize(
    graph: Graph, samples: Samples, recipe: Recipe, progress: Progress = silent, notify: Notify = silent
) -> tuple[Graph, Report]:
    """The result is simplified and ready to plan. The caller judges the report."""
    check_quantizable(graph)
    # The products are small, so further BLAS threads would mostly spin.
    with threadpool_limits(1):
        calibration = Calibration(simplify_float(graph), samples, recipe, progress)
        trial = calibration.attempt()
        if recipe.auto_float and recipe.max_error is not None:
            trial = cheapest_mix(calibration, trial, recipe.max_error, progress)
        report = calibration.report(trial)
    for name, node in trial.graph.outputs.items():
        if recipe.output_type != "float" and node.dtype.kind == "f":
            notify(f"the output {name!r} stays float: it joins parts whose ranges are too unlike for one scale")
    return trial.graph, report


def check_quantizable(graph: Graph) -> None:
    if any(isinstance(node.op, ops.Quantize | ops.Dequantize | ops.IntConv) for node in graph.nodes):
        raise UsageError("the model is already quantized. Use it as it is, or quantize its float original.")
    if not any(isinstance(node.op, ops.Conv) for node in graph.nodes):
        raise UsageError("the model has no convolution or dense layer for int8 to speed up. Use it as it is.")
