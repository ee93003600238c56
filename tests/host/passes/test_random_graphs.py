"""Every pass, alone and in its place, keeps the values of seeded random graphs."""

import pytest

from armplan_compiler import passes
from armplan_compiler.ir import reference
from support.error_bounds import bounded_outputs, differences
from support.random_graphs import random_graph

EACH_PASS = [
    passes.cancel_transposes, passes.fold_clips, passes.fold_flatten, passes.fold_pads, passes.fold_scales,
    passes.hoist_transposes, passes.eliminate_common_subexpressions, passes.merge_movements, passes.merge_scales,
    passes.recognise_activations, passes.recognise_layer_norm, passes.reshape_transposes, passes.canonicalize,
    passes.sink_reshapes,
]  # fmt: skip


@pytest.mark.parametrize("seed", range(120))
def test_values_are_kept(seed):
    graph, inputs = random_graph(seed, length=16)
    expected = bounded_outputs(graph, inputs)
    for run in [*EACH_PASS, passes.simplify_float]:
        if (result := run(graph)).outputs != graph.outputs:
            assert not list(differences(reference.run(result, inputs), expected)), run
    lowered = reference.run(passes.simplify(graph), inputs)
    assert not list(differences(lowered, bounded_outputs(graph, inputs, before_lowering=True)))
