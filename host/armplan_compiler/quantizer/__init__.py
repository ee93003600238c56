"""Quantizes a float graph to int8, from samples of its inputs.

unlike_ranges.py keeps boxes and scores apart, equalization.py evens out the channels' ranges, and placement.py decides
what runs in integers. scales.py and range_search.py choose the scales, and qdq.py writes them into the graph as
Quantize-Dequantize (QDQ) pairs. weight_rounding.py and bias_correction.py quantize each convolution. The passes then
lower the QDQ graph, as they would an imported one. accuracy.py measures the error, and mixed_precision.py reduces it by
keeping some layers in float. sequences.py supplies each sample's state.
"""

from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from ..errors import UsageError
from ..ir import ops
from ..ir.graph import Graph
from ..passes import simplify_float
from ..progress import Notify, Progress, silent
from .accuracy import Report
from .calibration import Calibration
from .mixed_precision import choose_float_layers
from .recipe import Recipe
from .samples import Samples

__all__ = ["Quantized", "Recipe", "Report", "Samples", "check_quantizable", "quantize"]


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    """Simplified, and ready to plan."""

    report: Report
    float_graph: Graph
    """The simplified float graph, which the report measures against."""

    qdq_graph: Graph
    """The result before it was lowered to integer operators."""


def quantize(
    graph: Graph, samples: Samples, recipe: Recipe, progress: Progress = silent, notify: Notify = silent
) -> Quantized:
    """The caller judges the report."""
    check_quantizable(graph)
    # The matrix products are small, so further BLAS threads would mostly wait.
    with threadpool_limits(1):
        float_graph = simplify_float(graph)
        calibration = Calibration(float_graph, samples, recipe, progress)
        candidate = calibration.quantize()
        if recipe.auto_float and recipe.max_error is not None:
            candidate = choose_float_layers(calibration, candidate, recipe.max_error, progress)
        report = calibration.report(candidate)
    for name, node in candidate.graph.outputs.items():
        if recipe.output_type != "float" and node.dtype.kind == "f":
            notify(f"the output {name!r} stays float: it joins parts whose ranges are too unlike for one scale")
    return Quantized(candidate.graph, report, float_graph, candidate.before_lowering)


def check_quantizable(graph: Graph) -> None:
    if any(isinstance(node.op, ops.Quantize | ops.Dequantize | ops.IntConv) for node in graph.nodes):
        raise UsageError("the model is already quantized. Use it as it is, or quantize its float original.")
    if not any(isinstance(node.op, ops.Conv) for node in graph.nodes):
        raise UsageError("the model has no convolution or dense layer for int8 to speed up. Use it as it is.")
