"""Removes the channels that no layer reads. Weight decay leaves many of these in trained networks.

    IntConv to n channels -> depthwise, tables, pooling -> IntConv whose weights for some channels are all 0

The layers in between treat each channel by itself, and nothing else reads their results. Only integer layers are
pruned, so the bytes stay the same: in float, a weight of 0 would still pass on a NaN.
"""

from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.graph import Array, Node, Op
from ..ir.rewrite import Uses, as_pass, rebuilt

CHANNEL_MULTIPLE = 8
"""Kernels take this many channels at a time, so some dead ones stay to fill the last vector."""


@as_pass
def prune_dead_channels(node: Node, uses: Uses) -> Node | None:
    reader = node.op
    if not isinstance(reader, ops.IntConv) or reader.groups > 1:
        return None
    is_read = np.asarray(reader.weights.any((0, 1, 2)))
    count = max(-(-int(is_read.sum()) // CHANNEL_MULTIPLE), 1) * CHANNEL_MULTIPLE
    if count >= len(is_read):
        return None
    path = [node.inputs[0]]
    while uses(path[-1]) == 1 and _keeps_channels_apart(path[-1]):
        path.append(path[-1].inputs[0])
    first = path[-1].op
    if uses(path[-1]) > 1 or not isinstance(first, ops.IntConv) or first.groups > 1:
        return None
    kept, (x,) = np.sort(np.argsort(~is_read, kind="stable")[:count]), path[-1].inputs
    for layer in reversed(path):
        x = rebuilt(layer, _with_outputs(layer, kept), x)
    return rebuilt(node, replace(reader, weights=reader.weights[..., kept]), x)


def _keeps_channels_apart(node: Node) -> bool:
    match node.op:
        case ops.IntConv(groups=groups):
            return 1 < groups == node.shape[3] == node.inputs[0].shape[3]
        case ops.Reshape():
            return node.shape[-1:] == node.inputs[0].shape[-1:]
    return isinstance(node.op, ops.Lookup | ops.MaxPool | ops.IntAveragePool)


def _with_outputs(layer: Node, kept: Array) -> Op:
    op = layer.op
    if isinstance(op, ops.Reshape):
        return ops.Reshape((*layer.shape[:-1], len(kept)))
    if not isinstance(op, ops.IntConv):
        return op

    def picked(table: Array) -> Array:
        return np.broadcast_to(table, op.bias.shape)[kept]

    leaks = None if op.rescale.leaks is None else picked(op.rescale.leaks)
    rescale = replace(op.rescale, multipliers=picked(op.rescale.multipliers), leaks=leaks)
    groups = len(kept) if op.groups > 1 else 1
    return replace(op, weights=op.weights[kept], bias=op.bias[kept], groups=groups, rescale=rescale)
