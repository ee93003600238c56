"""The While of TensorFlow 2 and the frames of TensorFlow 1. Each becomes a real loop where it can, or is unrolled."""

from collections.abc import Callable, Sequence
from functools import partial

from ... import limits
from ...errors import ModelError
from ...ir import builder
from ...ir.graph import Node, constant, require
from ..core.checks import item_at, require_same_length
from ..core.values import Results, Value
from ..core.walker import Scope
from ..lowerings.while_loops import Function, rolled_while
from . import bodies, tensor_lists
from .attributes import attribute
from .bodies import MERGES, SWITCHES
from .call import OPERATORS, GraphDefCall
from .control_flow import ENTERS, run_function

FIXED_LENGTH = "The number of iterations must not depend on the data."


def _roll(values: Sequence[Value], condition: Function, body: Function) -> Sequence[Value] | None:
    """A list that the body writes to goes through the loop as one tensor, with a row for each element."""
    initial = [value for value in values if isinstance(value, Node)]
    trial = body(initial) if len(initial) == len(values) else None
    if trial is None or len(trial) != len(initial):
        return None
    pairs = enumerate(zip(initial, trial, strict=True))
    written = {index: rows for index, pair in pairs if (rows := tensor_lists.rows_before_writes(*pair))}

    def with_lists(state: Sequence[Node]) -> list[Node]:
        return [tensor_lists.list_of_rows(x) if index in written else x for index, x in enumerate(state)]

    def step(state: Sequence[Node]) -> list[Node] | None:
        results = enumerate(body(with_lists(state)) or ())
        following = [tensor_lists.rows_of(x) if index in written else x for index, x in results]
        return [x for x in following if x] if following and all(following) else None

    first = [written.get(index, value) for index, value in enumerate(initial)]
    last = rolled_while(first, lambda state: condition(with_lists(state)), step)
    return None if last is None else with_lists(last)


def _unroll(
    state: list[Value], condition: Callable[[int, list[Value]], Value], step: Callable[[int, list[Value]], list[Value]]
) -> list[Value]:
    iteration = 0
    while True:
        proceed = condition(iteration, state)
        if not isinstance(proceed, Node):
            return [proceed] * len(state)
        if not builder.known_scalar(proceed, "number of iterations"):
            return state
        limits.require_iterations(iteration + 1)
        state, iteration = step(iteration, state), iteration + 1


@OPERATORS.add("While", "StatelessWhile", lazy=True, note=FIXED_LENGTH)
def while_(call: GraphDefCall) -> Results:
    condition, body = (call.detail.library.function(call.attribute(key, str)) for key in ("cond", "body"))
    initial = call.scope.values(call.operation.inputs)

    def try_run(function: bodies.Function, state: Sequence[Node]) -> list[Node] | None:
        require_same_length("arguments and its function's parameters", state, function.parameters)
        return call.try_run(function.body, dict(zip(function.parameters, state, strict=True)))

    return _roll(initial, partial(try_run, condition), partial(try_run, body)) or _unroll(
        initial,
        lambda iteration, state: item_at(run_function(call, condition, state, ("cond", iteration)), 0, "output"),
        lambda iteration, state: run_function(call, body, state, iteration),
    )


@OPERATORS.add("Exit", "RefExit", lazy=True, note=FIXED_LENGTH)
def exit_(call: GraphDefCall) -> Results:
    """Each iteration is the same body once more, with values given for the loop's Merge nodes.

    Enter -> Merge -> Switch (by LoopCond) -> Exit
               ^        |
               NextIteration
    """
    body = call.scope.body
    switch = call.produced_by(0, *SWITCHES)
    merge = switch and switch.produced_by(0, *MERGES)
    enter = merge and (merge.produced_by(0, *ENTERS) or merge.produced_by(1, *ENTERS))
    if not (switch and merge and enter):
        raise ModelError("it does not end a loop of Enter, Merge and Switch nodes")
    frame = enter.attribute("frame_name", str)
    enters = {
        operation.name: operation.name
        for operation in body.operations
        if operation.kind in ENTERS and attribute(operation.detail.node, "frame_name", str) == frame
    }
    merges = {
        operation.name: sorted(operation.inputs, key=lambda name: name not in enters)
        for operation in body.operations
        if operation.kind in MERGES and not enters.keys().isdisjoint(operation.inputs)
    }
    require(all(len(sources) == 2 for sources in merges.values()), "each Merge of its loop must have two inputs")
    require(merge.operation.name in merges, "the Merge of its loop must read an Enter directly")
    predicate = item_at(switch.operation.inputs, 1, "input")

    def scope(iteration: int, state: list[Value]) -> Scope:
        return call.scope.inner((frame, iteration), body, {**enters, **dict(zip(merges, state, strict=True))})

    def try_build(names: Sequence[str], given: dict[str, Node], state: Sequence[Node]) -> list[Node] | None:
        return call.try_run(body, {**enters, **given, **dict(zip(merges, state, strict=True))}, names)

    initial = call.scope.values([first for first, _ in merges.values()])
    step = partial(try_build, [following for _, following in merges.values()], {predicate: constant(True)})
    rolled = call.scope.once(frame, lambda: _roll(initial, partial(try_build, [predicate], {}), step))
    final = rolled or _unroll(
        initial,
        lambda iteration, state: scope(iteration, state).build(predicate),
        lambda iteration, state: [scope(iteration, state).build(following) for _, following in merges.values()],
    )
    return [final[list(merges).index(merge.operation.name)]]
