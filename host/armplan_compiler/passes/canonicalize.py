"""Rewrites each computation to its canonical form, which is the cheapest and the one that other passes match.

    max(x, 0)  =>  Clip          pow(x, 2)  =>  mul(x, x)          AveragePool of a whole image  =>  Reduce mean
    Clip -> Clip  =>  Clip       Cast to a wider type and back  =>  nothing          Cast of bytes -> ArgMax  =>  ArgMax
    mul(x, 1)  =>  x

Each is exact. Clip passes NaN on as max and min do, so the limit must only be the same for every element and not NaN.
A pair of casts cancels only if the type between them holds every value of the first.
"""

import math

import numpy as np

from ..ir import builder, ops
from ..ir.graph import FLOAT32, INT8, INT32, UINT8, DType, Node, apply
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import before_reshape, commuted_operands, scalar


@as_pass
def canonicalize(node: Node, uses: Uses) -> Node | None:
    if not node.inputs:
        return None
    x = node.inputs[0]
    match node.op, x.op:
        case ops.Binary("min" | "max" as function), _ if node.dtype == FLOAT32:
            return _as_clip(node, function)
        case ops.Binary("pow"), _ if scalar(node.inputs[1]) == 2 and x.shape == node.shape:
            return builder.mul(x, x)
        case ops.Binary("mul"), _:
            pairs = commuted_operands(node, "mul")
            return next((x for x, factor in pairs if scalar(factor) == 1 and x.shape == node.shape), None)
        case ops.Clip(), ops.Clip():
            return builder.clip(x.inputs[0], *node.op.evaluate(x.op.evaluate(np.array([-math.inf, math.inf]))))
        case ops.Cast(dtype), ops.Cast() if x.inputs[0].dtype == dtype and _holds_every_value(x.dtype, dtype):
            return x.inputs[0]
        case ops.ArgMax(), _ if (narrow := _before_widening(before_reshape(x))) is not None:
            return apply(node.op, builder.reshape(narrow, x.shape))
        case ops.AveragePool(window), _ if window.size == x.shape[1:3] and not any(map(any, window.pads)):
            return builder.reduce("mean", x, (1, 2))
    return None


def _holds_every_value(wide: DType, narrow: DType) -> bool:
    """NumPy calls a cast from int64 to float64 safe, although it rounds."""
    return bool(np.can_cast(narrow, wide)) and (wide == narrow or wide.itemsize > narrow.itemsize or narrow.kind == "b")


def _before_widening(x: Node) -> Node | None:
    widens = isinstance(x.op, ops.Cast) and x.inputs[0].dtype in (INT8, UINT8) and x.dtype in (INT32, FLOAT32)
    return x.inputs[0] if widens else None


def _as_clip(node: Node, function: str) -> Node | None:
    for x, other in commuted_operands(node, function):
        if (limit := scalar(other)) is not None and x.shape == node.shape:
            return builder.clip(x, low=limit) if function == "max" else builder.clip(x, high=limit)
    return None
