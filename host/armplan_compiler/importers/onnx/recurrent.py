"""RNN, GRU and LSTM."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, Node, constant, require
from ..core.checks import with_rank
from ..lowerings import activations
from ..lowerings.movement import split, stack, unstack
from ..lowerings.recurrent import Activation, Cell, GruCell, LstmCell, SimpleCell, sigmoid, tanh, unroll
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
    batch_first, direction = (
        call.attribute("layout"),
        call.enum_attribute("direction", "forward", "reverse", "bidirectional"),
    )
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]

    def time_first(x: Node) -> Node:
        return builder.move_axis(x, 0, 1) if batch_first else x

    def by_direction(x: Node, rank: int) -> list[Node]:
        count = with_rank(x, rank).shape[0]
        require(count == len(backwards), f"it has weights or states for {count} directions, but is {direction}")
        return unstack(x, 0)

    x = time_first(with_rank(call.input(0), 3))
    weights, recurrences = by_direction(call.input(1), 3), by_direction(call.input(2), 3)
    peepholes = by_direction(call.input(7), 2) if call.has(7) else [None] * len(backwards)
    gates, hidden = recurrences[0].shape
    biases = by_direction(call.optional(3) or constant(np.zeros((len(backwards), 2 * gates), FLOAT32)), 2)
    zeros = builder.broadcast(constant(0, FLOAT32), (len(backwards), x.shape[1], hidden))
    state_inputs = (5, 6) if call.kind == "LSTM" else (5,)
    initial = [by_direction(time_first(call.input(index)) if call.has(index) else zeros, 3) for index in state_inputs]
    functions = _activations(call, len(backwards))
    runs = []
    for side, is_reverse in enumerate(backwards):
        bias, recurrent_bias = split(biases[side], 0, 2)
        cell = _cell(call, recurrences[side], recurrent_bias, peepholes[side], functions)
        bias = bias if call.kind == "GRU" else builder.add(bias, recurrent_bias)
        runs.append(
            unroll(cell, x, weights[side], bias, [part[side] for part in initial], is_reverse, call.optional(4))
        )
    sequence = stack([outputs for outputs, _ in runs], 1)
    finals = [time_first(stack(parts, 0)) for parts in zip(*(state for _, state in runs), strict=True)]
    return [builder.move_axis(sequence, 2, 0) if batch_first else sequence, *finals]


def _cell(
    call: OnnxCall, recurrence: Node, recurrent_bias: Node, peepholes: Node | None, functions: Iterator[Activation]
) -> Cell:
    def clipped() -> Activation:
        function, limit = next(functions), call.attribute("clip", np.inf)
        return lambda x: function(builder.clip(x, -limit, limit))

    if call.kind == "RNN":
        return SimpleCell(recurrence, clipped())
    if call.kind == "GRU":
        return GruCell(recurrence, recurrent_bias, bool(call.attribute("linear_before_reset")), clipped(), clipped())
    at_input, at_output, at_forget = split(peepholes, 0, 3) if peepholes else [None] * 3
    order = "io-c" if call.attribute("input_forget") else "iofc"
    return LstmCell(recurrence, order, (at_input, at_forget, at_output), clipped(), clipped(), next(functions))


def _activations(call: OnnxCall, directions: int) -> Iterator[Activation]:
    names = call.attribute("activations") or DEFAULT_ACTIVATIONS[call.kind] * directions
    require(len(names) >= len(DEFAULT_ACTIVATIONS[call.kind]) * directions, "it names too few activations")
    given = [iter(call.attribute(f"activation_{part}", [])) for part in ("alpha", "beta")]
    for name in names:
        require(name.lower() in ACTIVATIONS, f"the activation {name} is not supported")
        function, defaults = ACTIVATIONS[name.lower()]
        yield _bound(function, [next(values, default) for values, default in zip(given, defaults, strict=False)])


def _bound(function: Callable[..., Node], parameters: list[float]) -> Activation:
    return lambda x: function(x, *parameters)
