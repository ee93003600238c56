"""Operators that run other subgraphs, and variables. single_assignment.py has put their reads and writes in order."""

from collections.abc import Mapping, Sequence
from functools import partial

from ... import limits
from ...errors import ModelError
from ...ir import builder
from ...ir.graph import Node
from ..core.checks import item_at, require_same_length
from ..lowerings.branches import choose
from ..lowerings.while_loops import rolled_while
from .call import OPERATORS, Callee, TfliteCall

Written = Mapping[str, Node]
"""The values that the subgraphs of this operator have given to variables so far."""


def _run(call: TfliteCall, callee: Callee, arguments: Sequence[Node], written: Written) -> tuple[list[Node], Written]:
    require_same_length("arguments and its subgraph's inputs", arguments, callee.inputs)
    given: dict[str, Node | str] = {**call.detail.variables, **written}
    results = call.run(callee.body, given | dict(zip(callee.inputs, arguments, strict=True)))
    count = len(results) - len(callee.written)
    return results[:count], {**written, **dict(zip(callee.written, results[count:], strict=True))}


def _try_run(call: TfliteCall, callee: Callee, arguments: Sequence[Node]) -> list[Node] | None:
    require_same_length("arguments and its subgraph's inputs", arguments, callee.inputs)
    return call.try_run(callee.body, {**call.detail.variables, **dict(zip(callee.inputs, arguments, strict=True))})


def _results(call: TfliteCall, outputs: Sequence[Node], written: Written) -> list[Node]:
    require_same_length("outputs and its subgraph's", call.detail.outputs, outputs)
    return [*outputs, *(written.get(name) or call.variable(name) for name in call.detail.written)]


def _arguments(call: TfliteCall) -> list[Node]:
    return call.inputs if call.operation.inputs else []


@OPERATORS.add("IF", note="if the condition depends on the data, both branches run")
def if_(call: TfliteCall) -> list[Node]:
    (condition, *arguments), branches = call.inputs, call.detail.callees
    if condition.data is not None:
        taken = branches[0 if builder.known_scalar(condition, "condition") else 1]
        return _results(call, *_run(call, taken, arguments, {}))
    pairs = zip(*(_results(call, *_run(call, branch, arguments, {})) for branch in branches), strict=True)
    return [choose(condition, *pair) for pair in pairs]


@OPERATORS.add("WHILE", note="the number of iterations must not depend on the data")
def while_(call: TfliteCall) -> list[Node]:
    (condition, body), carried = call.detail.callees, _arguments(call)
    written: Written = {}
    functions = (partial(_try_run, call, callee) for callee in (condition, body))
    if not call.detail.written and (last := rolled_while(carried, *functions)):
        return _results(call, last, written)
    iterations = 0
    while True:
        verdict, written = _run(call, condition, carried, written)
        if not builder.known_scalar(item_at(verdict, 0, "output"), "number of iterations"):
            return _results(call, carried, written)
        limits.require_iterations(iterations := iterations + 1)
        carried, written = _run(call, body, carried, written)


@OPERATORS.add("STABLEHLO_COMPOSITE", note="through its decomposition")
@OPERATORS.add("CALL_ONCE", note="gives variables their initial values")
def run_subgraph(call: TfliteCall) -> list[Node]:
    return _results(call, *_run(call, call.detail.callees[0], _arguments(call), {}))


@OPERATORS.add("READ_VARIABLE", "ASSIGN_VARIABLE")
def pass_value(call: TfliteCall) -> Node:
    """The bytes are copied as they are, whatever the quantization on either side."""
    return call.input(0)


@OPERATORS.add("VAR_HANDLE")
def var_handle(call: TfliteCall) -> Node:
    """Reads, writes and subgraphs have the variable in place of its handle, so only other operators come here."""
    raise ModelError("its variable goes to an operator other than READ_VARIABLE and ASSIGN_VARIABLE")
