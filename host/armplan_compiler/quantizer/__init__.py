"""Quantizes a float graph to int8, or its dense layers' weights to int4, from samples of its inputs.

dynamic_layers.py and embeddings.py choose the layers that need no calibrated range, and dynamic_weights.py rounds their
weights; uncalibrated.py does only that. For the rest, unlike_ranges.py keeps boxes and scores apart, equalization.py
evens out the channels' ranges, and placement.py decides what runs in integers. scales.py and range_search.py choose the
scales, and qdq.py writes them into the graph as Quantize-Dequantize (QDQ) pairs. weight_rounding.py and
bias_correction.py quantize each convolution. The passes then lower the QDQ graph, as they would an imported one.
accuracy.py measures the error, and mixed_precision.py reduces it by keeping some layers in float. sequences.py supplies
each sample's state.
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
from .embeddings import embedding_lookups
from .mixed_precision import choose_float_layers
from .recipe import Recipe
from .samples import Samples
from .uncalibrated import quantize_without_samples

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
    graph: Graph,
    samples: Samples | None,
    recipe: Recipe,
    progress: Progress = silent,
    notify: Notify = silent,
    bits: int = 8,
) -> Quantized:
    """`bits` is 8 or 4, for the weights of dense layers and tables. The caller judges the report."""
    check_quantizable(graph)
    if bits == 4 and recipe.activations == "static":
        raise UsageError("layers with int4 weights scale their inputs at run time. Leave out --activations static.")
    # The matrix products are small, so further BLAS threads would mostly wait.
    with threadpool_limits(1):
        float_graph = simplify_float(graph)
        if samples is None:
            progress("Rounding the weights")
            qdq_graph, result, report = quantize_without_samples(float_graph, recipe, bits, notify)
        else:
            calibration = Calibration(float_graph, samples, recipe, bits, progress)
            candidate = calibration.quantize()
            if recipe.auto_float and recipe.max_error is not None:
                candidate = choose_float_layers(calibration, candidate, recipe.max_error, progress)
            qdq_graph, result, report = candidate.before_lowering, candidate.graph, calibration.report(candidate)
    if bits == 4 and not report.int4_layers:
        notify("no weights are in int4, which is only for large dense layers and tables; the model is in int8")
    for name, node in result.outputs.items():
        if recipe.output_type != "float" and node.dtype.kind == "f":
            notify(f"the output {name!r} stays float: it joins parts whose ranges are too unlike for one scale")
    return Quantized(result, report, float_graph, qdq_graph)


def check_quantizable(graph: Graph) -> None:
    if any(isinstance(node.op, ops.Quantize | ops.Dequantize | ops.IntConv) for node in graph.nodes):
        raise UsageError("the model is already quantized. Use it as it is, or quantize its float original.")
    if not any(isinstance(node.op, ops.Conv) for node in graph.nodes) and not embedding_lookups(graph):
        raise UsageError("the model has no convolution, dense layer or embedding table to quantize. Use it as it is.")
