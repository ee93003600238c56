"""Shortens a chain of multiplications and additions by constants to at most one of each.

    ((x * a + b) * c) + d      =>      x * (a c) + (b c + d)

This changes the rounding, so values are kept only under these conditions:

- The shifts are small. Otherwise x * a and b c may cancel, or (x + b) - b may be meant to round x.
- No shift is far smaller than one before it. Otherwise the sum b c + d loses d, which is all that remains where x
  cancels b: the bias after a mask, or the epsilon of (1 - p) + epsilon.
- Without a scale, nothing shows how large the values are, so the shifts must add up without rounding.
- The merged scale neither overflows nor underflows.
- The result does not feed an operator that jumps, such as floor, for which the last bit can matter.

Divisions stay, since 41 * (1 / 41) is below 1 in float32.
"""

from itertools import combinations

import numpy as np

from ..ir import builder, ops
from ..ir.graph import FLOAT32, Graph, Node
from ..ir.rewrite import Uses, rewrite
from .helpers.affine import MAX_SHIFT, Chain, chains_ending_at, is_moderate
from .helpers.patterns import operands

MAX_SHIFT_RATIO = 1024
"""The smaller shift keeps 14 of its 24 bits."""

DISCONTINUOUS = {"floor", "ceil", "round", "sign", "equal", "less", "less_equal", "floor_div", "mod", "fmod", "atan2"}


def merge_scales(graph: Graph) -> Graph:
    return rewrite(graph, _merge, skip=_feeding_discontinuities(graph))


def _merge(node: Node, uses: Uses) -> Node | None:
    largest = 1
    for chain in chains_ending_at(node, uses):
        if operands(chain.nodes[-1], "div"):
            return None
        largest = max(largest, *(x.size for x in chain.nodes[-1].inputs if x.data is not None))
        scales, shifts = bool((chain.scale != 1).any()), bool(chain.shift.any())
        is_cheaper = scales + shifts < len(chain.nodes) and max(chain.scale.size, chain.shift.size) <= largest
        if is_cheaper and _keeps_values(chain):
            x = builder.mul(chain.source, chain.scale) if scales else chain.source
            return builder.add(x, chain.shift) if shifts else x
    return None


def _keeps_values(chain: Chain) -> bool:
    shifts = [size for size in chain.shift_sizes if size.any()]
    absorbs = any(np.any(earlier > MAX_SHIFT_RATIO * later) for later, earlier in combinations(shifts, 2))
    rounds_unscaled = (np.abs(chain.scale) == 1).all() and (chain.shift.astype(FLOAT32) != chain.shift).any()
    return chain.shifts_at_most(MAX_SHIFT) and not absorbs and not rounds_unscaled and is_moderate(chain.scale)


def _feeding_discontinuities(graph: Graph) -> set[Node]:
    """The nodes whose elements reach a discontinuous operator without being combined with their neighbours."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        truncates = isinstance(node.op, ops.Cast) and node.dtype.kind != "f"
        keeps_elements_apart = node.op.elementwise or node.op.moves_data or isinstance(node.op, ops.Concat | ops.Pad)
        if truncates or node.op.kind in DISCONTINUOUS or (node in found and keeps_elements_apart):
            found.update(node.inputs)
    return found
