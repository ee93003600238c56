"""Keeps near ties out of the comparison with float.

Rounding may swap two candidates of a TopK, ArgMax or suppression whose scores are all but equal, or take a score across
the threshold that decides a length. The indices and boxes then differ completely, although either answer is as good.
So the float graph adopts each such choice of the quantized graph before the outputs are compared. Any other choice
stays its own, and counts as an error.
"""

from collections import defaultdict
from functools import partial

import numpy as np

from ..ir import ops, reference
from ..ir.graph import Array, Graph, Node, Op, Shape, topological_order
from ..ir.selections import SELECTIONS
from .samples import Sample
from .sensitivity import Values, rerun

NEAR_TIE = 0.1
"""Two scores are nearly tied within this share of the distance from the median score to the best."""


def run_both(original: Graph, quantized: Graph, sample: Sample, encoded: Sample) -> tuple[Sample, Sample]:
    """Returns the float graph's outputs, with near ties resolved as in the quantized graph, and that graph's.

    Each sample holds its own graph's state.
    """
    ours, theirs = _selections(original), _selections(quantized)
    if not ours:
        return reference.run(original, sample), reference.run(quantized, encoded)
    observed = dict(reference.trace(quantized, encoded))
    change = {
        node: partial(_adopt_near_ties, node, observed[other], observed[_scores(other)])
        for key, nodes in ours.items()
        for node, other in zip(nodes, theirs[key], strict=False)
    }
    aligned = rerun(original, dict(reference.trace(original, sample)), change)
    return (
        {name: aligned[node] for name, node in original.outputs.items()},
        {name: observed[node] for name, node in quantized.outputs.items()},
    )


def _selections(graph: Graph) -> dict[tuple[Op, str, Shape], list[Node]]:
    """Quantizing keeps a selection's attributes, name and shape, so these find its counterpart."""
    found: dict[tuple[Op, str, Shape], list[Node]] = defaultdict(list)
    deciding = set(topological_order(graph.measured.values()))
    for node in graph.nodes:
        if isinstance(node.op, SELECTIONS):
            found[node.op, node.name, node.shape].append(node)
        elif node in deciding and _is_threshold(node):  # A reshape may move past it.
            found[node.op, node.name, (node.size,)].append(node)
    return found


def _scores(selection: Node) -> Node:
    return selection.inputs[1 if isinstance(selection.op, ops.SelectDetections) else 0]


def _is_threshold(node: Node) -> bool:
    return node.op in (ops.Binary("less"), ops.Binary("less_equal")) and node.inputs[0].dtype.kind == "f"


def _adopt_near_ties(node: Node, theirs: Array, their_scores: Array, ours: Array, values: Values) -> Array:
    scores = values[_scores(node)].astype(np.float64)
    if (theirs.size, their_scores.size) != (ours.size, scores.size):  # An earlier choice was no near tie.
        return ours
    if _is_threshold(node):
        scores = scores - values[node.inputs[1]]
        finite = scores[np.isfinite(scores)]
        spread = np.abs(finite - np.median(finite)).max() if finite.size else 0
        return np.where(np.abs(scores) <= NEAR_TIE * spread, theirs.reshape(ours.shape), ours)
    if isinstance(node.op, ops.TopK | ops.ArgMax) and node.op.smallest:
        scores = -scores
    finite = scores[np.isfinite(scores)]
    margin = NEAR_TIE * (finite.max() - np.median(finite)) if finite.size else 0
    if isinstance(node.op, ops.SelectDetections):
        # One box more or less shifts all those after it, so a class's list is adopted whole if its scores hold.
        picks = np.concatenate([ours, theirs], 1)
        misses = np.where(picks < 0, 0, np.take_along_axis(their_scores - scores, picks, 1))
        tied = np.square(misses).sum(1, keepdims=True) <= margin**2 * (picks >= 0).sum(1, keepdims=True)
    else:
        axis = node.op.axis if isinstance(node.op, ops.ArgMax) else -1
        tied = np.abs(np.take_along_axis(scores, theirs, axis) - np.take_along_axis(scores, ours, axis)) <= margin
    return np.where(tied, theirs, ours)
