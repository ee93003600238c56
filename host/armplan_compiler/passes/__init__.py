"""Rewrites that keep a graph's values and make it cheaper to run. Each pass is a file; their order is here.

Each file states the condition under which it keeps values. docs/architecture.md says what they guarantee together.
"""

from ..ir.graph import Graph
from ..ir.loops import with_bodies
from ..ir.rewrite import run_passes, run_to_fixed_point
from .cancel_transposes import cancel_transposes
from .canonicalize import canonicalize
from .convert_uint8_to_int8 import convert_uint8_to_int8
from .eliminate_common_subexpressions import eliminate_common_subexpressions
from .fold_clips import fold_clamp_tables, fold_clips
from .fold_flatten import fold_flatten
from .fold_pads import fold_pads
from .fold_scales import fold_scales
from .fuse_lookup_tables import fuse_lookup_tables
from .hoist_quantize import hoist_quantize
from .hoist_transposes import hoist_transposes
from .lower_arithmetic import lower_arithmetic
from .lower_convolutions import lower_convolutions
from .merge_movements import merge_movements
from .merge_scales import merge_scales
from .narrow_state import narrow_state
from .narrow_tables import narrow_tables
from .prune_dead_channels import prune_dead_channels
from .put_lengths_in_rows import put_lengths_in_rows
from .recognise_activations import recognise_activations
from .recognise_layer_norm import recognise_layer_norm
from .reshape_transposes import reshape_transposes
from .sink_dequantize import sink_dequantize
from .sink_reshapes import sink_reshapes

__all__ = ["lower_to_integers", "simplify", "simplify_float"]

_CLEANUP = (
    canonicalize,
    merge_movements,
    sink_reshapes,
    eliminate_common_subexpressions,
    recognise_activations,
    recognise_layer_norm,
)


def simplify(graph: Graph) -> Graph:
    return lower_to_integers(simplify_float(graph))


def simplify_float(graph: Graph) -> Graph:
    """Chooses the layout and fuses operators. Quantize and Dequantize stay, and nothing folds across them."""
    graph = run_to_fixed_point(put_lengths_in_rows(graph), *_CLEANUP)
    graph = run_passes(graph, cancel_transposes, hoist_transposes, reshape_transposes)
    return run_to_fixed_point(graph, *_CLEANUP, fold_flatten, fold_pads, fold_scales, merge_scales, fold_clips)


def lower_to_integers(graph: Graph) -> Graph:
    """Replaces each Dequantize, operator, Quantize (QDQ) group by an integer operator, where there is one."""
    graph = _prepare_qdq_groups(graph)
    narrowed = narrow_state(graph)
    return _lower_qdq_groups(graph if narrowed is graph else sink_dequantize(narrowed))


def _simplify_body(body: Graph) -> Graph:
    """A loop's state must keep the type of the loop's operands."""
    return _lower_qdq_groups(_prepare_qdq_groups(simplify_float(body)))


def _prepare_qdq_groups(graph: Graph) -> Graph:
    return run_passes(
        with_bodies(graph, _simplify_body),
        eliminate_common_subexpressions,
        convert_uint8_to_int8,
        hoist_quantize,
        sink_dequantize,
        eliminate_common_subexpressions,
    )


def _lower_qdq_groups(graph: Graph) -> Graph:
    graph = run_passes(
        graph, narrow_tables, fuse_lookup_tables, lower_convolutions, lower_arithmetic, fuse_lookup_tables
    )
    return run_to_fixed_point(
        graph,
        merge_movements,
        reshape_transposes,
        sink_reshapes,
        eliminate_common_subexpressions,
        fold_clamp_tables,
        fold_pads,
        prune_dead_channels,
    )
