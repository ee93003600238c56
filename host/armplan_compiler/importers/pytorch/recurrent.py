"""RNN, GRU and LSTM layers and cells."""

from collections.abc import Sequence
from functools import partial

from ...ir import builder
from ...ir.graph import Node, require
from ..core.checks import with_rank
from ..lowerings import activations
from ..lowerings.movement import filled, split, stack, unstack
from ..lowerings.recurrent import Cell, GruCell, LstmCell, SimpleCell, tanh, unroll
from .activations import IN_TRAINING
from .call import TorchCall, aten

KINDS = ("rnn_tanh", "rnn_relu", "gru", "lstm")


@aten(*KINDS, note="constant weights; not of a packed sequence")
def recurrent_layers(
    call: TorchCall,
    x: Node,
    hx: list[Node],
    params: list[Node],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Node]:
    """Each layer and direction has its input and recurrent weights, then any two biases, then any projection."""
    require(not (train and dropout and num_layers > 1), IN_TRAINING)
    directions, least_count = 1 + bidirectional, 4 if has_biases else 2
    initial = [unstack(with_rank(state, 3), 0) for state in hx]
    runs = num_layers * directions
    count = len(params) // runs if runs > 0 else 0
    fits = count - least_count in (0, 1) and len(params) == count * runs and {len(part) for part in initial} == {runs}
    require(fits, f"its weights and states do not fit {num_layers} layers")
    sequence, finals = builder.move_axis(with_rank(x, 3), 0, int(batch_first)), []
    for layer in range(num_layers):
        outputs = []
        for run in range(layer * directions, (layer + 1) * directions):
            own = params[run * count : (run + 1) * count]
            cell, weights, bias = _cell(call.name, own[0], own[1], own[2:least_count], own[least_count:], len(hx))
            output, state = unroll(cell, sequence, weights, bias, [part[run] for part in initial], run % directions > 0)
            outputs.append(output)
            finals.append(state)
        sequence = builder.concat(outputs, -1)
    return [builder.move_axis(sequence, 0, int(batch_first)), *(stack(parts, 0) for parts in zip(*finals, strict=True))]


@aten(*(f"{kind}_cell" for kind in KINDS), note="constant weights")
def recurrent_cell(
    call: TorchCall, x: Node, hx: list[Node], w_ih: Node, w_hh: Node, b_ih: Node | None = None, b_hh: Node | None = None
) -> Sequence[Node]:
    biases = [bias or filled(w_ih.shape[:1], 0, w_ih.dtype) for bias in (b_ih, b_hh)]
    cell, weights, bias = _cell(call.name.removesuffix("_cell"), w_ih, w_hh, biases, [], len(hx))
    return cell(builder.dense(with_rank(x, 2), weights, bias), tuple(with_rank(state, 2) for state in hx))


def _cell(
    kind: str, weights: Node, recurrence: Node, biases: Sequence[Node], projection: Sequence[Node], states: int
) -> tuple[Cell, Node, Node]:
    """Returns the cell, and the weights and the bias of its input."""
    require(states == 1 + (kind == "lstm"), f"it cannot have {states} states")
    bias, recurrent_bias = biases or [filled(weights.shape[:1], 0, weights.dtype)] * 2
    if kind == "gru":
        weights, recurrence, bias, recurrent_bias = map(_update_gate_first, (weights, recurrence, bias, recurrent_bias))
        return GruCell(recurrence, recurrent_bias, reset_after=True), weights, bias
    cell: Cell = SimpleCell(recurrence, tanh if kind == "rnn_tanh" else activations.relu)
    if kind == "lstm":
        cell = LstmCell(recurrence, projection=partial(builder.dense, weights=projection[0]) if projection else None)
    return cell, weights, builder.add(bias, recurrent_bias)


def _update_gate_first(x: Node) -> Node:
    reset, update, candidate = split(x, 0, 3)
    return builder.concat([update, reset, candidate], 0)
