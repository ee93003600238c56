"""The operator that stands for a whole attention formula, and reads and writes its heads through strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from ...ir import ops
from ...ir.graph import FLOAT32, Array, Node, Op, Shape, TensorType
from ..views import View

MOST_MODIFIERS = 6


class Modification(Enum):
    """As `ap_modification` in scores.h."""

    ADD_BIAS = auto()
    FILL_IF = auto()
    FILL_UNLESS = auto()
    FILL_FUTURE = auto()
    AT_LEAST = auto()
    SCALE = auto()
    TANH = auto()


class ZeroRows(Enum):
    """Which rows of weights are zeros, where the softmax would give NaN."""

    NO_ROWS = auto()
    MASKED_ROWS = auto()
    NAN_ROWS = auto()


@dataclass(frozen=True)
class ScoreModifier:
    kind: Modification
    value: float = 0
    mask: View | None = None
    offset: int = 0
    """The future is where key > query + offset."""

    def with_sizes(self, change: Callable[[int], int]) -> ScoreModifier:
        return replace(self, mask=self.mask and self.mask.with_sizes(change), offset=change(self.offset))

    def evaluate(self, scores: Array, masks: Iterator[Array]) -> Array:
        value = np.float32(self.value)
        match self.kind:
            case Modification.AT_LEAST:
                return np.maximum(scores, value)
            case Modification.SCALE:
                return scores * value
            case Modification.TANH:
                return np.tanh(scores)
            case Modification.FILL_FUTURE:
                return np.where(np.tri(scores.shape[-2], scores.shape[-1], self.offset, bool), scores, value)
        assert self.mask
        mask = self.mask.of(next(masks))
        if self.kind == Modification.ADD_BIAS:
            return np.asarray(scores + mask)
        return np.where(mask == (self.kind == Modification.FILL_IF), value, scores)


@dataclass(frozen=True)
class FusedAttention(Op):
    """softmax(modified(scale * query @ key)) @ value, for views of its first three inputs. The masks follow those."""

    query: View
    key: View
    """It has a column for each key."""

    value: View
    scale: float
    modifiers: tuple[ScoreModifier, ...]
    zero_rows: ZeroRows
    shape: Shape
    to_heads: tuple[Op, ...] = ()
    """The movements that would arrange the output as [..., queries, value depth]."""

    @property
    def output(self) -> View:
        view = View.dense(self.shape).after(self.to_heads)
        assert view
        return view

    def infer(self, *inputs: Node) -> TensorType:
        return self.shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        products = self.query.of(arrays[0]) * np.float32(self.scale) @ self.key.of(arrays[1])
        scores, masks = products.reshape(self.value.shape[:-2] + products.shape[-2:]), iter(arrays[3:])
        for modifier in self.modifiers:
            scores = modifier.evaluate(scores, masks)
        weights = ops.Softmax(-1).evaluate(scores) if scores.size else scores
        if self.zero_rows != ZeroRows.NO_ROWS:
            is_masked = (scores == -np.inf).all(-1, keepdims=True)
            weights = np.where(np.isnan(weights) if self.zero_rows == ZeroRows.NAN_ROWS else is_masked, 0, weights)
        result = np.empty(math.prod(self.shape), FLOAT32)
        result[self.output.of(np.arange(result.size))] = weights @ self.value.of(arrays[2])
        return result.reshape(self.shape)

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return replace(
            self,
            query=self.query.with_sizes(change),
            key=self.key.with_sizes(change),
            value=self.value.with_sizes(change),
            modifiers=tuple(modifier.with_sizes(change) for modifier in self.modifiers),
            shape=tuple(map(change, self.shape)),
            to_heads=tuple(movement.with_sizes(change) for movement in self.to_heads),
        )

    def macs(self, node: Node) -> int:
        *rows, depth = self.query.shape
        keys, value_depth = self.value.shape[-2:]
        return math.prod(rows) * keys * (depth + value_depth)

    @property
    def kind(self) -> str:
        return "Attention"
