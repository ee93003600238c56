"""Folds ReLU and its bounded forms into the limits of the layer before.

    Conv -> Clip      =>      Conv              IntConv -> Lookup that only clamps      =>      IntConv

Both are exact: a layer applies its limits as Clip does, NaN included. A clip is dropped only if the limits of the
layer before already lie within its own, and a table is folded only if it clamps every byte that can reach it.
"""

from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.graph import INT8, Node
from ..ir.rewrite import Uses, as_pass, rebuilt
from .helpers.patterns import bounds


@as_pass
def fold_clips(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.Clip):
        return None
    (x,) = node.inputs
    low, high = node.op.evaluate(np.array(bounds(x))).tolist()
    if (low, high) == bounds(x):
        return x
    if isinstance(x.op, ops.Conv) and uses(x) == 1:
        return rebuilt(x, replace(x.op, low=low, high=high), *x.inputs)
    return None


@as_pass
def fold_clamp_tables(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.Lookup) or not node.dtype == node.inputs[0].dtype == INT8:
        return None
    (x,) = node.inputs
    lowest, highest = bounds(x)
    possible = np.arange(lowest, highest + 1).astype(INT8)
    results = node.op.evaluate(possible)
    if (results == possible).all():
        return x
    low, high = int(results[0]), int(results[-1])
    if uses(x) > 1 or low > high or (results != np.clip(possible, low, high)).any():
        return None
    match x.op:
        case ops.IntAdd():
            return rebuilt(x, replace(x.op, low=low, high=high), *x.inputs)
        case ops.IntConv() | ops.IntMul() | ops.IntPRelu() | ops.IntAveragePool():
            return rebuilt(x, replace(x.op, rescale=replace(x.op.rescale, low=low, high=high)), *x.inputs)
    return None
