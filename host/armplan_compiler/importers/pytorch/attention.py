"""Attention. Exporting expands `nn.MultiheadAttention` and the transformer layers into these and linear layers."""

import math

from ...ir import builder, ops
from ...ir.graph import Node, require
from ..lowerings import attention
from .activations import IN_TRAINING
from .call import aten


@aten(
    "scaled_dot_product_attention", "_scaled_dot_product_attention_math", "_scaled_dot_product_flash_attention_for_cpu"
)
def scaled_dot_product_attention(
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Node:
    require(not dropout_p, IN_TRAINING)
    return attention.scaled_dot_product_attention(query, key, value, attn_mask, is_causal, scale)


def decomposed_safe_softmax(condition: Node, chosen: Node, otherwise: Node) -> Node | None:
    """Recognises where(not any(scores != -inf), 0, softmax(scores)), which core ATen makes of every attention.

    Returns it as the undecomposed operator gives it: with the guard only if the scores have been masked.
    """
    if otherwise.op != ops.Softmax(otherwise.rank - 1) or not _is_all(chosen, 0):
        return None
    scores = otherwise.inputs[0]
    steps = [ops.Unary("not"), ops.Reduce("max", (scores.rank - 1,)), ops.Unary("not"), ops.Binary("equal")]
    node = condition
    for step in steps:
        while isinstance(node.op, ops.Cast):
            node = node.inputs[0]
        if node.op != step:
            return None
        comparison, node = node, node.inputs[0]
    if node is not scores or not _is_all(comparison.inputs[1], -math.inf):
        return None
    while isinstance(node.op, ops.Reshape):
        node = node.inputs[0]
    return builder.softmax(scores) if isinstance(node.op, ops.MatMul) else attention.safe_softmax(scores)


def _is_all(x: Node, value: float) -> bool:
    while x.op.moves_data:
        x = x.inputs[0]
    return x.data is not None and bool((x.data == value).all())
