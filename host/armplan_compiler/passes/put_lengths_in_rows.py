"""Turns an image whose width varies so that its height does, since windowed kernels take any number of rows.

    Conv 1x5 of [1, 1, T, C]      =>      Transpose -> Conv 5x1 of [1, T, 1, C] -> Transpose

The transposes between such layers then cancel. A 1x1 convolution needs none, since it can take its pixels as one
column. Each output is the same sum, taken in another order.
"""

import math
from dataclasses import replace
from functools import partial

from ..ir import builder, ops
from ..ir.graph import Graph, Node, apply
from ..ir.rewrite import Uses, rewrite
from ..ir.sizes import varies

SWAPPED = (0, 2, 1, 3)


def put_lengths_in_rows(graph: Graph) -> Graph:
    wide = list(filter(_has_varying_width, graph.nodes))
    return rewrite(graph, partial(_in_rows, is_turned=not all(map(_is_pointwise, wide)))) if wide else graph


def _has_varying_width(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.MaxPool | ops.AveragePool) and varies(node.inputs[0].shape[2])


def _is_pointwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.window == ops.Window()


def _in_rows(node: Node, uses: Uses, is_turned: bool) -> Node | None:
    if not _has_varying_width(node):
        return None
    (x,), op = node.inputs, node.op
    assert isinstance(op, ops.Conv | ops.MaxPool | ops.AveragePool)
    if is_turned and not varies(x.shape[1]):
        window = ops.Window(
            op.window.size[::-1], op.window.strides[::-1], op.window.dilations[::-1], op.window.pads[::-1]
        )
        op = replace(op, window=window)
        if isinstance(op, ops.Conv):
            op = replace(op, weights=op.weights.transpose(SWAPPED))
        return builder.transpose(apply(op, builder.transpose(x, SWAPPED)), SWAPPED)
    if _is_pointwise(node):
        return builder.reshape(apply(op, builder.reshape(x, (1, math.prod(x.shape[:3]), 1, x.shape[3]))), node.shape)
    return None
