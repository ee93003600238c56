"""Lets a MatMul read an operand where it lies, through strides, in place of a transposed or repeated copy.

    MatMul(q, mul(Transpose(Broadcast(keys)), 0.3))      =>      StridedMatMul(mul(q, 0.3), keys)

A second operand is read so if it is a cache, if the kernel packs it anyway, or if it meets so few rows that a copy
would cost more than the product.
A constant factor moves to the other operand only if it is moderate, so that only the rounding changes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ...ir import ops
from ...ir.graph import FLOAT32, Array, Graph, Input, Node, Op, TensorType, apply
from ...ir.loops import with_bodies
from ...ir.rewrite import Uses, rewrite
from ...ir.sizes import capacity, least, varies
from ...passes.helpers.patterns import before_reshape
from ..views import View
from .operand_views import readings

FEW_ROWS = 4


@dataclass(frozen=True)
class StridedMatMul(Op):
    """The product of two views. The first has contiguous rows, and the second has contiguous rows or columns."""

    a: View
    b: View

    def infer(self, *inputs: Node) -> TensorType:
        return (*self.a.shape[:-1], self.b.shape[-1]), inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        return ops.MatMul().evaluate(self.a.of(arrays[0]), self.b.of(arrays[1]))

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return StridedMatMul(self.a.with_sizes(change), self.b.with_sizes(change))

    def macs(self, node: Node) -> int:
        return math.prod(node.shape) * self.a.shape[-1]

    @property
    def kind(self) -> str:
        return "MatMul"


def read_operands_in_place(graph: Graph) -> Graph:
    caches = {state.value for state in graph.state.values() if varies(*state.value.shape)}
    return rewrite(with_bodies(graph, read_operands_in_place), partial(_in_place, caches=caches))


def _in_place(node: Node, uses: Uses, caches: set[Node]) -> Node | None:
    if not isinstance(node.op, ops.MatMul) or node.dtype != FLOAT32:
        return None
    left, right = node.inputs
    is_packed = not varies(left.shape[-1])

    def is_cache(x: Node) -> bool:
        return x in caches or (isinstance(x.op, ops.Concat) and before_reshape(x.inputs[0]) in caches)

    def meets_few_rows(x: Node) -> bool:
        """A decoder is given the encoder's keys in every step, and most of its steps take one token."""
        return (least if isinstance(x.op, Input) else capacity)(node.shape[-2]) <= FEW_ROWS

    a = [x for x in readings(left) if x.view.has_contiguous(-1) and (x.factor == 1 or is_cache(x.source))][-1]
    b = [
        x
        for x in readings(right)
        if x.has_contiguous_lines
        if x.source is right or is_cache(x.source) or meets_few_rows(x.source) or (x.factor == 1 and is_packed)
        if x.factor == 1 or not is_cache(a.source)
    ][-1]
    if a.source in (left, before_reshape(left)) and b.source in (right, before_reshape(right)):
        return None
    factor = a.factor * b.factor
    sources = (a.source, b.scaled(factor)) if is_cache(a.source) else (a.scaled(factor), b.source)
    return apply(StridedMatMul(a.view, b.view), *sources)
