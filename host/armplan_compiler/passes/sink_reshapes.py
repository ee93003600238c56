"""Moves reshapes down past elementwise operators, so that those can fold into the layer before.

    Conv -> Reshape -> add -> Clip      =>      Conv -> add -> Clip -> Reshape

This is exact if each element still meets the same operands. So no tensor may be broadcast, and a constant must be a
scalar, have an element for every position, or lie along a last axis that the reshape keeps.
"""

from ..ir import builder, ops
from ..ir.graph import Node, Shape, apply
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import variables


@as_pass
def sink_reshapes(node: Node, uses: Uses) -> Node | None:
    sources = variables(node)
    if not node.op.elementwise or not all(isinstance(x.op, ops.Reshape) and x.size == node.size for x in sources):
        return None
    shape = sources[0].inputs[0].shape
    if any(x.inputs[0].shape != shape for x in sources):
        return None
    inputs = [x.inputs[0] if x.data is None else _constant_for(shape, x, node) for x in node.inputs]
    if None in inputs:
        return None
    return builder.reshape(apply(node.op, *filter(None, inputs)), node.shape)


def _constant_for(shape: Shape, value: Node, consumer: Node) -> Node | None:
    if value.size == 1:
        return builder.reshape(value, ())
    if value.size == consumer.size:
        return builder.reshape(value, shape)
    if value.size == value.shape[-1] == shape[-1]:
        return builder.reshape(value, (-1,))
    return None
