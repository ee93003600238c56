"""Fuses decomposed layer and RMS normalization. With m = mean(x) and r = 1 / √(mean((x - m)²) + ε):

    (x - m) * r                           =>      Normalize(x)
    x * (r * g) + (b - m * (r * g))       =>      Normalize(x) * g + b
    x / √(mean(x²) + ε)                   =>      Normalize(x), not centred

The means must be of the same x, along its last axis, and ε must be one constant. Normalize is then the same function,
and rounds no worse. Only where the squares overflow does it differ: the formula gives 0, and it the true result.
"""

from ..ir import builder, ops
from ..ir.graph import Node, apply
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import commuted_operands, operands, scalar


@as_pass
def recognise_layer_norm(node: Node, uses: Uses) -> Node | None:
    result = _quotient_form(node) or _batch_norm_form(node)
    return result if result and result.shape == node.shape else None


def _quotient_form(node: Node) -> Node | None:
    spreads = [(dividend, _under_inverse_root(factor)) for dividend, factor in commuted_operands(node, "mul")]
    if quotient := operands(node, "div"):
        spreads.append((quotient[0], operands(quotient[1], "sqrt")))
    for dividend, variance in spreads:
        if variance and (x := _uncentred(dividend)) and (result := _normalized(x, variance[0])):
            return result
        if variance and (result := _normalized(dividend, variance[0], centred=False)):
            return result
    return None


def _under_inverse_root(node: Node) -> tuple[Node, ...]:
    """Returns (x,) if the node is 1 / √x, in any of its spellings."""
    if (pair := operands(node, "div")) and scalar(pair[0]) == 1:
        return operands(pair[1], "sqrt")
    if (pair := operands(node, "pow")) and scalar(pair[1]) == -0.5:
        return pair[:1]
    return operands(node, "rsqrt")


def _batch_norm_form(node: Node) -> Node | None:
    for scaled, offset in commuted_operands(node, "add"):
        if not operands(offset, "sub"):
            continue
        shift, scaled_mean = offset.inputs
        for x, factor in commuted_operands(scaled, "mul"):
            if not any(
                other is factor and _averaged(mean) is x for mean, other in commuted_operands(scaled_mean, "mul")
            ):
                continue
            for root, *gain in [(factor,), *commuted_operands(factor, "mul")]:
                if operands(root, "rsqrt") and (result := _normalized(x, root.inputs[0])):
                    return builder.add(builder.mul(result, gain[0]) if gain else result, shift)
    return None


def _averaged(node: Node) -> Node | None:
    """Returns x if the node is mean(x) along the last axis."""
    return node.inputs[0] if node.op == ops.Reduce("mean", (node.rank - 1,)) else None


def _uncentred(node: Node) -> Node | None:
    """Returns x if the node is x - mean(x)."""
    pair = operands(node, "sub")
    return pair[0] if pair and _averaged(pair[1]) is pair[0] else None


def _normalized(x: Node, padded_variance: Node, centred: bool = True) -> Node | None:
    for variance, other in commuted_operands(padded_variance, "add"):
        squares, epsilon = _averaged(variance), scalar(other)
        pair = operands(squares, "mul") if squares else ()
        if epsilon is not None and pair and all((_uncentred(factor) if centred else factor) is x for factor in pair):
            return apply(ops.Normalize(epsilon, centred), x)
    return None
