"""RecurrentNetwork, which runs a step net over time, and the units that step nets end in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ... import limits
from ...ir import builder
from ...ir.graph import INT32, Node, constant, require
from ...ir.sizes import capacity
from ..core.checks import item_at, look_up, require_intact, require_same_length, with_min_rank, with_rank
from ..core.operations import Body
from ..core.protobuf import Message
from ..core.source import ModelFile
from ..lowerings import indexing
from ..lowerings.movement import item_of, split, squeeze, unsqueeze
from ..lowerings.recurrent import State, scan_time, sigmoid, tanh
from .blobs import read_before_written, single_assignment
from .call import OPERATORS, Caffe2Call, stored_argument
from .schema import SCHEMA

FIRST_INTEGER_INPUTS = {"LSTMUnit": 3, "GRUUnit": 2, "ReversePackedSegs": 1}


def integer_inputs(operator: Message) -> Sequence[str]:
    """The blobs that it takes as sequence lengths or as the time step. A net does not say that they are int32."""
    return list(operator.input[FIRST_INTEGER_INPUTS.get(operator.type, len(operator.input)) :])


def step_net(operator: Message) -> Message:
    """Older files hold it as text."""
    stored = stored_argument(operator, "step_net")
    require_intact(isinstance(stored, bytes) or hasattr(stored, "op"), "its step net is missing")
    return SCHEMA.parse("NetDef", ModelFile(Path("step_net"), stored)) if isinstance(stored, bytes) else stored


def _columns(call: Caffe2Call, **kinds: type) -> list[tuple[Any, ...]]:
    """The rows of a table that is stored as one argument for each column."""
    columns = [call.argument(name, list[kind], []) for name, kind in kinds.items()]  # type: ignore[valid-type]
    require_same_length(" and ".join(kinds), *columns)
    return list(zip(*columns, strict=True))


@OPERATORS.add("RecurrentNetwork", note="links of one step")
def recurrent_network(call: Caffe2Call) -> list[Node | None]:
    """A link gives the step net one time step of an input or of a state's history, in which the next is written."""
    proto, sequence = call.detail.proto, with_min_rank(call.input(0), 2)
    blobs, (count, batch, *_) = dict(zip(proto.input, call.inputs, strict=True)), sequence.shape
    limits.require_iterations(capacity(count))
    require(sequence.size, "its sequence is empty")
    initial = {
        name: _first_state(item_at(call.inputs, index, "input"), batch)
        for name, index in _columns(call, recurrent_states=str, initial_recurrent_state_ids=int)
    }
    links = _columns(call, link_internal=str, link_external=str, link_offset=int)
    is_plain = all(offset in (0, outer in initial) for _, outer, offset in links)
    require(is_plain and set(call.argument("link_window", list[int], [])) <= {1}, "its links span several steps")
    reads = {inner: outer for inner, outer, offset in links if not offset}
    writes = {outer: inner for inner, outer, offset in links if offset}
    sequences = {outer: look_up(blobs, outer, "linked blob") for outer in reads.values() if outer not in initial}
    require(all(x.shape[:1] == (count,) for x in sequences.values()), "its sequences must be equally long")

    operators, clock = step_net(proto).op, call.argument("timestep", str, "timestep")
    given = dict.fromkeys([*blobs, *reads, clock])
    unknown = [name for name in read_before_written(operators) if name not in given]
    require(not unknown, f"its step net reads {', '.join(map(repr, unknown))}, which it is not given")
    net = single_assignment(operators, given)
    results = [net.latest.get(writes.get(name, ""), "") for name in initial]
    require(all(results), "its step net does not write each of its states")
    body = Body(net.operations, outputs=results)

    def advance(time: int, _: Node, previous: State) -> tuple[State, State]:
        now = {name: item_of(x, 0, time) for name, x in sequences.items()} | dict(zip(initial, previous, strict=True))
        arguments = blobs | {inner: unsqueeze(now[outer], [0]) for inner, outer in reads.items()}
        made = call.run(body, arguments | {clock: constant([time], INT32)})
        state = tuple(builder.reshape(new, old.shape) for new, old in zip(made, previous, strict=True))
        return state, state

    lasts, stacks = scan_time(advance, sequence, tuple(initial.values()))
    histories = dict(zip(initial, zip(initial.values(), stacks, lasts, strict=True), strict=True))
    aliases = {
        name: _history_from(offset, *look_up(histories, state, "state"))
        for state, name, offset in _columns(call, alias_src=str, alias_dst=str, alias_offset=int)
    }
    return [aliases.get(name) for name in proto.output]


def _first_state(x: Node, batch: int) -> Node:
    require(x.rank in (1, 2) or (x.rank == 3 and x.shape[0] == 1), f"it cannot start from a state of {list(x.shape)}")
    return builder.broadcast(squeeze(x, range(x.rank - 2)), (batch, x.shape[-1]))


def _history_from(offset: int, first: Node, steps: Node, last: Node) -> Node:
    """A state's history is its first value, and then its value after each step."""
    if offset in (1, -1):
        return steps if offset == 1 else unsqueeze(last, [0])
    return builder.narrow(builder.concat([unsqueeze(first, [0]), steps], 0), 0, offset, None)


def _while_running(call: Caffe2Call, new: Sequence[Node], old: Sequence[Node]) -> list[Node]:
    """Past its sequence's length a state stays as it is, or with `drop_states` becomes 0."""
    if not call.argument("sequence_lengths", bool, True):
        return list(new)
    lengths, time = (call.input(FIRST_INTEGER_INPUTS[call.kind] + index) for index in range(2))
    running = builder.binary("less", builder.reshape(time, ()), builder.reshape(lengths, (lengths.size, 1)))
    ended = [constant(0, x.dtype) for x in old] if call.argument("drop_states", bool) else old
    return [builder.where(running, *pair) for pair in zip(new, ended, strict=True)]


@OPERATORS.add("LSTMUnit")
def lstm_unit(call: Caffe2Call) -> list[Node]:
    hidden, cell = call.input(0), call.input(1)
    admit, forget, output, candidate = split(with_rank(call.input(2), 3), 2, 4)
    if bias := call.argument("forget_bias", float, 0):
        forget = builder.add(forget, bias)
    new_cell = builder.add(builder.mul(sigmoid(forget), cell), builder.mul(sigmoid(admit), tanh(candidate)))
    return _while_running(call, [builder.mul(sigmoid(output), tanh(new_cell)), new_cell], [hidden, cell])


@OPERATORS.add("GRUUnit")
def gru_unit(call: Caffe2Call) -> list[Node]:
    """The step net has already applied the first of the gates, which is the reset gate."""
    hidden, (_, update, gate) = call.input(0), split(with_rank(call.input(1), 3), 2, 3)
    candidate = tanh(gate)
    new_hidden = builder.add(candidate, builder.mul(sigmoid(update), builder.sub(hidden, candidate)))
    return _while_running(call, [new_hidden], [hidden])


@OPERATORS.add("ReversePackedSegs")
def reverse_packed_segments(call: Caffe2Call) -> Node:
    return indexing.reverse_sequence(call.input(0), call.input(1), time_axis=0, batch_axis=1)
