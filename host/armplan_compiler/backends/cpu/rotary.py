"""Fuses rotary positions. They cannot be part of attention's kernel, since a cache holds keys that are already turned.

    x * cos + Concat(-x[..., half:], x[..., :half]) * sin      =>      Rotary(x, cos, sin)

Pairs of neighbours are recognised too. The slices must be of the same x. The kernel does the same arithmetic, and reads
its operands through strides.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ...ir import ops
from ...ir.graph import FLOAT32, Array, Graph, Node, Op, TensorType, apply
from ...ir.loops import with_bodies
from ...ir.ops.movement import indices_from
from ...ir.rewrite import Uses, rewrite
from ...ir.sizes import varies
from ...passes.helpers.patterns import before_reshape, commuted_operands
from ..views import View
from .operand_views import Reading, broadcasting, readings


@dataclass(frozen=True)
class Rotary(Op):
    views: tuple[View, ...]
    """Of x, cos and sin, each in the output's shape."""

    interleaved: bool

    def infer(self, *inputs: Node) -> TensorType:
        return self.views[0].shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        x, cos, sin = (view.of(array) for view, array in zip(self.views, arrays, strict=True))
        real, imaginary = (list(places) for places in _pairs(x.shape[-1], self.interleaved))
        turned = np.empty_like(x)
        turned[..., real], turned[..., imaginary] = -x[..., imaginary], x[..., real]
        return np.asarray(x * cos + turned * sin)

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return replace(self, views=tuple(view.with_sizes(change) for view in self.views))


def fuse_rotary(graph: Graph) -> Graph:
    return rewrite(with_bodies(graph, fuse_rotary), _fused)


def _pairs(depth: int, interleaved: bool) -> tuple[range, range]:
    """The first and the second channel of each pair."""
    return (range(0, depth, 2), range(1, depth, 2)) if interleaved else (range(depth // 2), range(depth // 2, depth))


def _fused(node: Node, uses: Uses) -> Node | None:
    if node.dtype != FLOAT32 or node.rank < 2 or not node.size or varies(node.shape[-1]) or node.shape[-1] % 2:
        return None
    for straight, reshaped in commuted_operands(node, "add"):
        across = before_reshape(reshaped)
        for (x, cos), (turned, sin) in product(commuted_operands(straight, "mul"), commuted_operands(across, "mul")):
            joined = before_reshape(turned)
            interleaved = joined.shape[-2:] == (node.shape[-1] // 2, 2) and joined.rank > node.rank
            are_whole = x.shape == reshaped.shape == node.shape and turned.shape == across.shape
            if are_whole and _is_quarter_turn(joined, x, interleaved):
                found = [_rows_of(x, node, node), _rows_of(cos, node, node), _rows_of(sin, across, node)]
                if all(found):
                    op = Rotary(tuple(reading.view for reading in found if reading), interleaved)
                    return apply(op, *(reading.source for reading in found if reading))
    return None


def _is_quarter_turn(joined: Node, x: Node, interleaved: bool) -> bool:
    half = (*x.shape[:-1], x.shape[-1] // 2)
    ending = (half[-1], 1) if interleaved else half[-1:]
    if joined.op != ops.Concat(joined.rank - 1) or [y.shape[-len(ending) :] for y in joined.inputs] != [ending] * 2:
        return False
    negated, real = before_reshape(joined.inputs[0]), joined.inputs[1]
    if negated.op != ops.Unary("neg"):
        return False
    leading = [indices_from(0, size) for size in half[:-1]]

    def is_slice(part: Node, channels: range) -> bool:
        wanted, found = readings(x, [ops.Slice((*leading, channels))]), readings(part, [ops.Reshape(half)])
        return any((a.source, a.view, a.factor) == (b.source, b.view, b.factor) for a, b in product(wanted, found))

    return all(map(is_slice, (real, negated.inputs[0]), _pairs(x.shape[-1], interleaved)))


def _rows_of(operand: Node, reader: Node, node: Node) -> Reading | None:
    """The operand as its reader broadcasts it, in the node's shape."""
    found = reversed(readings(operand, [*broadcasting(operand, reader.shape), ops.Reshape(node.shape)]))
    return next((reading for reading in found if reading.factor == 1 and reading.view.has_contiguous(-1)), None)
