"""Rewrites that keep a graph's values and make it cheaper to run. Each pass is a file; their order is here."""

from ..ir.graph import Graph
from ..ir.rewrite import in_turn, until_stable
from .cancel_transposes import cancel_transposes
from .fold_clips import fold_clamp_tables, fold_clips
from .fold_flatten import fold_flatten
from .fold_pads import fold_pads
from .fold_scales import fold_scales
from .hoist_quantize import hoist_quantize
from .hoist_transposes import hoist_transposes
from .lower_arithmetic import lower_arithmetic
from .lower_convolutions import lower_convolutions
from .make_signed import make_signed
from .merge_duplicates import merge_duplicates
from .merge_movements import merge_movements
from .merge_scales import merge_scales
from .recognise_activations import recognise_activations
from .recognise_layer_norm import recognise_layer_norm
from .reshape_transposes import reshape_transposes
from .respell_operators import respell_operators
from .sink_dequantize import sink_dequantize
from .sink_reshapes import sink_reshapes
from .tabulate import tabulate

__all__ = ["lower_to_integers", "simplify", "simplify_float"]

_TIDY = (
    respell_operators,
    merge_movements,
    sink_reshapes,
    merge_duplicates,
    recognise_activations,
    recognise_layer_norm,
)


def simplify(graph: Graph) -> Graph:
    return lower_to_integers(simplify_float(graph))


def simplify_float(graph: Graph) -> Graph:
    """Settles the layout and fuses layers. Quantize and Dequantize stay as they are, and nothing folds across them."""
    graph = until_stable(graph, *_TIDY)
    graph = in_turn(graph, cancel_transposes, hoist_transposes, reshape_transposes)
    return until_stable(graph, *_TIDY, fold_flatten, fold_pads, fold_scales, merge_scales, fold_clips)


def lower_to_integers(graph: Graph) -> Graph:
    """Swaps what lies between Dequantize and Quantize for integer operators. What has none stays in float."""
    graph = in_turn(graph, merge_duplicates, make_signed, hoist_quantize, sink_dequantize, merge_duplicates)
    graph = in_turn(graph, tabulate, lower_convolutions, lower_arithmetic, tabulate)
    return until_stable(
        graph, merge_movements, reshape_transposes, sink_reshapes, merge_duplicates, fold_clamp_tables, fold_pads
    )
