"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, Node, constant, require
from ..core.checks import with_rank
from ..lowerings import activations
from ..lowerings.movement import split, stack, unstack
from ..lowerings.quantization import dequantized_constant, fake_quantize
from ..lowerings.recurrent import Activation, Cell, GruCell, LstmCell, SimpleCell, sigmoid, tanh, unchanged, unroll
from .call import OPERATORS, OnnxCall

DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
ACTIVATIONS: dict[str, tuple[Callable[..., Node], tuple[float, ...]]] = {
    "relu": (activations.relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (sigmoid, ()),
    "softsign": (activations.softsign, ()),
    "softplus": (partial(builder.unary, "softplus"), ()),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "elu": (activations.elu, (1,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: builder.add(builder.mul(x, alpha), beta), (1, 0)),
    "scaledtanh": (lambda x, alpha, beta: builder.mul(tanh(builder.mul(x, beta)), alpha), (1, 1)),
}
"""Each activation, with the defaults of the alpha and beta that it takes."""


@OPERATORS.add("RNN", "GRU", "LSTM", note="constant weights")
def recurrent(call: OnnxCall) -> list[Node]:
    return _recurrent(call, call.kind, call.input(0), call.input(1), call.input(2))


@OPERATORS.add("com.microsoft.DynamicQuantizeLSTM", note="constant weights")
def dynamic_quantize_lstm(call: OnnxCall) -> list[Node]:
    def weights(index: int, scale_index: int) -> Node:
        """They are stored as [directions, inputs, gates], with a scale for each direction or each of its gates."""
        stored = builder.known(builder.transpose(with_rank(call.input(index), 3), (0, 2, 1)), "weights")
        scales, zeros = (
            builder.known(builder.broadcast(builder.reshape(part, (len(stored), -1, 1)), stored.shape), "scales")
            for part in (call.input(scale_index), call.input(scale_index + 1))
        )
        return dequantized_constant(stored, scales, zeros)

    # ONNX Runtime gives the states of a batch one range for each of its threads. Here each has its own.
    x, per_row = fake_quantize(call.input(0)), partial(fake_quantize, per_row=True)
    return _recurrent(call, "LSTM", x, weights(1, 8), weights(2, 10), per_row)


def _recurrent(
    call: OnnxCall, kind: str, x: Node, all_weights: Node, all_recurrences: Node, quantize: Activation = unchanged
) -> list[Node]:
    batch_first, direction = call.attribute("layout"), "forward"
    if "direction" in call.detail.attributes:  # The first schema of GRU misspells its default.
        direction = call.enum_attribute("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]

    def time_first(x: Node) -> Node:
        return builder.move_axis(x, 0, 1) if batch_first else x

    def by_direction(x: Node, rank: int) -> list[Node]:
        count = with_rank(x, rank).shape[0]
        require(count == len(backwards), f"it has weights or states for {count} directions, but is {direction}")
        return unstack(x, 0)

    x = time_first(with_rank(x, 3))
    weights, recurrences = by_direction(all_weights, 3), by_direction(all_recurrences, 3)
    peepholes = by_direction(call.input(7), 2) if call.has(7) else [None] * len(backwards)
    gates, hidden = recurrences[0].shape
    biases = by_direction(call.optional(3) or constant(np.zeros((len(backwards), 2 * gates), FLOAT32)), 2)
    zeros = builder.broadcast(constant(0, FLOAT32), (len(backwards), x.shape[1], hidden))
    state_inputs = (5, 6) if kind == "LSTM" else (5,)
    initial = [by_direction(time_first(call.input(index)) if call.has(index) else zeros, 3) for index in state_inputs]
    functions = _activations(call, kind, len(backwards))
    runs = []
    for side, is_reverse in enumerate(backwards):
        bias, recurrent_bias = split(biases[side], 0, 2)
        cell = _cell(call, kind, recurrences[side], recurrent_bias, peepholes[side], functions, quantize)
        bias = bias if kind == "GRU" else builder.add(bias, recurrent_bias)
        runs.append(
            unroll(cell, x, weights[side], bias, [part[side] for part in initial], is_reverse, call.optional(4))
        )
    sequence = stack([outputs for outputs, _ in runs], 1)
    finals = [time_first(stack(parts, 0)) for parts in zip(*(state for _, state in runs), strict=True)]
    return [builder.move_axis(sequence, 2, 0) if batch_first else sequence, *finals]


def _cell(
    call: OnnxCall,
    kind: str,
    recurrence: Node,
    recurrent_bias: Node,
    peepholes: Node | None,
    functions: Iterator[Activation],
    quantize: Activation,
) -> Cell:
    def clipped() -> Activation:
        function, limit = next(functions), call.attribute("clip", np.inf)
        return lambda x: function(builder.clip(x, -limit, limit))

    if kind == "RNN":
        return SimpleCell(recurrence, clipped())
    if kind == "GRU":
        return GruCell(recurrence, recurrent_bias, bool(call.attribute("linear_before_reset")), clipped(), clipped())
    at_input, at_output, at_forget = split(peepholes, 0, 3) if peepholes else [None] * 3
    order = "io-c" if call.attribute("input_forget") else "iofc"
    at_gates = at_input, at_forget, at_output
    return LstmCell(recurrence, order, at_gates, clipped(), clipped(), next(functions), quantize=quantize)


def _activations(call: OnnxCall, kind: str, directions: int) -> Iterator[Activation]:
    names = call.attribute("activations") or DEFAULT_ACTIVATIONS[kind] * directions
    require(len(names) >= len(DEFAULT_ACTIVATIONS[kind]) * directions, "it names too few activations")
    given = [iter(call.attribute(f"activation_{part}", [])) for part in ("alpha", "beta")]
    for name in names:
        require(name.lower() in ACTIVATIONS, f"the activation {name} is not supported")
        function, defaults = ACTIVATIONS[name.lower()]
        yield _bound(function, [next(values, default) for values, default in zip(given, defaults, strict=False)])


def _bound(function: Callable[..., Node], parameters: list[float]) -> Activation:
    return lambda x: function(x, *parameters)
