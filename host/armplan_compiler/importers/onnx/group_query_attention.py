"""ONNX Runtime's GroupQueryAttention, whose cache either grows with each step or is a buffer of fixed size.

Its input seqlens_k says where each sequence ends. Where that is provably the end of the cache, the new keys are joined
on, which a plan does in place. Otherwise they are scattered to the places that the data gives.
"""

import functools
import math

from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT32, Node, apply, constant, require
from ...ir.sizes import maximum, varies
from ..core.checks import REQUIRED, with_rank
from ..lowerings import attention
from ..lowerings.movement import split, unsqueeze
from .attention import after_past, for_each_sequence
from .call import OPERATORS, OnnxCall
from .runtime_attention import require_plain

COPIES_CACHE = "GroupQueryAttention copies its cache in each step. If nothing is padded, --set attention_mask=1."
UNSUPPORTED_INPUTS = {12: "k_scale", 13: "v_scale", 14: "q_norm_weight", 15: "k_norm_weight", 16: "query_seqlens"}


@OPERATORS.add("com.microsoft.GroupQueryAttention", note="with a float cache that keeps every position")
def group_query_attention(call: OnnxCall) -> list[Node]:
    require_plain(call, ["sliding_window_cache", "kv_cache_bit_width", "qk_output"], UNSUPPORTED_INPUTS)
    query, key, value = _heads(call)
    queries, past = query.shape[2], with_rank(call.input(3), 4).shape[2] if call.has(3) else 0
    size = _cache_size(call, past, queries)
    appends = size == past + queries and _uniform_size(call.input(5)) == size - 1
    ends = for_each_sequence(builder.add(call.input(5), 1))
    start = past if appends else builder.binary("min", builder.clip(builder.sub(ends, queries), 0), size - queries)
    if call.attribute("do_rotary"):
        query, key = (_rotated(call, x, start) for x in (query, key))

    masks = [builder.narrow(call.input(10), -1, 0, size) if call.has(10) else None]
    if isinstance(start, Node):
        keys, values = (_written(call.optional(index), x, start, size) for index, x in ((3, key), (4, value)))
        masks.append(builder.binary("less", builder.arange(size), ends))
        if varies(past):
            call.notice(COPIES_CACHE)
    else:
        keys, values = after_past(call, 3, key, value)
    if call.attribute("causal", 1):
        masks.append(attention.causal_mask(queries, size, start))
    if (window := call.attribute("local_window_size", -1)) >= 0:
        masks.append(builder.unary("not", attention.causal_mask(queries, size, start, shift=-window)))
    products = attention.attention_scores(query, keys, call.attribute("scale") or None)
    scores = attention.masked(attention.soft_capped(products, max(call.attribute("softcap", 0), 0)), masks)
    return [attention.join_heads(attention.weighted_values(_weights(call, scores), values)), keys, values]


def _heads(call: OnnxCall) -> list[Node]:
    heads, groups = call.attribute("num_heads", REQUIRED), call.attribute("kv_num_heads", REQUIRED)
    if not call.has(1):
        return split(attention.split_heads(call.input(0), heads + 2 * groups), 1, [heads, groups, groups])
    return [attention.split_heads(call.input(index), count) for index, count in enumerate((heads, groups, groups))]


def _cache_size(call: OnnxCall, past: int, queries: int) -> int:
    """That of the next cache, which is the larger of the past one and total_sequence_length."""
    if not past or (varies(past) and not call.raw_input(6).is_known):
        return past + queries
    require(
        call.raw_input(6).is_known,
        "its total_sequence_length decides whether the cache grows, but depends on the input data. "
        "Give the past's length a range with --dim, or pin that input with --set",
    )
    total = call.integer(6, "total_sequence_length")
    require(
        total == past + queries or maximum(past, total) == past == maximum(past, queries),
        f"its total_sequence_length, {total}, is neither its past of {past} plus its {queries} new positions, nor "
        "within that past. If it is their sum, say so with --dim",
    )
    return maximum(past, total)


def _uniform_size(x: Node) -> int | None:
    """The value of every element, where the lengths alone decide it, as they do the sum of a pinned mask."""
    if x.sizes is not None:
        return x.sizes.flat[0] if len(set(x.sizes.flat)) == 1 else None
    if x.dtype.kind != "i" or not x.inputs:
        return None
    match x.op, [_uniform_size(source) for source in x.inputs[:2]]:
        case ops.Reshape() | ops.Broadcast() | ops.Cast(), [value] if x.dtype.itemsize >= INT32.itemsize:
            return value
        case ops.Reduce("sum", axes), [value] if value is not None:
            return value * math.prod(x.inputs[0].shape[axis] for axis in axes)
        case ops.Binary("add" | "sub" as function), [a, b] if a is not None and b is not None:
            return a + b if function == "add" else a - b
    return None


def _rotated(call: OnnxCall, x: Node, start: int | Node) -> Node:
    steps = builder.reshape(builder.arange(x.shape[2]), (1, x.shape[2]))
    positions = builder.add(steps, builder.reshape(start, (-1, 1)) if isinstance(start, Node) else start)
    if call.has(9):  # In a first step, only the first of them counts.
        given = with_rank(builder.cast(call.input(9), INT32), 2)
        is_first = builder.binary("equal", builder.reshape(builder.cast(call.input(6), INT32), ()), x.shape[2])
        positions = builder.where(is_first, builder.add(steps, builder.select(given, slice(1), slice(1))), given)
    cos, sin = (unsqueeze(builder.gather(with_rank(call.input(index), 2), positions), [1]) for index in (7, 8))
    return attention.rotated(x, cos, sin, bool(call.attribute("rotary_interleaved")))


def _written(past: Node | None, new: Node, start: Node, size: int) -> Node:
    """The cache at its next size, with each sequence's new positions from its start on."""
    if past is None or not past.size:
        return new
    batch, heads, count, depth = new.shape
    cache = builder.pad(past, [(0, 0), (0, 0), (0, size - past.shape[2]), (0, 0)])
    first_rows = builder.reshape(builder.mul(builder.arange(batch * heads), size), (batch, heads, 1, 1))
    rows = functools.reduce(builder.add, [first_rows, start, builder.reshape(builder.arange(count), (count, 1))])
    flat_cache, flat_new = (builder.reshape(x, (math.prod(x.shape[:3]), depth)) for x in (cache, new))
    return builder.reshape(apply(ops.Scatter(), flat_cache, builder.reshape(rows, (rows.size,)), flat_new), cache.shape)


def _weights(call: OnnxCall, scores: Node) -> Node:
    """A sink is one more score in each row, whose weight goes to no value."""
    if not call.has(11) and call.attribute("smooth_softmax") != 1:
        return attention.safe_softmax(scores)
    sinks = builder.reshape(call.input(11), (-1, 1, 1)) if call.has(11) else constant(0, FLOAT32)
    extended = builder.concat([scores, builder.broadcast(sinks, (*scores.shape[:3], 1))], 3)
    return builder.narrow(builder.softmax(extended), 3, 0, scores.shape[3])
