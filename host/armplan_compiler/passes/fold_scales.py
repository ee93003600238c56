"""Folds per-channel scales and shifts, such as batch norm, into a convolution's weights and bias.

    Conv -> mul -> add      =>      Conv              mul -> add -> Conv      =>      Conv

The folded weights must neither overflow nor underflow. Scales keep values under that condition alone. A shift moves
into the bias, where it cancels against the sum of products, so it has conditions of its own:

- After the convolution, the shifts and the scaled bias must be small, and the convolution must have no activation.
- Before it, the window must have no padding, which would be shifted too. The shift must also be small beside the
  spread of the input. That spread is known only from a scale in the same chain, which normalizes it to about 1. So
  (pixel - 124) / 58 folds, but (latitude - 48.86) / 0.0002 does not, and nor does x - mean alone.

Weights that outnumber the layer's activations take no scale that would widen them, or untie them from a table.
"""

import math
from collections.abc import Set
from dataclasses import replace
from itertools import takewhile

import numpy as np

from ..ir import builder, ops
from ..ir.graph import FLOAT32, Array, Graph, Node, Shape
from ..ir.rewrite import Uses, rebuilt, rewrite
from ..ir.sizes import capacity
from .helpers.affine import MAX_SCALE, MAX_SHIFT, Chain, chains_ending_at, fits_float32, is_moderate
from .helpers.patterns import before_reshape, is_table_lookup

MAX_INPUT_SHIFT = 16
"""Inputs with a spread of 1 lose at most 4 of their 24 bits."""


def fold_scales(graph: Graph) -> Graph:
    tables = {node.inputs[0].shape for node in graph.nodes if is_table_lookup(node)}

    def rule(node: Node, uses: Uses) -> Node | None:
        if isinstance(node.op, ops.Conv):
            return _fold_before(node, node.op, uses, tables)
        return _fold_after(node, uses, tables) if node.rank == 4 else None

    return rewrite(graph, rule)


def _fold_after(node: Node, uses: Uses, tables: Set[Shape]) -> Node | None:
    chains = _per_channel_chains(node, node.shape[3], uses)
    if not chains or not isinstance(conv := chains[-1].source.op, ops.Conv):
        return None
    chain = chains[-1]
    if uses(chain.source) > 1 or (conv.low, conv.high) != (-math.inf, math.inf):
        return None
    scale, shift = _per_channel(chain, node.shape[3])
    # Quantized weights have far larger errors of their own, and only a folded layer can run in integers.
    if conv.weight_scales is None and not chain.shifts_at_most(MAX_SHIFT - np.abs(conv.bias * scale).max()):
        return None
    folded = _with(
        conv, conv.weights * scale[:, None, None, None], conv.bias * scale + shift, _scaled_steps(conv, scale)
    )
    if not folded or _takes_more_memory(chain.source, folded, tables):
        return None
    return rebuilt(chain.source, folded, *chain.source.inputs)


def _fold_before(node: Node, conv: ops.Conv, uses: Uses, tables: Set[Shape]) -> Node | None:
    (image,) = node.inputs
    x = before_reshape(image)
    if uses(image) > 1 or uses(x) > 1:
        return None
    chains = _per_channel_chains(x, image.shape[3], uses)
    if any(map(any, conv.window.pads)):
        chains = list(takewhile(lambda chain: chain.shifts_at_most(0), chains))
    if not chains or not _can_fold_input(chain := chains[-1]):
        return None
    outputs, _, _, depth = conv.weights.shape
    scale, shift = (
        array.reshape(conv.groups, 1, 1, depth).repeat(outputs // conv.groups, 0)
        for array in _per_channel(chain, image.shape[3])
    )
    terms = conv.weights * shift
    if not np.sqrt(np.square(terms).sum((1, 2, 3))).max() <= MAX_SHIFT:
        return None  # Large weights show that the input's spread is far below 1.
    steps = _scaled_steps(conv, scale[:, 0, 0, 0]) if (scale == scale[..., :1]).all() else None
    folded = _with(conv, conv.weights * scale, conv.bias + terms.sum((1, 2, 3)), steps)
    if not folded or _takes_more_memory(node, folded, tables):
        return None
    return rebuilt(node, folded, builder.reshape(chain.source, image.shape))


def _scaled_steps(conv: ops.Conv, by_channel: Array) -> Array | None:
    return None if conv.weight_scales is None else (conv.weight_scales.T * np.abs(by_channel)).T


def _takes_more_memory(layer: Node, folded: ops.Conv, tables: Set[Shape]) -> bool:
    conv = layer.op
    assert isinstance(conv, ops.Conv)
    if conv.weights.size <= capacity(layer.size + layer.inputs[0].size):
        return False
    if conv.weight_scales is not None:
        return folded.weight_scales is None
    if (len(conv.weights), conv.weights[0].size) in tables:
        return not np.array_equal(conv.weights, folded.weights)
    return conv.has_float16_weights and not folded.has_float16_weights


def _can_fold_input(chain: Chain) -> bool:
    has_known_spread = (np.abs(chain.scale) != 1).any() or isinstance(before_reshape(chain.source).op, ops.Normalize)
    return is_moderate(chain.scale) and chain.shifts_at_most(MAX_INPUT_SHIFT if has_known_spread else 0)


def _per_channel_chains(node: Node, channels: int, uses: Uses) -> list[Chain]:
    def is_per_channel(chain: Chain) -> bool:
        return all(part.size == 1 or part.size == part.shape[-1] == channels for part in (chain.scale, chain.shift))

    return list(takewhile(is_per_channel, chains_ending_at(node, uses)))


def _per_channel(chain: Chain, channels: int) -> tuple[Array, Array]:
    return np.broadcast_to(chain.scale.reshape(-1), channels), np.broadcast_to(chain.shift.reshape(-1), channels)


def _with(conv: ops.Conv, weights: Array, bias: Array, steps: Array | None) -> ops.Conv | None:
    """The weights of a dead channel may underflow, as long as they are negligible beside the layer's largest."""
    largest = max(weights.max(), -weights.min())
    if not (largest == 0 or 1 / MAX_SCALE <= largest <= MAX_SCALE) or not fits_float32(bias):
        return None
    steps = None if steps is None else steps.astype(FLOAT32)
    return replace(conv, weights=weights.astype(FLOAT32), bias=bias.astype(FLOAT32), weight_scales=steps)
