"""Attention and rotary positions. Queries, keys and values are [..., heads, positions, depth].

Attention is written as its formula, in the form that the CPU back end fuses into one kernel.
"""

import math
from collections.abc import Iterable

from ...ir import builder
from ...ir.graph import BOOL, Node, constant, require
from .movement import stack

WIDEST_WINDOW = 2**30
"""Any wider one also holds every key, and would overflow int32."""


def scaled_dot_product_attention(
    query: Node, key: Node, value: Node, mask: Node | None = None, is_causal: bool = False, scale: float | None = None
) -> Node:
    """As PyTorch's, with grouped queries allowed. A query that may attend to no key gives zeros."""
    scores = attention_scores(query, key, scale)
    masks = [mask, causal_mask(*scores.shape[-2:]) if is_causal else None]
    scores = masked(scores, masks)
    return weighted_values(builder.softmax(scores) if mask is None else safe_softmax(scores), value)


def attention_scores(query: Node, key: Node, scale: float | None = None) -> Node:
    """The scale is 1 / √depth unless it is given."""
    require(min(query.rank, key.rank) >= 2, f"{list(query.shape)} cannot attend to {list(key.shape)}")
    products = builder.matmul(query, builder.move_axis(_for_each_head(key, query), -1, -2))
    return builder.mul(products, 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale)


def soft_capped(scores: Node, cap: float) -> Node:
    """A cap of 0 stands for none."""
    return builder.mul(builder.unary("tanh", builder.div(scores, cap)), cap) if cap else scores


def masked(scores: Node, masks: Iterable[Node | None]) -> Node:
    """A boolean mask is true where a query may attend to a key. Any other mask is added."""
    for mask in filter(None, masks):
        if mask.dtype == BOOL:
            result = builder.where(mask, scores, constant(-math.inf, scores.dtype))
        else:
            result = builder.add(scores, builder.cast(mask, scores.dtype))
        require(result.shape == scores.shape, f"a mask of {list(mask.shape)} does not fit scores {list(scores.shape)}")
        scores = result
    return scores


def causal_mask(queries: int, keys: int, offset: int | Node = 0, shift: int = 0) -> Node:
    """True where key <= query + offset + shift. An offset that is a tensor is int32, and broadcasts over the result."""
    shift = min(max(shift, -WIDEST_WINDOW), WIDEST_WINDOW)
    reach = builder.add(offset, shift) if isinstance(offset, Node) else offset + shift
    last_keys = builder.add(builder.reshape(builder.arange(queries), (queries, 1)), reach)
    return builder.binary("less_equal", builder.arange(keys), last_keys)


def safe_softmax(scores: Node) -> Node:
    """A row of nothing but -inf gives zeros."""
    is_masked = builder.binary("equal", builder.reduce("max", scores, [-1]), -math.inf)
    return builder.where(is_masked, constant(0, scores.dtype), builder.softmax(scores))


def weighted_values(weights: Node, value: Node) -> Node:
    return builder.matmul(weights, _for_each_head(value, weights))


def _for_each_head(x: Node, query: Node) -> Node:
    """Repeats each head of the keys or the values for its group of query heads."""
    if min(x.rank, query.rank) < 3 or x.shape[-3] in (1, query.shape[-3]) or query.shape[-3] == 1:
        return x
    (*batch, groups, positions, depth), heads = x.shape, query.shape[-3]
    require(groups and heads % groups == 0, f"{heads} query heads cannot share {groups} heads of keys and values")
    grouped = builder.reshape(x, (*batch, groups, 1, positions, depth))
    repeated = builder.broadcast(grouped, (*batch, groups, heads // groups, positions, depth))
    return builder.reshape(repeated, (*batch, heads, positions, depth))


def split_heads(x: Node, heads: int) -> Node:
    """From [batch, positions, heads * depth]."""
    require(x.rank == 3 and heads > 0 and x.shape[2] % heads == 0, f"{list(x.shape)} does not hold {heads} heads")
    return builder.transpose(builder.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def join_heads(x: Node) -> Node:
    batch, heads, positions, depth = x.shape
    return builder.reshape(builder.transpose(x, (0, 2, 1, 3)), (batch, positions, heads * depth))


def rotated(x: Node, cos: Node, sin: Node, interleaved: bool) -> Node:
    """Turns one pair of x's channels by each angle on the last axis of `cos` and `sin`, and keeps the other channels.

    A pair is two neighbours if they are interleaved, and otherwise one channel from each half.
    """
    pairs = cos.shape[-1]
    require(cos.shape == sin.shape and 0 < 2 * pairs <= x.shape[-1], f"cannot turn {list(x.shape)} by {pairs} angles")
    turning, kept = builder.narrow(x, -1, 0, 2 * pairs), builder.narrow(x, -1, 2 * pairs, None)

    def paired(first: Node, second: Node) -> Node:
        if not interleaved:
            return builder.concat([first, second], -1)
        return builder.reshape(stack([first, second], first.rank), (*first.shape[:-1], 2 * pairs))

    places = [(0, None, 2), (1, None, 2)] if interleaved else [(0, pairs, 1), (pairs, None, 1)]
    real, imaginary = (builder.narrow(turning, -1, *place) for place in places)
    quarter_turn = paired(builder.unary("neg", imaginary), real)
    result = builder.add(builder.mul(turning, paired(cos, cos)), builder.mul(quarter_turn, paired(sin, sin)))
    require(result.shape == turning.shape, f"angles of {list(cos.shape)} do not fit {list(x.shape)}")
    return builder.concat([result, kept], -1)
