"""Moves a transpose that did not cancel up past the operators that can then fold into a convolution or pool.

    input -> mul -> Pad -> Transpose -> Conv      =>      input -> Transpose -> mul -> Pad -> Conv

This is exact. It passes only padding, and elementwise operators of one tensor whose constants are transposed to match.
"""

from ..ir import ops
from ..ir.graph import Node
from ..ir.rewrite import Uses, as_pass, rebuilt
from .helpers.layout import transposed, transposed_op
from .helpers.patterns import variables


@as_pass
def hoist_transposes(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.Conv | ops.MaxPool | ops.AveragePool):
        return None
    (transpose,) = node.inputs
    if not isinstance(transpose.op, ops.Transpose) or uses(transpose) > 1:
        return None
    order, x, steps = transpose.op.order, transpose.inputs[0], []
    while uses(x) == 1 and _has_one_image(x) and (op := transposed_op(x.op, order)):
        steps.append((x, op))
        (x,) = variables(x)
    if not steps:
        return None
    x = transposed(x, order)
    for step, op in reversed(steps):
        x = rebuilt(step, op, *(x if source.data is None else transposed(source, order) for source in step.inputs))
    return rebuilt(node, node.op, x)


def _has_one_image(node: Node) -> bool:
    if isinstance(node.op, ops.Pad):
        return True
    sources = variables(node)
    narrows = any(source.nbytes > node.nbytes for source in sources)
    return node.op.elementwise and [source.shape for source in sources] == [node.shape] and not narrows
