"""Fuses attention, however an exporter wrote it, with the movements that split and join its heads.

    MatMul(q, k) -> scales, masks, a soft cap -> Softmax -> [NaN to 0] -> MatMul(., v) -> Transpose   =>   Attention

The scores may be reshaped and transposed on the way, but nothing else may read them. The kernel applies the same masks
in the same order. Only moderate constant factors move, to the queries, so NaN and infinity spread as in the formula.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from ...ir import builder, ops
from ...ir.graph import FLOAT32, Graph, Node, Op, apply
from ...ir.loops import with_bodies
from ...ir.rewrite import Uses, rebuilt, rewrite
from ...ir.sizes import varies
from ...passes.helpers.affine import is_moderate
from ...passes.helpers.layout import inverse
from ...passes.helpers.patterns import commuted_operands, operands, scalar
from ..views import View
from .causal_masks import causal_offset
from .fused_attention import MOST_MODIFIERS, FusedAttention, Modification, ScoreModifier, ZeroRows
from .operand_views import Reading, as_scaled, broadcasting, readings

MOST_LEADING_SCALES = 3


def fuse_attention(graph: Graph) -> Graph:
    return rewrite(with_bodies(graph, fuse_attention), lambda node, uses: _fused(node, uses) or _joined(node, uses))


@dataclass(frozen=True)
class _Scores:
    """A tensor of scores or weights, found by walking back from the last product, and what lies between the two."""

    node: Node
    movements: tuple[Op, ...]
    """Those that arrange it as [..., queries, keys]."""

    passed: tuple[Node, ...]
    modifiers: tuple[ScoreModifier, ...] = ()
    masks: tuple[Node, ...] = ()

    def back_to(self, source: Node, *also_passed: Node) -> _Scores:
        return replace(self, node=source, passed=(*self.passed, self.node, *also_passed))

    def unmoved(self) -> _Scores:
        scores = self
        while isinstance(op := scores.node.op, ops.Reshape | ops.Transpose):
            scores = replace(scores.back_to(scores.node.inputs[0]), movements=(op, *scores.movements))
        return scores

    def modifying(self, source: Node, modifier: ScoreModifier, *masks: Node) -> _Scores:
        return replace(self.back_to(source), modifiers=(modifier, *self.modifiers), masks=(*masks, *self.masks))

    @property
    def view(self) -> View | None:
        return View.dense(self.node.shape).after(self.movements)


def _swap(rank: int) -> ops.Transpose:
    return ops.Transpose((*range(rank - 2), rank - 1, rank - 2))


def _fused(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.MatMul) or node.dtype != FLOAT32 or not all(x.size for x in node.inputs):
        return None
    left, right = node.inputs
    for weights, value, turn in (left, right, ()), (right, left, (_swap(node.rank),)):
        softmax, zero_rows = _unguarded(_Scores(weights, turn, (node,)).unmoved())
        if not _is_softmax_over_keys(softmax):
            continue
        for product in _products(softmax.back_to(softmax.node.inputs[0])):
            if _is_private(product, uses) and (fused := _attention(product, readings(value, turn), zero_rows)):
                return _moved(fused, turn)
    return None


def _moved(x: Node, movements: Sequence[Op]) -> Node:
    return reduce(lambda moved, op: apply(op, moved), movements, x)


def _unguarded(weights: _Scores) -> tuple[_Scores, ZeroRows]:
    """Looks through Where(isnan(p), 0, p), and through Where(max(s) == -inf, 0, softmax(s))."""
    if isinstance(weights.node.op, ops.Where) and _uniform(weights.node.inputs[1]) == 0:
        condition, _, softmax = weights.node.inputs
        if isinstance(softmax.op, ops.Softmax) and softmax.shape == weights.node.shape:
            if operands(condition, "not") and operands(condition.inputs[0], "equal") == (softmax, softmax):
                return weights.back_to(softmax, condition, condition.inputs[0]), ZeroRows.NAN_ROWS
            for largest, limit in commuted_operands(condition, "equal"):
                is_largest = largest.op == ops.Reduce("max", (softmax.op.axis,)) and largest.inputs == softmax.inputs
                if is_largest and scalar(limit) == -np.inf:
                    return weights.back_to(softmax, condition, largest), ZeroRows.MASKED_ROWS
    return weights, ZeroRows.NO_ROWS


def _is_softmax_over_keys(weights: _Scores) -> bool:
    op, view, stored = weights.node.op, weights.view, View.dense(weights.node.shape)
    return isinstance(op, ops.Softmax) and view is not None and view.axes[-1] == stored.axes[op.axis]


def _products(scores: _Scores) -> Iterator[_Scores]:
    """Each MatMul from which modifiers lead to these scores."""
    scores = scores.unmoved()
    if isinstance(scores.node.op, ops.MatMul):
        yield scores
    elif len(scores.modifiers) < MOST_MODIFIERS + MOST_LEADING_SCALES:
        for earlier in _unmodified(scores):
            yield from _products(earlier)


def _unmodified(scores: _Scores) -> Iterator[_Scores]:
    node = scores.node
    if not node.op.elementwise:
        return
    candidates = [x for x in node.inputs if x.shape == node.shape and x.dtype == FLOAT32 and x.data is None]
    match node.op, node.inputs:
        case ops.Binary("add"), (a, b):
            yield from (_with_mask(scores, x, Modification.ADD_BIAS, b if x is a else a) for x in candidates)
        case ops.Binary("sub"), (x, bias) if x in candidates:
            yield _with_mask(scores, x, Modification.ADD_BIAS, builder.unary("neg", bias))
        case ops.Where(), (mask, x, other) if x in candidates and (fill := _uniform(other)) is not None:
            yield _with_mask(scores, x, Modification.FILL_UNLESS, mask, fill)
        case ops.Where(), (mask, other, x) if x in candidates and (fill := _uniform(other)) is not None:
            yield _with_mask(scores, x, Modification.FILL_IF, mask, fill)
        case ops.Clip(low, high), (x,) if high == np.inf:
            yield scores.modifying(x, ScoreModifier(Modification.AT_LEAST, low))
        case ops.Unary("tanh"), (x,):
            yield scores.modifying(x, ScoreModifier(Modification.TANH))
        case _ if (scaled := as_scaled(node)) and scaled[1] > 0 and is_moderate(np.array(scaled[1])):
            yield scores.modifying(scaled[0], ScoreModifier(Modification.SCALE, scaled[1]))


def _uniform(node: Node) -> float | None:
    while node.op.moves_data and len(node.inputs) == 1:
        (node,) = node.inputs
    return scalar(node)


def _with_mask(scores: _Scores, source: Node, kind: Modification, mask: Node, fill: float = 0) -> _Scores:
    reading = _mask_reading(scores, mask)
    if (
        kind != Modification.ADD_BIAS
        and (offset := causal_offset(reading, kind == Modification.FILL_UNLESS)) is not None
    ):
        return scores.modifying(source, ScoreModifier(Modification.FILL_FUTURE, fill, offset=offset))
    return scores.modifying(source, ScoreModifier(kind, fill, reading.view), reading.source)


def _mask_reading(scores: _Scores, mask: Node) -> Reading:
    """The kernel needs contiguous rows. A mask that has none is repeated along its last axis, or else spelt out."""
    shape = scores.node.shape
    for width in mask.shape[-1:], shape[-1:]:
        x = builder.broadcast(mask, (*mask.shape[:-1], *width))
        found = readings(x, (*broadcasting(x, shape), *scores.movements))
        if usable := [reading for reading in found if reading.factor == 1 and reading.view.has_contiguous(-1)]:
            return usable[-1]
    return readings(_moved(builder.broadcast(mask, shape), scores.movements))[0]


def _is_private(product: _Scores, uses: Uses) -> bool:
    """Whether the formula alone reads its scores and weights."""
    _, *inner = product.passed
    reads = Counter(source for node in product.passed for source in node.inputs)
    return all(uses(node) == reads[node] for node in (*inner, product.node))


def _attention(product: _Scores, values: Sequence[Reading], zero_rows: ZeroRows) -> Node | None:
    found, stored = product.view, View.dense(product.node.shape)
    if found is None or found.batch != stored.batch or found.axes[-2:] not in (stored.axes[-2:], stored.axes[:-3:-1]):
        return None
    turn = () if found.axes[-2:] == stored.axes[-2:] else (_swap(product.node.rank),)
    query, key = product.node.inputs[:: -1 if turn else 1]

    queries = [x for x in readings(query, turn) if x.view.has_contiguous(-1)] or readings(_moved(query, turn))[:1]
    keys = [x for x in readings(key, turn) if x.has_contiguous_lines]
    values = [x for x in values if x.has_contiguous_lines and x.factor == 1]
    q, k, v = queries[-1], keys[-1], values[-1]
    scale, modifiers = q.factor * k.factor, product.modifiers
    while modifiers and modifiers[0].kind == Modification.SCALE:
        scale, modifiers = scale * modifiers[0].value, modifiers[1:]
    depths = q.view.shape[-1], v.view.shape[-1]
    if (
        varies(*depths)
        or not all((*depths, scale))
        or len(modifiers) > MOST_MODIFIERS
        or not is_moderate(np.array(scale))
    ):
        return None
    op = FusedAttention(q.view, k.view, v.view, scale, modifiers, zero_rows, (*found.shape[:-1], depths[1]))
    return apply(op, q.source, k.source, v.source, *product.masks)


def _joined(node: Node, uses: Uses) -> Node | None:
    """Lets the kernel write its rows where a transpose would put them."""
    if not isinstance(node.op, ops.Transpose):
        return None
    x, back = node, list[Op]()
    while isinstance(x.op, ops.Reshape | ops.Transpose) and uses(x.inputs[0]) == 1:
        back.append(
            ops.Transpose(inverse(x.op.order)) if isinstance(x.op, ops.Transpose) else ops.Reshape(x.inputs[0].shape)
        )
        (x,) = x.inputs
    if not isinstance(x.op, FusedAttention):
        return None
    to_heads = (*back, *x.op.to_heads)
    view = View.dense(node.shape).after(to_heads)
    if not view or not view.is_matrix_stack or not view.has_contiguous(-1):
        return None
    return rebuilt(x, replace(x.op, shape=node.shape, to_heads=to_heads), *x.inputs)
