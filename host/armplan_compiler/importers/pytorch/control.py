"""Branches. The regions that only set a mode, such as `torch.no_grad()`, are expanded by single_assignment.py."""

from ...ir import builder
from ...ir.graph import BOOL, Node
from ..core.checks import require_same_length
from ..lowerings.branches import choose
from .call import Subgraph, TorchCall, operator


@operator("higher_order.cond", note="a condition that depends on the data runs both branches")
def cond(call: TorchCall, condition: Node, if_true: Subgraph, if_false: Subgraph, operands: list[Node]) -> list[Node]:
    condition = builder.reshape(builder.cast(condition, BOOL), ())
    if condition.data is not None:
        return call.run_subgraph(if_true if condition.data else if_false, operands)
    results = [call.run_subgraph(branch, operands) for branch in (if_true, if_false)]
    require_same_length("branches' outputs", *results)
    return [choose(condition, *pair) for pair in zip(*results, strict=True)]
