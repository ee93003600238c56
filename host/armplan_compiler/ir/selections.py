"""The operators that pick the best of some scores, and how far their results may jump where scores nearly tie."""

from collections.abc import Mapping

import numpy as np

from . import ops, reference
from .graph import Array, Graph, Node
from .lengths import after_measured
from .output_error import absolute_differences

SELECTIONS = (ops.TopK, ops.ArgMax, ops.SelectDetections)
TIE_TRIALS = 24


def selections_and_dependents(graph: Graph) -> dict[Node, None]:
    """Returns them as an ordered set, producers first."""
    found: dict[Node, None] = {}
    measured = after_measured(graph)
    for node in graph.nodes:
        if isinstance(node.op, SELECTIONS) or node in measured or any(x in found for x in node.inputs):
            found[node] = None
    return found


def near_tie_slack(graph: Graph, inputs: Mapping[str, Array], tolerance: float) -> dict[str, Array]:
    """Returns how far each element may move if near ties fall otherwise, for the outputs that follow a selection.

    The selections are repeated with noise on what they compare: up to `tolerance` of its largest magnitude. Sorted
    scores hardly move, and so are still checked closely; an index that moves at all may take any value.
    """
    if not (after := selections_and_dependents(graph)):
        return {}
    needed = {*after, *(x for node in after for x in node.inputs)}
    exact = {node: value for node, value in reference.trace(graph, inputs) if node in needed}
    moves = {node: np.zeros(node.shape) for node in graph.outputs.values() if node in after}
    random = np.random.default_rng(0)
    for _ in range(TIE_TRIALS):
        values = dict(exact)
        for node in after:
            operands = [values[x] for x in node.inputs]
            with np.errstate(all="ignore"):
                if isinstance(node.op, SELECTIONS):
                    operands = [_with_noise(x, tolerance, random) for x in operands]
                values[node] = np.asarray(node.op.evaluate(*operands), node.dtype)
        moves = {node: np.maximum(old, absolute_differences(exact[node], values[node])) for node, old in moves.items()}
    return {
        name: np.asarray(2 * moves[node] if node.dtype.kind == "f" else np.where(moves[node], np.inf, 0), np.float32)
        for name, node in graph.outputs.items()
        if node in moves
    }


def _with_noise(values: Array, tolerance: float, random: np.random.Generator) -> Array:
    real = values.astype(np.float64)
    # The lower half is left out of the magnitude, since it may be a mask of huge negative numbers.
    finite = real[np.isfinite(real)]
    magnitude = np.abs(finite[finite >= np.median(finite)]).max() if finite.size else 0
    return np.asarray(real + random.uniform(-1, 1, real.shape) * tolerance * magnitude)
