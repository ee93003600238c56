"""Runs layers with quantized weights and float results in integers.

    FakeQuantize or Dequantize -> Conv      =>      QuantizeRows -> DynamicConv

The products are the same, and their sum is exact. A scale must be the same along the whole sum, or along each of the
input's blocks. Where it is not, FakeQuantize rounds the floats, and the layer widens its weights.
"""

from functools import partial

from armplan_boards.cores import Core

from ...ir import builder, ops
from ...ir.graph import INT8, Graph, Node, apply, named
from ...ir.loops import with_bodies
from ...ir.rewrite import Uses, rebuilt, rewrite
from ...ir.sizes import capacity, varies
from ...ir.weights import QuantizedWeights
from ...passes.eliminate_common_subexpressions import eliminate_common_subexpressions
from .gemm_ops import DynamicConv, FakeQuantizeTensor, QuantizeRows, TensorRange
from .kernels.dynamic_conv import padded_depth

DEEPEST_SUM = 2**31 // 255**2
VALUES_PER_PART, MOST_PARTS = 4096, 16


def multiply_in_integers(graph: Graph, core: Core) -> Graph:
    graph = with_bodies(graph, partial(multiply_in_integers, core=core))
    fused = graph if core.architecture == "native" else rewrite(graph, partial(_fused, core=core))
    fused = rewrite(fused, _with_range)
    # Layers that read the same input share its range and its rows.
    return graph if fused.results == graph.results else eliminate_common_subexpressions(fused)


def _with_range(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.FakeQuantize) or node.op.per_row:
        return None
    return apply(FakeQuantizeTensor(symmetric=node.op.symmetric), node.inputs[0], _range_of(node))


def _range_of(rounded: Node) -> Node:
    (x,) = rounded.inputs
    while isinstance(x.op, ops.Reshape):
        (x,) = x.inputs
    return rebuilt(rounded, TensorRange(max(1, min(capacity(x.size) // VALUES_PER_PART, MOST_PARTS))), x)


def _fused(node: Node, uses: Uses, core: Core) -> Node | None:
    conv = node.op
    if not isinstance(conv, ops.Conv) or conv.groups > 1 or conv.weight_scales is None or varies(node.shape[2]):
        return None
    (source,) = node.inputs
    moves: list[Node] = []
    while isinstance(source.op, ops.Reshape | ops.Transpose | ops.Slice):
        moves, source = [source, *moves], source.inputs[0]
    if not isinstance(source.op, ops.FakeQuantize | ops.Dequantize) or not (weights := conv.quantized_weights):
        return None
    if not (rows := _rows_op(source, moves, conv, weights, core)):
        return None
    (x,) = source.inputs
    with named(node.name):
        for move in moves:
            x = builder.reshape(x, move.shape) if isinstance(move.op, ops.Reshape) else apply(move.op, x)
        is_per_tensor = isinstance(source.op, ops.FakeQuantize) and not source.op.per_row
        packed = apply(rows, x, *[_range_of(source)] * is_per_tensor)
    matrix = conv.weights.reshape(len(conv.weights), 1, 1, -1)
    dense = DynamicConv(matrix, conv.bias, ops.Window(), 1, conv.low, conv.high, conv.weight_scales, rows.block)
    return apply(dense, packed)


def _rows_op(
    source: Node, moves: list[Node], conv: ops.Conv, weights: QuantizedWeights, core: Core
) -> QuantizeRows | None:
    op, has_zero_points = source.op, weights.zero_points is not None
    if isinstance(op, ops.FakeQuantize) and op.per_row:
        keeps_rows = all(isinstance(x.op, ops.Reshape) and x.shape[-1] == source.shape[-1] for x in moves)
        if not keeps_rows or conv.window != ops.Window():
            return None
        if op.block:
            has_kernel = weights.bits == 4 or (
                core.dot_product and core.architecture == "aarch64" and not has_zero_points
            )
            fits = op.block in (16, 32) and (weights.scales.shape[1] == 1 or weights.block % op.block == 0)
            return (
                QuantizeRows(conv.window, padded_depth(weights, op.block), op.block, True)
                if has_kernel and fits
                else None
            )
    if weights.scales.shape[1] > 1 or weights.block > DEEPEST_SUM:
        return None
    rows = partial(QuantizeRows, conv.window, padded_depth(weights, 0), needs_sum=has_zero_points)
    if isinstance(op, ops.FakeQuantize):
        return rows(symmetric=op.symmetric)
    assert isinstance(op, ops.Dequantize)
    return rows(given=op.quantization) if source.inputs[0].dtype == INT8 else None
