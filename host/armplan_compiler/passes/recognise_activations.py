"""Fuses activations that an exporter decomposed into elementwise operators.

    x * sigmoid(x)  =>  silu          x * clip(x + 3, 0, 6) / 6  =>  hard_swish
    x / 2 * (1 + erf(x / √2))  =>  gelu          relu(x) + a * (x - |x|) / 2  =>  prelu

Exporters order and group these terms in dozens of ways. So a small formula in one variable is judged by its values,
over the whole range of float32 and at each of its own constants, and not by its form.
"""

import math
from collections import Counter

import numpy as np

from ..ir import build, ops
from ..ir.graph import FLOAT32, Array, Node
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import scalar, variables

ACTIVATIONS = ("silu", "hard_swish", "gelu", "gelu_tanh")
TERMS = {
    "add",
    "sub",
    "mul",
    "div",
    "pow",
    "min",
    "max",
    "neg",
    "abs",
    "exp",
    "erf",
    "tanh",
    "sigmoid",
    "Clip",
    "Where",
}
MAX_TERMS = 10
MAX_SLOPES = 4096
TOLERANCE = 2e-6
"""A few float32 rounding errors, relative to the variable."""

_MAGNITUDES = np.concatenate([np.linspace(0.1, 8, 64), np.geomspace(1e-30, 1e30, 61)])


@as_pass
def recognise_activations(node: Node, uses: Uses) -> Node | None:
    if node.dtype != FLOAT32 or not (formula := _formula(node, uses)):
        return None
    x, terms = formula
    shapes = [source.shape for term in terms for source in term.inputs if source.data is not None]
    if x.dtype != FLOAT32 or x.shape != node.shape or math.prod(np.broadcast_shapes(*shapes)) > MAX_SLOPES:
        return None
    with np.errstate(all="ignore"):
        probes = _probes(terms).reshape(-1, *[1] * x.rank)
        values = _evaluate(terms, x, probes)
        for function in ACTIVATIONS:
            if _agree(values, ops.Unary(function).evaluate(probes), probes):
                return build.unary(function, x)
        slopes = -_evaluate(terms, x, np.full((), -1, FLOAT32))
        if _agree(values, ops.Binary("prelu").evaluate(probes, slopes), probes):
            return build.binary("prelu", x, slopes)
    return None


def _formula(result: Node, uses: Uses) -> tuple[Node, list[Node]] | None:
    """The nearest node that is the result's only variable and reaches it by several paths, and the terms between."""
    terms: list[Node] = []
    reads: Counter[Node] = Counter()
    term = result if _is_term(result) else None
    while term and len(terms) < MAX_TERMS:
        terms.insert(0, term)
        del reads[term]
        reads.update(variables(term))
        if len(reads) == 1 and reads.total() > 1:
            return next(iter(reads)), terms
        term = next((x for x, count in reads.items() if count == uses(x) and _is_term(x)), None)
    return None


def _is_term(node: Node) -> bool:
    if node.op.kind in ("less", "less_equal"):
        return any(scalar(x) == 0 for x in node.inputs)
    return node.op.kind in TERMS


def _probes(terms: list[Node]) -> Array:
    corners = [limit for term in terms if isinstance(term.op, ops.Clip) for limit in (term.op.low, term.op.high)]
    corners += [value for term in terms for x in term.inputs if (value := scalar(x))]
    magnitudes = np.concatenate([_MAGNITUDES, [corner for corner in corners if abs(corner) < 1e30]])
    return np.concatenate([magnitudes, -magnitudes, [0]]).astype(FLOAT32)


def _evaluate(terms: list[Node], variable: Node, probes: Array) -> Array:
    values = {variable: probes}
    for term in terms:
        values[term] = term.op.evaluate(*(values[x] if x.data is None else x.data for x in term.inputs))
    return values[terms[-1]]


def _agree(actual: Array, expected: Array, probes: Array) -> bool:
    return bool((np.abs(actual - expected) <= TOLERANCE * np.abs(probes)).all())
