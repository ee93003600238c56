"""Fused recurrent layers. Their gates run in float, and they keep their state as stored.

A layer that takes one step a run is being streamed, so it carries its state. One that takes a whole sequence is
usually meant to start afresh, which LiteRT's users arrange by resetting its variables before each run.
"""

import math
from functools import partial
from typing import Any

import tflite

from ...ir import builder
from ...ir.graph import FLOAT32, Input, Node, constant, require
from ..core.checks import with_rank
from ..lowerings.movement import unsqueeze
from ..lowerings.quantization import dequantized_constant, fake_quantize
from ..lowerings.recurrent import Activation, LstmCell, SimpleCell, unchanged, unroll
from .call import OPERATORS, TfliteCall, activation

NOTE = "over several steps, it starts from zero unless `--carry-state` is given"

# An LSTM's inputs, counted from its first weight. The first three groups hold the gates in this order.
GATES = "ifco"
INPUT_WEIGHTS, RECURRENT_WEIGHTS, BIASES, PEEPHOLES, PROJECTION, PROJECTION_BIAS = 0, 4, 11, 8, 15, 16


def _initial_state(call: TfliteCall, index: int, steps: int, batch: int) -> Node:
    stored, tensor = call.input(index), call.tensor(index)
    is_from_last_run = index in call.detail.updated_inputs and isinstance(stored.op, Input)
    fits = stored.shape[:-1] == (batch,)
    if not is_from_last_run or (fits and (steps == 1 or call.detail.carries_sequences)):
        return builder.reshape(call.dequantized(index), (batch, -1))
    require(
        not call.detail.carries_sequences,
        f"its state of {list(stored.shape)} does not fit a batch of {batch}; give the input the file's own batch size",
    )
    remedies = ["give the input the file's own batch size"] * (not fits) + ["add --carry-state"] * (steps != 1)
    call.notice(
        "Recurrent layers start from a zero state on every run. LiteRT would carry the state between runs; "
        f"{' and '.join(remedies)} for that."
    )
    require(tensor.shape, "its state has no shape")
    return builder.broadcast(constant(0, FLOAT32), (batch, tensor.shape[-1]))


def _quantizer(call: TfliteCall, options: Any, weights: int) -> Activation:
    """How the layer rounds what it multiplies by those weights."""
    if not call.is_hybrid(weights):
        return unchanged
    return partial(fake_quantize, per_row=True, symmetric=not options.AsymmetricQuantizeInputs())


def _scan(
    call: TfliteCall,
    options: Any,
    cell: LstmCell | SimpleCell,
    weights: Node,
    bias: Node,
    states: range,
    backwards: bool = False,
) -> Node:
    x = call.dequantized(0)
    is_step = call.kind in ("LSTM", "RNN")
    order = (0, 1, 2) if is_step or options.TimeMajor() else (1, 0, 2)
    x = builder.transpose(unsqueeze(with_rank(x, 2), [0]) if is_step else x, order)
    initial = [_initial_state(call, index, *x.shape[:2]) for index in states]
    outputs, last = unroll(cell, cell.quantize(x), weights, bias, initial, backwards)
    for index, value in zip(states, last, strict=True):
        if value.size == call.input(index).size:  # A layer that starts from zero may be given another batch size.
            call.update(index, value)
    return last[0] if is_step else builder.transpose(outputs, order)


def _bias(call: TfliteCall, index: int) -> Node:
    stored = call.input(index)
    return (
        stored
        if stored.dtype.kind == "f"
        else dequantized_constant(call.constant(index, "bias"), call.tensor(index).scales)
    )


