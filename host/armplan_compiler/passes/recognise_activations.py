"""Fuses activations that an exporter decomposed into elementwise operators.

    x * sigmoid(x)  =>  silu          x * clip(x + 3, 0, 6) / 6  =>  hard_swish
    x / 2 * (1 + erf(x / √2))  =>  gelu          relu(x) + a * (x - |x|) / 2  =>  prelu

Exporters order and group these terms in dozens of ways, so a small formula in one variable is judged by its values:

- It must agree with the activation over the whole range of float32, and at each of its own constants.
- It must have no way to differ between those samples. A PReLU must be positively homogeneous by its form, so that
  its values at 1 and -1 fix all others. Any other activation must be arithmetic around one nonlinear function.
- It must agree at NaN and the infinities. So where(x > 0, x, 0), which turns NaN into 0, is no ReLU. The activation
  may differ only where x - |x| makes NaN of an infinity, which it keeps.
"""

import math
from collections import Counter

import numpy as np

from ..ir import builder, ops
from ..ir.graph import BOOL, FLOAT32, Array, Node
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import scalar, variables

ACTIVATIONS = ("silu", "hard_swish", "gelu", "gelu_tanh")
ARITHMETIC = {"add", "sub", "mul", "div", "pow", "neg"}
GATES = {"exp", "erf", "tanh", "sigmoid", "Clip"}
TERMS = ARITHMETIC | GATES | {"min", "max", "abs", "Where"}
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
        for function in ACTIVATIONS if _has_one_gate(terms) else ():
            if _agree(values, ops.Unary(function).evaluate(probes), probes):
                return builder.unary(function, x)
        slopes = -_evaluate(terms, x, np.full((), -1, FLOAT32))
        prelu = ops.Binary("prelu").evaluate(probes, slopes)
        if any(term.op.kind == "abs" for term in terms):
            values = np.where(np.isinf(probes) & np.isnan(values) & np.isinf(prelu), prelu, values)
        if _is_homogeneous(terms, x) and _agree(values, prelu, probes):
            return builder.binary("prelu", x, slopes)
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


def _has_one_gate(terms: list[Node]) -> bool:
    nonlinear = [term.op.kind for term in terms if term.op.kind not in ARITHMETIC]
    return len(nonlinear) == 1 and nonlinear[0] in GATES


def _is_homogeneous(terms: list[Node], variable: Node) -> bool:
    """Whether f(c x) = c f(x) for every c > 0, which follows from each term's degree in the variable."""
    degrees = {variable: 1}
    for term in terms:
        own = [degrees.get(x, 0) for x in term.inputs]
        match term.op:
            case ops.Binary("mul" | "div" as function):
                degrees[term] = own[0] + own[1] if function == "mul" else own[0] - own[1]
            case ops.Clip(low, high) if {low, high} <= {-math.inf, 0, math.inf}:
                degrees[term] = own[0]
            case op if op.kind in ("add", "sub", "min", "max", "neg", "abs", "less", "less_equal", "Where"):
                operands = term.inputs[1:] if op.kind == "Where" else term.inputs
                shared = {degrees.get(x, 0) for x in operands if scalar(x) != 0}  # Zero has every degree.
                if len(shared) != 1:
                    return False
                degrees[term] = 0 if term.dtype == BOOL else shared.pop()
            case _:
                return False
    return degrees[terms[-1]] == 1


def _probes(terms: list[Node]) -> Array:
    corners = [limit for term in terms if isinstance(term.op, ops.Clip) for limit in (term.op.low, term.op.high)]
    corners += [value for term in terms for x in term.inputs if (value := scalar(x))]
    magnitudes = np.concatenate([_MAGNITUDES, [corner for corner in corners if abs(corner) < 1e30]])
    return np.concatenate([magnitudes, -magnitudes, [0, np.inf, -np.inf, np.nan]]).astype(FLOAT32)


def _evaluate(terms: list[Node], variable: Node, probes: Array) -> Array:
    values = {variable: probes}
    for term in terms:
        values[term] = term.op.evaluate(*(values[x] if x.data is None else x.data for x in term.inputs))
    return values[terms[-1]]


def _agree(formula: Array, activation: Array, probes: Array) -> bool:
    close = np.abs(formula - activation) <= TOLERANCE * np.abs(probes)
    same = (formula == activation) | (np.isnan(formula) & np.isnan(activation))
    return bool(np.where(np.isfinite(probes), close, same).all())
