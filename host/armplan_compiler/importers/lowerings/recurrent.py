"""Recurrent layers, as loops over time.

The input's contribution to every gate is one matrix product for all time steps, and a cell adds the state's. Weights
are constants of [gates * hidden size, inputs].
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...ir import builder
from ...ir.graph import Node, constant, require
from ...ir.loops import rolled_loop
from ...ir.sizes import always_at_most
from .movement import item_of, split, stack

Activation: TypeAlias = Callable[[Node], Node]
State: TypeAlias = tuple[Node, ...]
"""The hidden state, [batch, hidden size], followed in an LSTM by the cell state."""

Cell: TypeAlias = Callable[[Node, State], State]

sigmoid: Activation = functools.partial(builder.unary, "sigmoid")
tanh: Activation = functools.partial(builder.unary, "tanh")


def unchanged(x: Node) -> Node:
    return x


def unroll(
    cell: Cell,
    x: Node,
    weights: Node,
    bias: Node | None,
    initial: Sequence[Node],
    backwards: bool = False,
    lengths: Node | None = None,
) -> tuple[Node, State]:
    """Runs a cell over x [time, batch, inputs], and returns every step's output and the final state.

    Past a sequence's own length, its state does not change and its output is zero.
    """
    require(x.rank == 3 and x.size, f"expected a sequence of [time, batch, inputs], not {list(x.shape)}")
    require(all(part.rank == 2 for part in initial), "its initial state must be [batch, hidden size]")
    limits = None if lengths is None else builder.reshape(lengths, (-1, 1))
    require(limits is None or limits.size, "its sequence lengths are empty")
    if limits is not None and limits.data is not None and always_at_most(x.shape[0], int(limits.data.min())):
        limits = None

    def advance(time: int, gates: Node, previous: State) -> tuple[State, State]:
        state = cell(gates, previous)
        if limits is None:
            return state, state[:1]
        running = builder.binary("less", time, limits)
        kept = tuple(builder.where(running, new, old) for new, old in zip(state, previous, strict=True))
        return kept, (builder.where(running, state[0], constant(0, x.dtype)),)

    state, (outputs,) = scan_time(advance, builder.dense(x, weights, bias), tuple(initial), backwards)
    return outputs, state


def scan_time(
    advance: Callable[[int, Node, State], tuple[State, State]], steps: Node, state: State, backwards: bool = False
) -> tuple[State, State]:
    """Takes a state through the first axis of `steps`. Returns the last state, and each output stacked by time."""
    count = steps.shape[0]

    def iterate(iteration: int, carried: Sequence[Node]) -> tuple[State, State]:
        time = count - 1 - iteration if backwards else iteration
        return advance(time, item_of(steps, 0, time), tuple(carried))

    if rolled := rolled_loop(count, state, iterate):
        last, outputs = rolled
        return tuple(last), tuple(builder.narrow(x, 0, None, None, -1) if backwards else x for x in outputs)
    rows = []
    for iteration in range(count):
        state, row = iterate(iteration, state)
        rows.append(row)
    return state, tuple(stack(column, 0) for column in zip(*(rows[::-1] if backwards else rows), strict=True))


@dataclass(frozen=True)
class SimpleCell:
    recurrence: Node
    activation: Activation = tanh
    quantize: Activation = unchanged
    """In a layer that is quantized dynamically, this rounds the state before the product."""

    def __call__(self, gates: Node, state: State) -> State:
        return (self.activation(builder.add(gates, builder.dense(self.quantize(state[0]), self.recurrence))),)


@dataclass(frozen=True)
class GruCell:
    """The gates are ordered update, reset, candidate."""

    recurrence: Node
    recurrent_bias: Node
    reset_after: bool
    """Whether the reset gate scales the recurrent product, as in PyTorch, rather than the state going into it."""

    gate: Activation = sigmoid
    activation: Activation = tanh

    def __call__(self, gates: Node, state: State) -> State:
        (hidden,) = state
        sizes = [2 * hidden.shape[1], hidden.shape[1]]
        weights, biases, inputs = (
            split(self.recurrence, 0, sizes),
            split(self.recurrent_bias, 0, sizes),
            split(gates, 1, sizes),
        )
        update, reset = split(self.gate(builder.add(inputs[0], builder.dense(hidden, weights[0], biases[0]))), 1, 2)
        if self.reset_after:
            recurrent = builder.mul(reset, builder.dense(hidden, weights[1], biases[1]))
        else:
            recurrent = builder.dense(builder.mul(reset, hidden), weights[1], biases[1])
        candidate = self.activation(builder.add(inputs[1], recurrent))
        return (builder.add(candidate, builder.mul(update, builder.sub(hidden, candidate))),)


@dataclass(frozen=True)
class LstmCell:
    recurrence: Node
    order: str = "ifco"
    """The order of the input, forget, cell and output gates in the weights.

    A missing "i" or "f" is 1 minus the other.
    """

    peepholes: Sequence[Node | None] = (None, None, None)
    """The peephole weights of the input, forget and output gates."""

    gate: Activation = sigmoid
    activation: Activation = tanh
    output_activation: Activation = tanh
    cell_clip: float = float("inf")
    projection: Callable[[Node], Node] | None = None
    quantize: Activation = unchanged

    def __call__(self, gates: Node, state: State) -> State:
        hidden, cell = state
        total = builder.add(gates, builder.dense(self.quantize(hidden), self.recurrence))
        sums = dict(zip(self.order, split(total, 1, len(self.order)), strict=True))

        def gate_value(name: str, cell_state: Node) -> Node:
            if name not in sums:
                return builder.sub(1, gate_value("f" if name == "i" else "i", cell_state))
            peephole = self.peepholes["ifo".index(name)]
            return self.gate(
                sums[name] if peephole is None else builder.add(sums[name], builder.mul(cell_state, peephole))
            )

        cell = builder.add(
            builder.mul(gate_value("f", cell), cell), builder.mul(gate_value("i", cell), self.activation(sums["c"]))
        )
        cell = builder.clip(cell, -self.cell_clip, self.cell_clip)
        hidden = builder.mul(gate_value("o", cell), self.output_activation(cell))
        return self.projection(hidden) if self.projection else hidden, cell
