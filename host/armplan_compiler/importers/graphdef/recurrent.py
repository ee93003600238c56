"""The fused recurrent cells. Other recurrent layers are ordinary operators in a loop."""

import math

import numpy as np

from ...ir import builder
from ...ir.graph import Node, require
from ..core.checks import with_rank
from ..core.values import Results
from ..lowerings.movement import split, squeeze, stack
from ..lowerings.recurrent import LstmCell, State, scan_time, sigmoid, tanh
from .call import OPERATORS, GraphDefCall

STATES_ONLY = "Only the outputs cs and h."


def _lstm(call: GraphDefCall, steps: Node, first: int) -> tuple[Node, Node]:
    """Returns each step's cell state and output, from [time, batch, inputs]. The initial state is input `first`."""
    cell, hidden, weights, *peepholes, bias = call.exact_inputs(first + 7)[first:]
    is_second_version = call.kind == "BlockLSTMV2"
    order = "ifco" if is_second_version else "icfo"
    forget_bias = 0 if is_second_version else call.attribute("forget_bias", float, 1.0)
    bias = builder.add(bias, np.repeat([forget_bias * (gate == "f") for gate in order], with_rank(hidden, 2).shape[1]))
    limit = call.attribute("cell_clip", float, 0 if is_second_version else 3.0)
    forward, recurrence = split(builder.transpose(weights, (1, 0)), 1, [with_rank(steps, 3).shape[2], -1])
    step = LstmCell(
        recurrence,
        order,
        peepholes if call.attribute("use_peephole", bool, False) else [None] * 3,
        cell_clip=limit if limit > 0 else math.inf,
    )

    def advance(time: int, gates: Node, previous: State) -> tuple[State, State]:
        state = step(gates, previous)
        return state, state

    _, (outputs, cells) = scan_time(advance, builder.dense(steps, forward, bias), (hidden, cell))
    return cells, outputs


def _lstm_results(cell: Node, output: Node) -> Results:
    return [None, cell, None, None, None, None, output]


@OPERATORS.add("LSTMBlockCell", note=STATES_ONLY)
def lstm_block_cell(call: GraphDefCall) -> Results:
    cell, output = _lstm(call, stack([call.input(0)], 0), 1)
    return _lstm_results(squeeze(cell, [0]), squeeze(output, [0]))


@OPERATORS.add("BlockLSTM", "BlockLSTMV2", note=STATES_ONLY)
def block_lstm(call: GraphDefCall) -> Results:
    """Steps past the longest sequence are zero."""
    steps, length = with_rank(call.input(1), 3), call.integer(0, "sequence length")
    require(0 < length <= steps.shape[0], f"it cannot run {length} steps of {list(steps.shape)}")
    cells, outputs = _lstm(call, builder.narrow(steps, 0, 0, length), 2)
    rest = [(0, steps.shape[0] - length), (0, 0), (0, 0)]
    return _lstm_results(builder.pad(cells, rest), builder.pad(outputs, rest))


@OPERATORS.add("GRUBlockCell")
def gru_block_cell(call: GraphDefCall) -> Results:
    x, hidden, gate_weights, weights, gate_bias, bias = call.exact_inputs(6)
    gates = builder.add(builder.matmul(builder.concat([x, hidden], 1), gate_weights), gate_bias)
    reset, update = split(sigmoid(gates), 1, 2)
    candidate = tanh(builder.add(builder.matmul(builder.concat([x, builder.mul(reset, hidden)], 1), weights), bias))
    return [reset, update, candidate, builder.add(candidate, builder.mul(update, builder.sub(hidden, candidate)))]