def _lstm(call: TfliteCall, options: Any, first: int, states: range, backwards: bool = False) -> Node:
    gates = [index for index in range(len(GATES)) if call.has(first + INPUT_WEIGHTS + index)]
    require({1, 2, 3} <= set(gates), "the weights of its forget, cell or output gate are missing")
    weights, recurrence, bias = (
        builder.concat([read(first + group + gate) for gate in gates], 0)
        for read, group in [
            (call.weights, INPUT_WEIGHTS),
            (call.weights, RECURRENT_WEIGHTS),
            (lambda index: _bias(call, index), BIASES),
        ]
    )

    quantize = _quantizer(call, options, first + INPUT_WEIGHTS + gates[0])

    def project(hidden: Node) -> Node:
        shift = _bias(call, first + PROJECTION_BIAS) if call.has(first + PROJECTION_BIAS) else None
        limit = options.ProjClip() or math.inf
        return builder.clip(builder.dense(quantize(hidden), call.weights(first + PROJECTION), shift), -limit, limit)

    cell_activation = activation(options.FusedActivationFunction())
    stored_cell = call.tensor(states[1]).quantization
    peepholes = range(first + PEEPHOLES, first + PEEPHOLES + 3)
    cell = LstmCell(
        recurrence,
        "".join(GATES[gate] for gate in gates),
        [call.weights(index) if call.has(index) else None for index in peepholes],
        activation=cell_activation,
        output_activation=cell_activation,
        cell_clip=min(options.CellClip() or math.inf, stored_cell.scale * 2**15 if stored_cell else math.inf),
        projection=project if call.has(first + PROJECTION) else None,
        quantize=quantize,
    )
    return _scan(call, options, cell, weights, bias, states, backwards)


def _rnn(call: TfliteCall, options: Any, first: int, backwards: bool = False) -> Node:
    function = activation(options.FusedActivationFunction())
    cell = SimpleCell(call.weights(first + 1), function, _quantizer(call, options, first))
    return _scan(
        call, options, cell, call.weights(first), call.input(first + 2), range(first + 3, first + 4), backwards
    )


def _bidirectional(call: TfliteCall, options: Any, directions: list[Node], auxiliary: int) -> list[Node]:
    require(not call.has(auxiliary), "an auxiliary input is not supported")
    return [builder.concat(directions, -1)] if options.MergeOutputs() else directions


def _one_way_lstm(call: TfliteCall, options: Any) -> Node:
    require(not any(map(call.has, range(20, 24))), "layer normalization inside an LSTM is not supported")
    return _lstm(call, options, 1, range(18, 20))


@OPERATORS.add("LSTM", note="the full kernel; no layer norm")
def lstm(call: TfliteCall) -> Node:
    options = call.options("LSTM")
    require(options.KernelType() == tflite.LSTMKernelType.FULL, "its basic kernel is not supported")
    require(len(call.detail.outputs) == 1, "a layer that gives its state as outputs is not supported")
    return _one_way_lstm(call, options)


@OPERATORS.add("RNN")
def rnn(call: TfliteCall) -> Node:
    return _rnn(call, call.options("RNN"), 1)


@OPERATORS.add("UNIDIRECTIONAL_SEQUENCE_LSTM", note=f"{NOTE}; no layer norm")
def unidirectional_sequence_lstm(call: TfliteCall) -> Node:
    options = call.options("UnidirectionalSequenceLSTM")
    require(not options.DiagonalRecurrentTensors(), "diagonal recurrent weights are not supported")
    return _one_way_lstm(call, options)


@OPERATORS.add("BIDIRECTIONAL_SEQUENCE_LSTM", note=NOTE)
def bidirectional_sequence_lstm(call: TfliteCall) -> list[Node]:
    options = call.options("BidirectionalSequenceLSTM")
    directions = [_lstm(call, options, 1, range(35, 37)), _lstm(call, options, 18, range(37, 39), backwards=True)]
    return _bidirectional(call, options, directions, auxiliary=39)


@OPERATORS.add("UNIDIRECTIONAL_SEQUENCE_RNN", note=NOTE)
def unidirectional_sequence_rnn(call: TfliteCall) -> Node:
    return _rnn(call, call.options("SequenceRNN"), 1)


@OPERATORS.add("BIDIRECTIONAL_SEQUENCE_RNN", note=NOTE)
def bidirectional_sequence_rnn(call: TfliteCall) -> list[Node]:
    options = call.options("BidirectionalSequenceRNN")
    return _bidirectional(call, options, [_rnn(call, options, 1), _rnn(call, options, 5, backwards=True)], auxiliary=9)
