"""Replaces a transpose that only moves axes of size 1 by a reshape, which copies nothing.

    [1, 1, 1, C] -> Transpose -> [1, C, 1, 1]      =>      Reshape

This is exact if the axes that are longer than 1 keep their order.
"""

from ..ir import builder, ops
from ..ir.graph import Node
from ..ir.rewrite import Uses, as_pass
from .helpers.layout import is_costly


@as_pass
def reshape_transposes(node: Node, uses: Uses) -> Node | None:
    if isinstance(node.op, ops.Transpose) and not is_costly(node):
        return builder.reshape(node.inputs[0], node.shape)
    return None
