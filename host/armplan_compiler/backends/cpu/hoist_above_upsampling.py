"""Multiplies upsampled channels before they are upsampled, where a feature pyramid joins two of its levels.

    Conv 1x1 of Concat(ResizeNearest(a), b)      =>      Conv 1x1 of b, plus ResizeNearest(Conv 1x1 of a)

The products are the same, and only the order of their sum changes. Integer sums are passed on in int32.
"""

import math
from dataclasses import fields, replace
from itertools import accumulate
from typing import Any

import numpy as np

from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT8, Graph, Node, Op, apply
from ...ir.rewrite import Uses, rewrite
from .gemm_ops import ConvWithAddend, IntConvWithAddend, PartialSums

LEAST_SAVED_PRODUCTS = 40
"""For each output. Fewer would not repay copying and adding its partial sum."""


def hoist_above_upsampling(graph: Graph) -> Graph:
    return rewrite(graph, _hoisted)


def _hoisted(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if type(op) not in (ops.Conv, ops.IntConv) or node.dtype not in (FLOAT32, INT8) or node.varies:
        return None
    assert isinstance(op, ops.Conv | ops.IntConv)
    has_blocks = isinstance(op, ops.Conv) and op.weight_scales is not None and op.weight_scales.ndim > 1
    (joined,) = node.inputs
    if op.window != ops.Window() or op.groups > 1 or has_blocks or joined.op != ops.Concat(3) or uses(joined) > 1:
        return None
    parts = list(joined.inputs)
    index = max(range(len(parts)), key=lambda index: _saved_products(parts[index]))
    if len(parts) < 2 or _saved_products(parts[index]) < LEAST_SAVED_PRODUCTS:
        return None
    start, stop = list(accumulate((part.shape[3] for part in parts), initial=0))[index : index + 2]
    upsampled = parts.pop(index)
    first = replace(op, weights=op.weights[..., start:stop], bias=np.zeros_like(op.bias))
    rest = _members(replace(op, weights=np.delete(op.weights, slice(start, stop), axis=3)))
    last: Op
    if isinstance(first, ops.Conv):
        sums, last = apply(replace(first, low=-math.inf, high=math.inf), *upsampled.inputs), ConvWithAddend(**rest)
    else:
        sums, last = apply(PartialSums(**_members(first)), *upsampled.inputs), IntConvWithAddend(**rest)
    return apply(last, builder.concat(parts, 3), apply(upsampled.op, sums))


def _saved_products(part: Node) -> float:
    return part.shape[3] * (1 - part.inputs[0].size / part.size) if isinstance(part.op, ops.ResizeNearest) else 0


def _members(op: ops.Conv | ops.IntConv) -> dict[str, Any]:
    return {field.name: getattr(op, field.name) for field in fields(op)}
