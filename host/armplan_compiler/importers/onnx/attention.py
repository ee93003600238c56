"""ONNX's Attention and RotaryEmbedding. Expanded from their definitions, they would not be fused."""

import math
from collections.abc import Iterator

from ...ir import builder
from ...ir.graph import BOOL, INT32, Node, require
from ...ir.sizes import least
from ..core.checks import REQUIRED, with_min_rank, with_rank
from ..lowerings import attention
from ..lowerings.movement import unsqueeze
from .call import OPERATORS, OnnxCall


@OPERATORS.add("Attention")
def attention_(call: OnnxCall) -> list[Node]:
    query, key, value = (
        as_heads(call, call.input(index), name)
        for index, name in enumerate(("q_num_heads", "kv_num_heads", "kv_num_heads"))
    )
    require(not (call.has(4) and call.has(6)), "it cannot have both a past and nonpad_kv_seqlen")
    keys, values = after_past(call, 4, key, value)
    products = attention.attention_scores(query, keys, call.attribute("scale"))
    capped = attention.soft_capped(products, max(call.attribute("softcap"), 0))
    masks = list(_masks(call, query.shape[2], keys.shape[2], past=keys.shape[2] - key.shape[2]))
    scores = attention.masked(capped, masks)
    hides_rows = len(masks) > bool(call.attribute("is_causal"))
    weights = attention.safe_softmax(scores) if hides_rows else builder.softmax(scores)
    result = attention.weighted_values(weights, values)
    shown = (products, capped, scores, weights)[call.enum_attribute("qk_matmul_output_mode", 0, 1, 2, 3)]
    return [attention.join_heads(result) if call.input(0).rank == 3 else result, keys, values, shown]


def as_heads(call: OnnxCall, x: Node, count_name: str) -> Node:
    """A tensor of rank 4 is [batch, heads, positions, depth] already."""
    return attention.split_heads(x, call.attribute(count_name, REQUIRED)) if x.rank == 3 else with_rank(x, 4)


def after_past(call: OnnxCall, index: int, key: Node, value: Node) -> tuple[Node, Node]:
    """The past keys are the input at this index, if there are any, and the past values are the next."""
    require(call.has(index) == call.has(index + 1), "it needs both past keys and past values, or neither")
    if not call.has(index):
        return key, value
    past_keys, past_values = (with_rank(call.input(place), 4) for place in (index, index + 1))
    return builder.concat([past_keys, key], 2), builder.concat([past_values, value], 2)


def for_each_sequence(counts: Node) -> Node:
    """One integer for each sequence of the batch, as int32 that broadcasts over the scores."""
    return builder.reshape(builder.cast(counts, INT32), (counts.size, 1, 1, 1))


def _masks(call: OnnxCall, queries: int, keys: int, past: int) -> Iterator[Node]:
    if call.has(3):
        mask = with_min_rank(call.input(3), 1)
        missing = keys - mask.shape[-1]
        advice = ". If those sizes are always equal, say so with --dim"
        require(least(missing) >= 0, f"its mask of {list(mask.shape)} may be longer than its {keys} keys{advice}")
        yield builder.pad(mask, [*[(0, 0)] * (mask.rank - 1), (0, missing)], 0 if mask.dtype == BOOL else -math.inf)
    offset: int | Node = past
    if call.has(6):
        counts = for_each_sequence(call.input(6))
        offset = builder.sub(counts, queries)
        yield builder.binary("less", builder.arange(keys), counts)
    left, right = (call.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    require(min(left, right) >= -1, "a window's size must be -1 or more")
    if left >= 0:
        yield builder.unary("not", attention.causal_mask(queries, keys, offset, shift=-left - 1))
    if right >= 0:
        yield attention.causal_mask(queries, keys, offset, shift=right)
    if call.attribute("is_causal"):
        yield attention.causal_mask(queries, keys, offset)


@OPERATORS.add("RotaryEmbedding")
def rotary_embedding(call: OnnxCall) -> Node:
    x, tables = as_heads(call, call.input(0), "num_heads"), [call.input(1), call.input(2)]
    return rotated_heads(call, x, [builder.gather(table, call.input(3)) for table in tables] if call.has(3) else tables)


def rotated_heads(call: OnnxCall, x: Node, cos_and_sin: list[Node]) -> Node:
    """The angles are [batch, positions, pairs]. The result has the layout of the first input."""
    cos, sin = (unsqueeze(with_rank(part, 3), [1]) for part in cos_and_sin)
    turning = call.attribute("rotary_embedding_dim", 0) or x.shape[3]
    require(2 * cos.shape[3] == turning, f"it turns {turning} channels, but its tables have {cos.shape[3]} angles")
    result = attention.rotated(x, cos, sin, bool(call.attribute("interleaved", 0)))
    return attention.join_heads(result) if call.input(0).rank == 3 else result
