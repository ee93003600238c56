"""Carries the bounds of bounds.py through a whole ONNX graph, with its loops, recurrent layers and rankings.

A scope maps names to bounded values. `evaluate` is that of bounds.py, or `without_bound` where only values matter.
"""

from collections import ChainMap
from dataclasses import replace

import numpy as np
from onnx import helper

from support.differential import bounds
from support.differential.bounds import Bounded, exact


def without_bound(kind, *operands, **attributes):
    value = bounds.Call(kind, operands, attributes).run()
    return Bounded(value, np.zeros(value.shape), np.zeros(value.shape))


def evaluate_graph(graph, inputs, outer, evaluate=bounds.evaluate):
    scope = ChainMap({x.name: value for x, value in zip(graph.input, inputs, strict=True)}, outer)
    for node in graph.node:
        scope.update(zip(node.output, evaluate_node(node, scope, evaluate), strict=True))
    return [scope[x.name] for x in graph.output]


def evaluate_node(node, scope, evaluate):
    operands = [scope[name] if name else None for name in node.input]
    attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
    attributes |= {name: value.decode() for name, value in attributes.items() if isinstance(value, bytes)}
    match node.op_type:
        case "Loop":
            return _loop(evaluate, scope, *operands, **attributes)
        case "Scan":
            return _scan(evaluate, scope, *operands, **attributes)
        case "LSTM" | "GRU":
            return _recurrent(evaluate, *operands, **attributes)
        case "TopK":
            return _top_k(*operands, **attributes)
    return [evaluate(node.op_type, *operands, **attributes)]


def _moved(move, *operands):
    """Data movement in NumPy, which the errors follow."""
    values, errors = (
        [np.broadcast_to(getattr(x, part), x.value.shape) for x in operands] for part in ("value", "error")
    )
    value = np.asarray(move(*values))
    return Bounded(value, np.asarray(move(*errors), float), np.zeros(value.shape), all(x.is_constant for x in operands))


def _item(x, index, axis=0):
    return _moved(lambda array: array.take(index, axis), x)


def _stacked(items, axis=0):
    return _moved(lambda *arrays: np.stack(arrays, axis), *items)


def _loop(evaluate, scope, count, condition, *carried, body):
    rows = []
    for iteration in range(int(count.value)):
        _, *results = evaluate_graph(body, [exact(np.int64(iteration)), condition, *carried], scope, evaluate)
        carried, rows = results[: len(carried)], [*rows, results[len(carried) :]]
    return [*carried, *map(_stacked, zip(*rows, strict=True))]


def _scan(evaluate, scope, *operands, body, num_scan_inputs, scan_input_axes, scan_input_directions, scan_output_axes):
    """It scans one input, and stacks one output."""
    *carried, x = operands
    (axis,), rows = scan_input_axes, []
    for index in range(x.value.shape[axis])[:: -1 if scan_input_directions[0] else 1]:
        *carried, row = evaluate_graph(body, [*carried, _item(x, index, axis)], scope, evaluate)
        rows.append(row)
    return [*carried, _stacked(rows, *scan_output_axes)]


def _recurrent(evaluate, x, weights, recurrences, biases, _, *initial, hidden_size, direction, linear_before_reset=0):
    """The formulas of ONNX's specification. An LSTM has two initial states, and a GRU has one."""

    def columns(x, first, count=1):
        return _moved(lambda array: array[..., first * hidden_size : (first + count) * hidden_size], x)

    def dense(x, matrix, bias):
        return evaluate("Add", evaluate("MatMul", x, matrix), bias)

    def lstm(gates, matrix, bias, hidden, cell):
        sums = evaluate("Add", gates, dense(hidden, matrix, bias))
        opened, candidate = evaluate("Sigmoid", columns(sums, 0, 3)), evaluate("Tanh", columns(sums, 3))
        cell = evaluate(
            "Add", evaluate("Mul", columns(opened, 2), cell), evaluate("Mul", columns(opened, 0), candidate)
        )
        return evaluate("Mul", columns(opened, 1), evaluate("Tanh", cell)), cell

    def gru(gates, matrix, bias, hidden):
        products = dense(hidden, matrix, bias)
        opened = evaluate("Sigmoid", evaluate("Add", columns(gates, 0, 2), columns(products, 0, 2)))
        update, reset = columns(opened, 0), columns(opened, 1)
        if linear_before_reset:
            recurrent = evaluate("Mul", reset, columns(products, 2))
        else:
            recurrent = columns(dense(evaluate("Mul", reset, hidden), matrix, bias), 2)
        candidate = evaluate("Tanh", evaluate("Add", columns(gates, 2), recurrent))
        rest = evaluate("Sub", exact(np.float32(1)), update)
        return (evaluate("Add", evaluate("Mul", rest, candidate), evaluate("Mul", update, hidden)),)

    advance, gate_count = (lstm, 4) if len(initial) == 2 else (gru, 3)
    sides = []
    for side, order in enumerate({"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]):
        matrices = [_moved(np.transpose, _item(both, side)) for both in (weights, recurrences)]
        bias = [columns(_item(biases, side), first, gate_count) for first in (0, gate_count)]
        gates, state, rows = dense(x, matrices[0], bias[0]), [_item(part, side) for part in initial], []
        for time in range(len(x.value))[::order]:
            state = advance(_item(gates, time), matrices[1], bias[1], *state)
            rows.append(state[0])
        sides.append([_stacked(rows[::order]), *state])
    outputs, *finals = zip(*sides, strict=True)
    results = _stacked(outputs, 1), *map(_stacked, finals)
    # ONNX Runtime's layers clamp a NaN to a number, which its own Sigmoid and Tanh do not.
    return [replace(x, error=np.where(np.isnan(x.value), np.inf, x.error)) for x in results]


def _top_k(x, k, axis, largest):
    """A rank's value moves no further than any element does. Its index is open where rounding can reorder it."""
    keys = -x.value.astype(float) if largest else x.value.astype(float)
    order = np.argsort(keys, axis, kind="stable")
    reach = np.where(np.isnan(keys), np.inf, x.error).max(axis, keepdims=True, initial=0) + np.zeros(keys.shape)
    with np.errstate(invalid="ignore"):
        ranked = np.take_along_axis(keys, order, axis)
        gap = np.minimum(np.diff(ranked, axis=axis, prepend=-np.inf), np.diff(ranked, axis=axis, append=np.inf))
    index_error = np.where((reach > 0) & ~(gap > 2 * reach), np.inf, 0)
    results = (np.take_along_axis(x.value, order, axis), reach), (order, index_error)
    return [_item(Bounded(value, error, 0), np.arange(k.value.item()), axis) for value, error in results]
