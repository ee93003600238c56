"""Quantizes without samples, which dynamic layers and tables allow. Nothing can then be measured."""

from ..errors import UsageError
from ..ir import ops
from ..ir.graph import Graph
from ..passes import lower_to_integers
from ..progress import Notify
from .accuracy import Report, describe
from .dynamic_layers import choose_dynamic_layers, without_dynamic_quantization
from .dynamic_weights import round_dynamic_layers
from .embeddings import weights_of
from .kept_layers import named_layers, with_tied_layers
from .placement import place
from .qdq import insert_qdq
from .recipe import Recipe

GIVE_SAMPLES = "Give --calibration a folder of images, or an .npz."


def quantize_without_samples(graph: Graph, recipe: Recipe, bits: int, notify: Notify) -> tuple[Graph, Graph, Report]:
    """Returns the QDQ graph, its lowered form, and the report."""
    _require_no_measuring(recipe)
    graph = without_dynamic_quantization(graph)
    kept = with_tied_layers(graph, named_layers(graph, recipe.keep_float))
    dynamic = choose_dynamic_layers(graph, kept, recipe, bits, None)
    static = [node for node in place(graph, kept | dynamic).layers if isinstance(node.op, ops.Conv)]
    if sum(weights_of(x).size for x in static) >= sum(weights_of(x).size for x in dynamic):
        raise UsageError(f"quantizing this model needs about 100 real samples. {GIVE_SAMPLES}")
    if static:
        names = ", ".join(dict.fromkeys(repr(node.name) for node in graph.nodes if node in static))
        notify(f"without --calibration these convolutions have no ranges, so they stay in float: {names}")
    rounded = round_dynamic_layers(dynamic, bits, {})
    qdq = graph.with_nodes(insert_qdq(graph, place(graph, graph.nodes), {}, rounded))
    lowered = lower_to_integers(qdq)
    return qdq, lowered, describe(graph, kept, rounded, lowered)


def _require_no_measuring(recipe: Recipe) -> None:
    for flag, is_given in (
        ("--max-error", recipe.max_error is not None),
        (f"--ranges {recipe.ranges}", recipe.ranges != "error"),
        ("--activations static", recipe.activations == "static"),
        (f"--input-type {recipe.input_type}", recipe.input_type != "float"),
        (f"--output-type {recipe.output_type}", recipe.output_type != "float"),
    ):
        if is_given:
            raise UsageError(f"{flag} needs about 100 real samples. {GIVE_SAMPLES}")
