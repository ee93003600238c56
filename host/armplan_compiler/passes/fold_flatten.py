"""Reorders a dense layer's weights instead of its input.

    image -> Transpose -> Reshape -> Conv 1x1      =>      image -> Reshape -> Conv 1x1

The products are the same, and only the order of their sum changes. That holds if the transpose moves elements only
within the flattened axis, and the layer has one group and no blocks of weights with scales of their own.
"""

import math
from dataclasses import replace

from ..ir import builder, ops
from ..ir.graph import Node, apply
from ..ir.rewrite import Uses, as_pass
from .helpers.layout import is_free


@as_pass
def fold_flatten(node: Node, uses: Uses) -> Node | None:
    conv = node.op
    if not isinstance(conv, ops.Conv) or conv.groups > 1 or not isinstance(node.inputs[0].op, ops.Reshape):
        return None
    if conv.weight_scales is not None and conv.weight_scales.ndim > 1:
        return None
    (flat,) = node.inputs
    (x,) = flat.inputs
    first = next((axis for axis in range(x.rank) if math.prod(x.shape[axis:]) == flat.shape[-1]), None)
    if not isinstance(x.op, ops.Transpose) or first is None:
        return None
    outer, flattened = x.op.order[:first], x.op.order[first:]
    if not is_free(x.inputs[0].shape, (*outer, *sorted(flattened))):
        return None
    weights = conv.weights.reshape(-1, *x.shape[first:])
    weights = weights.transpose(0, *(1 + flattened.index(axis) for axis in sorted(flattened)))
    return apply(replace(conv, weights=weights.reshape(conv.weights.shape)), builder.reshape(x.inputs[0], flat.shape))
