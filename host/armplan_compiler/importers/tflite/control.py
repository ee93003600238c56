"""Operators that run other subgraphs. All are unrolled, since a plan is a straight list of calls."""

from collections.abc import Sequence

from ... import limits
from ...ir import build
from ...ir.graph import Node, require
from ..core.checks import item_at, require_same_length
from .call import OPERATORS, TfliteCall


def _run(call: TfliteCall, index: int, arguments: Sequence[Node]) -> list[Node]:
    require(index > 0, f"it cannot run subgraph {index}")
    subgraph = item_at(call.detail.subgraphs, index, "subgraph")
    require_same_length("arguments and its subgraph's inputs", arguments, subgraph.inputs)
    return call.run(subgraph.body, dict(zip(subgraph.inputs, arguments, strict=True)))


@OPERATORS.add("IF", note="if the condition depends on the data, both branches run")
def if_(call: TfliteCall) -> list[Node]:
    options, (condition, *arguments) = call.options("If"), call.inputs
    branches = options.ThenSubgraphIndex(), options.ElseSubgraphIndex()
    if condition.data is not None:
        return _run(call, branches[0 if build.known_scalar(condition, "condition") else 1], arguments)
    outputs = [_run(call, branch, arguments) for branch in branches]
    require_same_length("branches' outputs", *outputs)
    pairs = list(zip(*outputs, strict=True))
    require(all(a.shape == b.shape for a, b in pairs), "the shape of its output depends on the input data")
    return [build.where(build.reshape(condition, ()), *pair) for pair in pairs]


@OPERATORS.add("WHILE", note="unrolled; a fixed count of iterations")
def while_(call: TfliteCall) -> list[Node]:
    options, state = call.options("While"), call.inputs
    condition, body = options.CondSubgraphIndex(), options.BodySubgraphIndex()
    iterations = 0
    while build.known_scalar(item_at(_run(call, condition, state), 0, "output"), "number of iterations"):
        limits.require_iterations(iterations := iterations + 1)
        state = _run(call, body, state)
    return state


@OPERATORS.add("STABLEHLO_COMPOSITE", note="through its decomposition")
def stablehlo_composite(call: TfliteCall) -> list[Node]:
    arguments = call.inputs if call.operation.inputs else []
    return _run(call, call.options("StableHLOComposite").DecompositionSubgraphIndex(), arguments)
