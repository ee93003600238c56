"""Finds how a kernel can read an operand through strides from an earlier tensor, in place of a rearranged copy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...ir import builder, ops
from ...ir.graph import Node, Op, Shape
from ...passes.helpers.affine import is_moderate
from ...passes.helpers.patterns import commuted_operands, operands
from ..views import View


@dataclass(frozen=True)
class Reading:
    """A stack of matrices, as a constant factor times a view of the source."""

    source: Node
    view: View
    movements: tuple[Op, ...] = ()
    """Those that the view stands for."""

    factor: float = 1

    def scaled(self, factor: float) -> Node:
        return self.source if factor == 1 else builder.mul(self.source, factor)

    @property
    def has_contiguous_lines(self) -> bool:
        return self.view.has_contiguous(-1) or self.view.has_contiguous(-2)


def readings(operand: Node, then: Sequence[Op] = ()) -> list[Reading]:
    """The ways to read the operand after further movements, from the operand itself to the farthest source.

    A factor is taken along only while it is moderate, so that applying it elsewhere changes only the rounding.
    """
    found: list[Reading] = []
    movements, factor, x = tuple(then), 1.0, operand
    while True:
        view = View.dense(x.shape).after(movements)
        if view and view.is_matrix_stack:
            found.append(Reading(x, view, movements, factor))
        if isinstance(x.op, ops.Reshape | ops.Transpose | ops.Broadcast | ops.Slice) and x.size:
            movements, x = (x.op, *movements), x.inputs[0]
        elif (scaled := as_scaled(x)) and is_moderate(np.array(factor := factor * scaled[1])):
            x = scaled[0]
        else:
            return found


def as_scaled(node: Node) -> tuple[Node, float] | None:
    """x and c, if the node is x times a constant c other than 0."""
    for x, other in commuted_operands(node, "mul") or filter(None, [operands(node, "div")]):
        is_scalar = other.data is not None and other.size == 1 and node.dtype.kind == "f"
        if is_scalar and x.shape == node.shape and other.data is not None and (value := other.data.item()):
            return x, value if node.op.kind == "mul" else 1 / value
    return None


def broadcasting(x: Node, shape: Shape) -> tuple[Op, ...]:
    """The movements that an elementwise operator of that shape implies for its operand."""
    return ops.Reshape((1,) * (len(shape) - x.rank) + x.shape), ops.Broadcast(shape)
