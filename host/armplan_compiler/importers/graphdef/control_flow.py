"""Branches are chosen and functions inlined, both when compiling."""

from collections.abc import Sequence
from shlex import quote

import numpy as np

from ... import limits
from ...errors import ModelError
from ...ir import builder
from ...ir.graph import BOOL, INT32, Node, constant, require, topological_order
from ..core.checks import item_at, require_same_length
from ..core.values import DEAD, Results, Value
from ..lowerings.branches import choose
from .bodies import MERGES, SWITCHES, Function, callees
from .call import OPERATORS, GraphDefCall
from .training_flags import CALLS, CONDITIONALS

ENTERS = ("Enter", "RefEnter")
KNOWN_CONDITION = "The condition must be known when compiling, or depend only on lengths."


def _constant_condition(condition: Node) -> int:
    if condition.data is None:
        raise ModelError("its condition depends on the input data. Pin the input that decides it: --set NAME=VALUE")
    require(condition.dtype.kind in "biu", f"its condition must be a boolean or an index, not {condition.dtype}")
    return int(builder.known_scalar(condition, "condition"))


def _depends_on_lengths(condition: Node) -> bool:
    """As a test for emptiness does. Such a condition has no input to pin, so both of its branches run."""
    is_flag = condition.data is None and condition.dtype == BOOL and condition.size == 1
    return is_flag and all(node.inputs or node.is_known for node in topological_order([condition]))


@OPERATORS.add("Placeholder", "PlaceholderV2", note="A boolean that only selects branches is taken as false.")
def training_flag(call: GraphDefCall) -> Node:
    """Only training flags get here, since the reader makes every other placeholder an input of the model."""
    name = call.operation.name
    call.notice(f"{name!r} only selects branches, so it is taken as false. To change that: --set {quote(name)}=true")
    shape = [1 if size is None else size for size in call.attribute("shape", tuple, ())]
    limits.require_tensor(shape, itemsize=1)
    return constant(np.zeros(shape, bool))


@OPERATORS.add("PlaceholderWithDefault", note="Has its default, unless --input or --set names it.")
def placeholder_with_default(call: GraphDefCall) -> Node:
    name, default = call.operation.name, call.input(0)
    if default.data is not None:
        shown = f", {str(default.data.reshape(-1)[0]).lower()}" if default.size == 1 else ""
        quoted = quote(name)
        call.notice(f"{name!r} has its default value{shown}. To change that: --set {quoted}=VALUE, or --input {quoted}")
    return default


@OPERATORS.add(
    "Identity", "IdentityN", "RefIdentity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics",
    "CheckNumericsV2", "EnsureShape", "DebugIdentity", "ReadVariableOp", "LoopCond", "NextIteration",
    "RefNextIteration", *ENTERS,
)  # fmt: skip
def identity(call: GraphDefCall) -> Results:
    return call.inputs


@OPERATORS.add("Print", lazy=True, note="Prints nothing.")
def print_(call: GraphDefCall) -> Node:
    return call.input(0)


@OPERATORS.add("NoOp", "Assert", lazy=True, note="Ignored.")
def no_op(call: GraphDefCall) -> Results:
    return []


@OPERATORS.add("Variable", "VariableV2", "VarHandleOp", note="Refused: the graph must be frozen.")
def variable(call: GraphDefCall) -> Node:
    raise ModelError(
        "the graph is not frozen, so the file lacks its weights. Freeze it with "
        "tf.compat.v1.graph_util.convert_variables_to_constants, or with convert_variables_to_constants_v2"
    )


@OPERATORS.add(*SWITCHES, note=KNOWN_CONDITION)
def switch(call: GraphDefCall) -> Results:
    if _depends_on_lengths(call.input(1)):
        return [call.input(0), call.input(0)]
    return [DEAD, call.input(0)] if _constant_condition(call.input(1)) else [call.input(0), DEAD]


@OPERATORS.add(*MERGES, lazy=True)
def merge(call: GraphDefCall) -> Results:
    values = call.scope.values(call.operation.inputs)
    live = [index for index, value in enumerate(values) if value is not DEAD]
    if not live:
        return [DEAD, DEAD]
    results = call.scope.nodes([call.operation.inputs[index] for index in live])
    sides = [_side_of(call, call.operation.inputs[index]) for index in live] if len(live) > 1 else []
    if not any(side and side[0].data is None for side in sides):
        return [results[0], constant(live[0], INT32)]
    condition = next(side[0] for side in sides if side)
    require(len(sides) == 2 and {*sides} == {(condition, 0), (condition, 1)}, "it does not join one condition's sides")
    true, false = (sides.index((condition, port)) for port in (1, 0))
    places = (constant(live[index], INT32) for index in (true, false))
    return [choose(condition, results[true], results[false]), choose(condition, *places)]


def _side_of(call: GraphDefCall, tensor: str) -> tuple[Node, int] | None:
    """The condition of the innermost branch that the tensor lies in, and which output of its Switch leads there."""
    pending, seen = [(tensor, 0)], set()
    while pending:
        name, depth = pending.pop()
        if (operation := call.producer(name)) is None or operation in seen:
            continue
        seen.add(operation)
        if operation.kind in SWITCHES and not depth:
            condition = call.scope.nodes([item_at(operation.inputs, 1, "input")])[0]
            return condition, operation.outputs.index(name)
        depth += (operation.kind in (*MERGES, "Exit", "RefExit")) - (operation.kind in (*SWITCHES, *ENTERS))
        pending += [(source, depth) for source in (*operation.inputs, *operation.controls)]
    return None


def run_function(
    call: GraphDefCall, function: Function, arguments: Sequence[Value | str], step: object = None
) -> list[Value]:
    """The results are built one by one, so that an unused one blocks nothing."""
    require_same_length("arguments and its function's parameters", arguments, function.parameters)
    given = dict(zip(function.parameters, arguments, strict=True))
    scope = call.scope.inner((call.operation, step), function.body, given)
    return [scope.build(name) for name in function.body.outputs]


@OPERATORS.add(*CALLS, lazy=True)
def partitioned_call(call: GraphDefCall) -> Results:
    (function,) = callees(call.operation)
    return _inlined(call, function, call.operation.inputs)


@OPERATORS.add(*CONDITIONALS, lazy=True, note=KNOWN_CONDITION)
def conditional(call: GraphDefCall) -> Results:
    """An index that is out of range takes the last branch."""
    branches, condition, arguments = callees(call.operation), call.input(0), call.operation.inputs[1:]
    if len(branches) == 2 and _depends_on_lengths(condition):
        otherwise, chosen = (_inlined(call, branch, arguments, side) for side, branch in enumerate(branches))
        require_same_length("branches' outputs", chosen, otherwise)
        return [_either(condition, *pair) for pair in zip(chosen, otherwise, strict=True)]
    index = _constant_condition(condition)
    return _inlined(call, branches[index if 0 <= index < len(branches) else -1], arguments)


def _either(condition: Node, chosen: Value, otherwise: Value) -> Value:
    if not isinstance(chosen, Node):
        return chosen
    return choose(condition, chosen, otherwise) if isinstance(otherwise, Node) else otherwise


def _inlined(call: GraphDefCall, function: Function, arguments: Sequence[str], step: object = None) -> list[Value]:
    if DEAD in call.scope.values(arguments):
        return [DEAD] * len(call.operation.outputs)
    return run_function(call, function, arguments, step)
