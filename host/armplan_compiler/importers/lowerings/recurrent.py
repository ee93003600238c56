"""Recurrent layers, unrolled over a fixed length.

The input's contribution to every gate is one matrix product for all time steps, and a cell adds the state's. Weights
are constants of [gates * hidden size, inputs].
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ...ir import build
from ...ir.graph import Node, constant, require
from .movement import split, stack, unstack

Activation: TypeAlias = Callable[[Node], Node]
State: TypeAlias = tuple[Node, ...]
"""The hidden state, [batch, hidden size], followed in an LSTM by the cell state."""

Cell: TypeAlias = Callable[[Node, State], State]

sigmoid: Activation = functools.partial(build.unary, "sigmoid")
tanh: Activation = functools.partial(build.unary, "tanh")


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
    steps = list(enumerate(unstack(build.dense(x, weights, bias), 0)))
    state, outputs = tuple(initial), {}
    for time, gates in reversed(steps) if backwards else steps:
        previous, state = state, cell(gates, state)
        outputs[time] = state[0]
        if lengths is not None and (lengths.data is None or (lengths.data <= time).any()):
            running = build.binary("less", time, build.reshape(lengths, (-1, 1)))
            outputs[time] = build.where(running, state[0], constant(0, x.dtype))
            state = tuple(build.where(running, new, old) for new, old in zip(state, previous, strict=True))
    return stack([outputs[time] for time, _ in steps], 0), state


@dataclass(frozen=True)
class SimpleCell:
    recurrence: Node
    activation: Activation = tanh

    def __call__(self, gates: Node, state: State) -> State:
        return (self.activation(build.add(gates, build.dense(state[0], self.recurrence))),)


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
        update, reset = split(self.gate(build.add(inputs[0], build.dense(hidden, weights[0], biases[0]))), 1, 2)
        if self.reset_after:
            recurrent = build.mul(reset, build.dense(hidden, weights[1], biases[1]))
        else:
            recurrent = build.dense(build.mul(reset, hidden), weights[1], biases[1])
        candidate = self.activation(build.add(inputs[1], recurrent))
        return (build.add(candidate, build.mul(update, build.sub(hidden, candidate))),)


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

    def __call__(self, gates: Node, state: State) -> State:
        hidden, cell = state
        total = build.add(gates, build.dense(hidden, self.recurrence))
        sums = dict(zip(self.order, split(total, 1, len(self.order)), strict=True))

        def gate_value(name: str, cell_state: Node) -> Node:
            if name not in sums:
                return build.sub(1, gate_value("f" if name == "i" else "i", cell_state))
            peephole = self.peepholes["ifo".index(name)]
            return self.gate(sums[name] if peephole is None else build.add(sums[name], build.mul(cell_state, peephole)))

        cell = build.add(
            build.mul(gate_value("f", cell), cell), build.mul(gate_value("i", cell), self.activation(sums["c"]))
        )
        cell = build.clip(cell, -self.cell_clip, self.cell_clip)
        hidden = build.mul(gate_value("o", cell), self.output_activation(cell))
        return self.projection(hidden) if self.projection else hidden, cell
