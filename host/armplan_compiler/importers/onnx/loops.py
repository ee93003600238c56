"""Loop and Scan. Each becomes a real loop where it can, and is unrolled otherwise."""

import itertools
from collections.abc import Sequence

from ... import limits
from ...ir import builder
from ...ir.graph import INT64, Node, constant, require
from ...ir.loops import rolled_loop
from ...ir.sizes import capacity, maximum
from ..core.checks import require_same_length
from ..lowerings.movement import item_of, stack
from .call import OPERATORS, OnnxCall, to_compute_type
from .subgraph import Subgraph


@OPERATORS.add("Loop", note="a count and a condition that do not depend on the data")
def loop(call: OnnxCall) -> list[Node]:
    body = Subgraph(call, "body")
    count = maximum(call.integer(0, "trip count"), 0) if call.has(0) else None
    state = [call.raw_input(index) for index in range(2, len(call.operation.inputs))]
    declared = [value.type.tensor_type.shape.dim for value in body.graph.input]
    require(len(declared) >= 2, "its body must take the iteration number and a condition")
    # As in ONNX Runtime, these two are vectors of one element if the body declares them so.
    counter_shape, condition_shape = ((1,) if dims else () for dims in declared[:2])
    condition = builder.reshape(call.raw_input(1) if call.has(1) else constant(True), condition_shape)

    def counter(iteration: int) -> Node:
        return builder.reshape(constant(iteration, INT64), counter_shape)

    def iterate(iteration: int, carried: Sequence[Node]) -> tuple[list[Node], list[Node]] | None:
        outputs = body.try_run(counter(iteration), condition, *carried)
        if not (outputs and len(outputs) > len(carried) and _is_true(outputs[0])):
            return None
        return outputs[1 : 1 + len(carried)], outputs[1 + len(carried) :]

    if count is not None and not call.has(1):
        limits.require_iterations(capacity(count))
    # Exporters give a loop that only its condition ends the largest count that there is.
    is_counted = count is not None and capacity(count) <= limits.ITERATIONS and _is_true(condition)
    if count is not None and is_counted and (rolled := rolled_loop(count, state, iterate)):
        return [*rolled[0], *rolled[1]]
    rows = []
    for iteration in itertools.count() if count is None else range(count):
        # ONNX Runtime obeys the body's condition even if the loop is given none to start with.
        if not builder.known_scalar(condition, "stopping condition"):
            break
        limits.require_iterations(iteration + 1)
        outputs = body.run(counter(iteration), condition, *state)
        require(len(outputs) > len(state), "its body must return a condition and each loop-carried value")
        condition, *results = outputs
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    return [*state, *_stacked(rows)]


@OPERATORS.add("Scan", note="opset 9 and later")
def scan(call: OnnxCall) -> list[Node]:
    require(call.opset >= 9, "its opset 8 form is not supported; export with a newer opset")
    body, scanned = Subgraph(call, "body"), call.attribute("num_scan_inputs")
    require(0 < scanned <= len(call.operation.inputs), f"it cannot scan {scanned} of its inputs")
    inputs = [call.raw_input(index) for index in range(len(call.operation.inputs))]
    state, sequences = inputs[:-scanned], inputs[-scanned:]
    axes, backwards = (call.attribute(f"scan_input_{part}", [0] * scanned) for part in ("axes", "directions"))
    require_same_length("scan inputs, axes and directions", sequences, axes, backwards)
    length, *others = {builder.size_of(x, axis) for x, axis in zip(sequences, axes, strict=True)}
    require(not others, "its scan inputs must be equally long")
    limits.require_iterations(capacity(length))

    def items(step: int) -> list[Node]:
        places = zip(sequences, axes, backwards, strict=True)
        return [item_of(x, axis, length - 1 - step if flipped else step) for x, axis, flipped in places]

    def iterate(step: int, carried: Sequence[Node]) -> tuple[list[Node], list[Node]] | None:
        results = body.try_run(*carried, *items(step))
        return None if results is None else (results[: len(carried)], results[len(carried) :])

    if rolled := rolled_loop(length, state, iterate):
        state, columns = rolled
    else:
        rows = []
        for step in range(length):
            results = body.run(*state, *items(step))
            require(len(results) >= len(state), "its body must return each state variable")
            state, row = results[: len(state)], results[len(state) :]
            rows.append(row)
        columns = _stacked(rows)
    out_axes, reverses = (call.attribute(f"scan_output_{part}", [0] * len(columns)) for part in ("axes", "directions"))
    require_same_length("scan outputs, axes and directions", columns, out_axes, reverses)
    ordered = [
        builder.narrow(x, 0, None, None, -1 if flipped else 1) for x, flipped in zip(columns, reverses, strict=True)
    ]
    return [*state, *(builder.move_axis(x, 0, axis) for x, axis in zip(ordered, out_axes, strict=True))]


def _is_true(condition: Node) -> bool:
    return condition.data is not None and condition.size == 1 and bool(condition.data.item())


def _stacked(rows: Sequence[Sequence[Node]]) -> list[Node]:
    columns = zip(*rows, strict=True)
    return [builder.cast(stack([to_compute_type(part) for part in parts], 0), parts[0].dtype) for parts in columns]
