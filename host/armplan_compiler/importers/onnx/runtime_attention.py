"""ONNX Runtime's Attention, QAttention, MultiHeadAttention and RotaryEmbedding, as its CPU kernels compute them."""

from collections.abc import Mapping, Sequence

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, INT32, Node, constant, require
from ..core.checks import REQUIRED, with_rank
from ..lowerings import attention
from ..lowerings.movement import split, stack, unsqueeze, unstack
from .attention import after_past, as_heads, for_each_sequence, rotated_heads
from .call import OPERATORS, OnnxCall
from .fusion import DYNAMIC_ATTENTION
from .integer_products import centred, dynamic_product

MASK_FILTER = -10000.0


def require_plain(call: OnnxCall, attributes: Sequence[str], inputs: Mapping[int, str]) -> None:
    """Refuses a node that turns on any of these attributes, or has any of these inputs."""
    used = [name for name in attributes if call.attribute(name)] + [name for i, name in inputs.items() if call.has(i)]
    require(not used, f"its {' and '.join(used)} is not supported. Export the model without it")


@OPERATORS.add("com.microsoft.Attention", note="without `do_rotary` or a shared buffer")
def projected_attention(call: OnnxCall) -> list[Node]:
    require_plain(call, [], {6: "past_sequence_length"})
    products = builder.matmul(with_rank(call.input(0), 3), with_rank(call.input(1), 2))
    return _attend_to_projections(call, products, past=call.optional(4), mask=call.optional(3), bias=call.optional(5))


@OPERATORS.add("com.microsoft.QAttention", note="without `do_rotary` or a shared buffer")
def quantized_attention(call: OnnxCall) -> list[Node]:
    sums = builder.matmul(with_rank(centred(call, 0, 6, -1), 3), with_rank(centred(call, 1, 7, -1), 2))
    products = builder.mul(sums, builder.mul(call.input(3), call.input(4)))
    return _attend_to_projections(call, products, past=call.optional(8), mask=call.optional(5))


@OPERATORS.add(DYNAMIC_ATTENTION, note="the pair, as ONNX Runtime's quantizer writes them")
def dynamically_quantized_attention(call: OnnxCall) -> list[Node]:
    products = dynamic_product(call, scale_index=4, zero_index=7)
    return _attend_to_projections(call, products, past=call.optional(8), mask=call.optional(5))


def _attend_to_projections(
    call: OnnxCall, products: Node, past: Node | None, mask: Node | None, bias: Node | None = None
) -> list[Node]:
    require_plain(call, ["do_rotary", "past_present_share_buffer"], {})
    projections = builder.add(products, with_rank(call.input(2), 1)) if call.has(2) else products
    parts = split(with_rank(projections, 3), 2, call.attribute("qkv_hidden_sizes") or 3)
    require(len(parts) == 3, "its qkv_hidden_sizes must be three sizes")
    query, keys, values = (as_heads(call, part, "num_heads") for part in parts)
    if past:
        present = builder.concat([with_rank(past, 5), stack([keys, values], 0)], 3)
        keys, values = unstack(present, 0)
        return [_attend(call, query, keys, values, past.shape[3], mask, bias), present]
    result = _attend(call, query, keys, values, 0, mask, bias)
    return [result, stack([keys, values], 0)] if keys.shape == values.shape else [result]


@OPERATORS.add("com.microsoft.MultiHeadAttention", note="without packed inputs, a shared buffer or the `qk` output")
def multi_head_attention(call: OnnxCall) -> list[Node]:
    require_plain(call, [], {8: "past_sequence_length", 9: "cache_indirection"})
    require(call.has(1) and call.has(2), "packed queries, keys and values are not supported. Export them apart")
    parts = [with_rank(call.input(0), 3), call.input(1), with_rank(call.input(2), call.input(1).rank)]
    if call.has(3):
        width = parts[0].shape[2]
        biases = split(with_rank(call.input(3), 1), 0, [width, width, -1])
        # Keys and values that come as heads have had their bias added.
        parts = [builder.add(x, bias) if x.rank == 3 else x for x, bias in zip(parts, biases, strict=True)]
    query, key, value = (as_heads(call, part, "num_heads") for part in parts)
    keys, values = after_past(call, 6, key, value)
    past = keys.shape[2] - key.shape[2]
    return [_attend(call, query, keys, values, past, call.optional(4), call.optional(5)), keys, values]


def _attend(
    call: OnnxCall, query: Node, keys: Node, values: Node, past: int, mask: Node | None, bias: Node | None
) -> Node:
    """Padding only lowers a score by mask_filter_value, so a sequence that is all padding still has a result."""
    scores = attention.attention_scores(query, keys, call.attribute("scale") or None)
    batch, _, queries, count = scores.shape
    if mask and (is_real := _real_keys(builder.cast(mask, INT32), batch, count)):
        lowered = constant(call.attribute("mask_filter_value", MASK_FILTER), FLOAT32)
        scores = attention.masked(scores, [builder.where(is_real, constant(0, FLOAT32), lowered)])
    scores = attention.masked(scores, [bias])
    if call.attribute("unidirectional") and queries != 1:
        scores = builder.where(attention.causal_mask(queries, count, past), scores, constant(np.finfo(FLOAT32).min))
    return attention.join_heads(attention.weighted_values(builder.softmax(scores), values))


def _real_keys(mask: Node, batch: int, keys: int) -> Node | None:
    """The mask has a flag for each key, or where each sequence ends, which may be followed by where each starts."""
    if mask.rank == 2 and mask.shape[1] == 1 != keys:
        return None
    if mask.rank in (2, 3):
        return unsqueeze(builder.binary("less", 0, mask), [1, 2] if mask.rank == 2 else [1])
    require(mask.shape in ((batch,), (2 * batch,)), f"a mask of {list(mask.shape)} is not supported for this batch")
    is_real = builder.binary("less", builder.arange(keys), for_each_sequence(builder.narrow(mask, 0, 0, batch)))
    if mask.size == batch:
        return is_real
    starts = for_each_sequence(builder.narrow(mask, 0, batch, None))
    return builder.binary("and", is_real, builder.binary("less_equal", starts, builder.arange(keys)))


@OPERATORS.add("com.microsoft.RotaryEmbedding")
def rotary_embedding(call: OnnxCall) -> Node:
    require_plain(call, ["is_packed_batching"], {})
    require(call.attribute("scale", 1) == 1, "a scale other than 1 is not supported")
    x, positions, tables = call.input(0), call.input(1), [with_rank(call.input(index), 2) for index in (2, 3)]
    if x.rank == 3:
        is_partial = call.attribute("rotary_embedding_dim")
        depth = 2 * tables[0].shape[1]
        x = attention.split_heads(
            x, call.attribute("num_heads", REQUIRED) if is_partial else x.shape[2] // max(depth, 1)
        )
    if positions.rank < 2:
        require(positions.size == 1, f"its position_ids, {list(positions.shape)}, must be one start or a matrix")
        steps = builder.arange(with_rank(x, 4).shape[2], positions.dtype)
        positions = builder.add(builder.reshape(positions, (1, 1)), steps)
    return rotated_heads(call, with_rank(x, 4), [builder.gather(table, positions) for table in tables])
