"""Sequences of tensors, which exporters write for Python lists. They exist only while importing."""

from collections.abc import Iterable

import numpy as np

from ...ir import builder
from ...ir.graph import INT64, Array, Node, Op, TensorType, constant, require
from ..core.checks import positive
from ..lowerings import movement
from .call import OPERATORS, OnnxCall, to_compute_type

NOTE = "within the model, at constant positions"


class _Sequence(Op):
    """Its node's inputs are the items."""

    def infer(self, *inputs: Node) -> TensorType:
        return (), np.dtype(object)

    def evaluate(self, *arrays: Array) -> Array:
        raise AssertionError("no sequence is left in an imported graph")


def _sequence(call: OnnxCall, items: Iterable[Node]) -> Node:
    return Node(_Sequence(), tuple(items), *_Sequence().infer(), call.operation.name)


def _items(call: OnnxCall) -> list[Node]:
    require(isinstance(call.raw_input(0).op, _Sequence), "its input is not a sequence")
    return list(call.raw_input(0).inputs)


def _position(call: OnnxCall, count: int) -> int:
    position = call.integer(1, "position") if call.has(1) else -1
    require(-count <= position < count, f"a sequence of {count} has no position {position}")
    return position


@OPERATORS.add("SequenceConstruct", "SequenceEmpty", note=NOTE)
def construct(call: OnnxCall) -> Node:
    return _sequence(call, map(call.raw_input, range(len(call.operation.inputs))))


@OPERATORS.add("SplitToSequence", note=NOTE)
def split_to_sequence(call: OnnxCall) -> Node:
    x, axis = call.input(0), call.attribute("axis")
    if not call.has(1) and not call.attribute("keepdims"):
        parts = movement.unstack(x, axis)
    elif call.has(1) and call.raw_input(1).rank:
        parts = movement.split(x, axis, call.integers(1, "sizes"))
    else:
        size = positive(call.integer(1, "size"), "size") if call.has(1) else 1
        parts = [builder.narrow(x, axis, start, start + size) for start in range(0, builder.size_of(x, axis), size)]
    return _sequence(call, (builder.cast(part, call.raw_input(0).dtype) for part in parts))


@OPERATORS.add("SequenceInsert", note=NOTE)
def insert(call: OnnxCall) -> Node:
    items = _items(call)
    items.insert(call.integer(2, "position") if call.has(2) else len(items), call.raw_input(1))
    return _sequence(call, items)


@OPERATORS.add("SequenceErase", note=NOTE)
def erase(call: OnnxCall) -> Node:
    items = _items(call)
    del items[_position(call, len(items))]
    return _sequence(call, items)


@OPERATORS.add("SequenceAt", note=NOTE)
def at(call: OnnxCall) -> Node:
    items = _items(call)
    return items[_position(call, len(items))]


@OPERATORS.add("SequenceLength", note=NOTE)
def length(call: OnnxCall) -> Node:
    return constant(len(_items(call)), INT64)


@OPERATORS.add("ConcatFromSequence", note=NOTE)
def concat_from_sequence(call: OnnxCall) -> Node:
    items, join = _items(call), movement.stack if call.attribute("new_axis") else builder.concat
    return builder.cast(join([to_compute_type(item) for item in items], call.attribute("axis")), items[0].dtype)
