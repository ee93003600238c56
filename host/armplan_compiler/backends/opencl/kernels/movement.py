"""Elementwise operators and data movement: the kernels that read one position for each output element."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ....ir import ops
from ....ir.graph import Op, Shape
from ....schedule.copy import Copy
from ..expressions import has_expression
from ..launch import Launch
from ..operands import Operand, View, coordinate
from ..source import Source
from ..values import stored_type, vector, vector_type
from .row import Row, Rows, launch_each

MAX_CONCAT_INPUTS = 32
"""The most inputs of one concatenation. Each takes two of a kernel's arguments."""


@dataclass(frozen=True)
class Piece:
    """An input that is copied whole to the position `corner` of the output."""

    operand: Operand
    corner: Sequence[int]

    def view(self, shape: Shape) -> View:
        strides = [*self.operand.strides[:-1], 1]
        return View(self.operand, shape, strides, -_dot(self.corner, strides))

    def condition(self, shape: Shape) -> str:
        bounds = [
            f"(uint)({coordinate(shape, axis)} - {start}) < {size}"
            for axis, (start, size) in enumerate(zip(self.corner, self.operand.shape, strict=True))
            if size < shape[axis]
        ]
        return " && ".join(bounds) or "true"

    def splits_vectors(self, channels: int) -> bool:
        return any(edge % 4 and edge < channels for edge in (self.corner[-1], self.corner[-1] + self.operand.shape[-1]))


def _launch_move(source: Source, value: str, contiguous: bool = True) -> Launch:
    source.define(CONTIGUOUS=contiguous)
    signature = f"{vector_type(source.inputs[0].dtype)} fetch(const operands *at, int pixel, int channel, int count)"
    source.function(signature, [f"return {value}"])
    return launch_each(source, "move")


def _launch_view(source: Source, strides: Sequence[int], start: int = 0) -> Launch:
    view = View(source.inputs[0], source.output.shape, strides or [0], start)
    return _launch_move(source, view.load(), view.gives_vectors)


def _launch_pieces(source: Source, pieces: Sequence[Piece], elsewhere: float) -> Launch:
    shape = source.output.shape
    choices = [f"{piece.condition(shape)} ? {piece.view(shape).load()}" for piece in pieces]
    value = "\n         : ".join([*choices, vector(elsewhere, source.head.dtype)])
    return _launch_move(source, value, not any(piece.splits_vectors(shape[-1]) for piece in pieces))


def _elementwise(op: Op, source: Source) -> Launch:
    source.flatten()
    return _launch_move(source, source.read(source.head.inputs[0], source.inputs[0]))


def _transpose(op: ops.Transpose, source: Source) -> Launch:
    return _launch_view(source, [source.inputs[0].strides[axis] for axis in op.order])


def _slice(op: ops.Slice, source: Source) -> Launch:
    strides = source.inputs[0].strides[: len(op.ranges)]
    steps = [kept.step * stride * (len(kept) > 1) for kept, stride in zip(op.ranges, strides, strict=True)]
    return _launch_view(source, steps, _dot((kept.start for kept in op.ranges), strides))


def _pad(op: ops.Pad, source: Source) -> Launch:
    return _launch_pieces(source, [Piece(source.inputs[0], [before for before, _ in op.pads] or [0])], op.value)


def _concat(op: ops.Concat, source: Source) -> Launch:
    starts = accumulate((part.shape[op.axis] for part in source.inputs), initial=0)
    corners = ([start * (axis == op.axis) for axis in range(source.head.rank)] for start in starts)
    return _launch_pieces(source, list(map(Piece, source.inputs, corners)), 0)


def _gather(op: ops.Gather, source: Source) -> Launch:
    data, indices = source.inputs[:2]
    shape, index_rank = source.output.shape, source.head.inputs[1].rank
    before, after = data.strides[: op.axis], data.strides[op.axis + 1 :]
    places = View(indices, shape, [0] * len(before) + indices.strides[:index_rank] + [0] * len(after) or [0])
    picked = View(data, shape, before + [0] * index_rank + after or [0])
    kind, last = stored_type(indices.dtype), data.shape[op.axis] - 1
    statements = [
        f"{kind} index = *({places.address()})",
        f"return clamp(index < 0 ? index + {last + 1} : index, ({kind})0, ({kind}){last})",
    ]
    source.function("int index_of(const operands *at, int pixel, int channel)", statements)
    value = picked.load(f"index_of(at, pixel, channel) * {data.strides[op.axis]}")
    return _launch_move(source, value, picked.gives_vectors and not places.strides[-1])


def _dot(indices: Iterable[int], strides: Iterable[int]) -> int:
    return sum(index * stride for index, stride in zip(indices, strides, strict=True))


ROWS: Rows = [
    Row("copy", Copy, _elementwise),
    Row("broadcast", ops.Broadcast, _elementwise),
    Row("transpose", ops.Transpose, _transpose),
    Row("slice", ops.Slice, _slice),
    Row("pad", ops.Pad, _pad),
    Row("concat", ops.Concat, _concat, lambda op, node: len(node.inputs) <= MAX_CONCAT_INPUTS),
    Row("gather", ops.Gather, _gather),
    Row("elementwise", Op, _elementwise, lambda op, node: has_expression(node)),
]
