"""Makes a graph keep float32's precision between its operators, but not its range.

A rewrite that merges operators removes an overflow between them. A fused layer norm, for example, gives the true
result where the squares in the file's formula overflow. This graph shows what such a rewrite may give.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ...ir import ops
from ...ir.graph import FLOAT32, Array, Graph, Node, Op, Shape, TensorType, apply
from ...ir.rewrite import rewrite

FLOAT64 = np.dtype(np.float64)


def without_overflow(graph: Graph) -> Graph:
    return rewrite(graph, lambda node, _: _widened(node))


def _widened(node: Node) -> Node | None:
    op = node.op
    if isinstance(op, ops.Loop):
        return apply(replace(op, body=without_overflow(op.body)), *node.inputs)
    if node.dtype != FLOAT32 or not (op.moves_data or isinstance(op, ops.Unary | ops.Binary | ops.Reduce)):
        return None
    operands = (x.inputs[0] if isinstance(x.op, _Narrow) else x for x in node.inputs)
    return apply(_Narrow(), apply(_Wide(op, node.shape), *operands))


@dataclass(frozen=True)
class _Wide(Op):
    """The operator in float64, with its result rounded to float32's 24 bits."""

    op: Op
    shape: Shape

    def infer(self, *inputs: Node) -> TensorType:
        return self.shape, FLOAT64

    def evaluate(self, *arrays: Array) -> Array:
        fraction, exponent = np.frexp(
            self.op.evaluate(*(x.astype(FLOAT64) if x.dtype == FLOAT32 else x for x in arrays))
        )
        return np.asarray(np.ldexp(fraction.astype(FLOAT32).astype(FLOAT64), exponent))

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return _Wide(self.op.with_sizes(change), tuple(map(change, self.shape)))


@dataclass(frozen=True)
class _Narrow(Op):
    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].astype(FLOAT32)
