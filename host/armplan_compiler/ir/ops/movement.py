"""Operators that move elements without changing them, in any dtype."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn, TypeAlias

import numpy as np

from ...errors import LengthError
from ..graph import INT32, Array, Node, Op, Shape, TensorType, require
from ..sizes import always_at_most, least, varies


@dataclass(frozen=True)
class SymbolicRange:
    """Like `range`, where the start or the count depends on a length."""

    start: int
    count: int
    step: int

    def _refuse(self, *others: object) -> NoReturn:
        raise LengthError(f"it needs a fixed range where this model has {self.count} indices from {self.start}")

    __len__ = __getitem__ = _refuse

    @property
    def stop(self) -> int:
        return self.start + self.count * self.step


Indices: TypeAlias = range | SymbolicRange


def indices_from(start: int, count: int, step: int = 1) -> Indices:
    return SymbolicRange(start, count, step) if varies(start, count) else range(start, start + count * step, step)


def count_of(indices: Indices) -> int:
    return len(indices) if isinstance(indices, range) else indices.count


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape
    moves_data = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        fits = math.prod(self.shape) == x.size and min(map(least, self.shape), default=0) >= 0
        require(fits, f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        return self.shape, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.shape)

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return Reshape(tuple(map(change, self.shape)))


@dataclass(frozen=True)
class Transpose(Op):
    order: tuple[int, ...]
    moves_data = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is no order of {x.rank} axes")
        return tuple(x.shape[axis] for axis in self.order), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].transpose(self.order)


@dataclass(frozen=True)
class Slice(Op):
    ranges: tuple[Indices, ...]
    """The indices kept along each axis."""

    moves_data = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        inside = len(self.ranges) == x.rank and all(map(_lies_within, self.ranges, x.shape))
        require(inside, f"the slice reaches outside {list(x.shape)}")
        return tuple(map(count_of, self.ranges)), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0][tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in self.ranges)]

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return Slice(tuple(indices_from(change(r.start), change(count_of(r)), r.step) for r in self.ranges))


def _lies_within(kept: Indices, size: int) -> bool:
    if isinstance(kept, range):
        return not kept or all(0 <= index < least(size) for index in (kept[0], kept[-1]))
    # The builder clamps symbolic slices, but bounds cannot always prove it, so this checks only the reverse case.
    return kept.step != 0 and least(kept.count) >= 0 and not always_at_most(size + 1, kept.start)


@dataclass(frozen=True)
class Broadcast(Op):
    """Repeats axes of size 1. The rank stays."""

    shape: Shape
    moves_data = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        fits = x.rank == len(self.shape) and all(old in (1, new) for old, new in zip(x.shape, self.shape, strict=True))
        require(fits, f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return self.shape, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.broadcast_to(arrays[0], self.shape)

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return Broadcast(tuple(map(change, self.shape)))


@dataclass(frozen=True)
class Gather(Op):
    """Picks along one axis by int32 or int64 indices. Negative ones count from the end; the rest are clamped.

    In a run where the axis is empty, the result is zeros.
    """

    axis: int
    moves_data = True

    def infer(self, *inputs: Node) -> TensorType:
        x, indices = inputs
        require(indices.dtype.name in ("int32", "int64"), f"indices must be int32 or int64, not {indices.dtype}")
        require(x.shape[self.axis] or not indices.size, "cannot gather from an empty axis")
        return x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :], x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        x, indices = arrays
        if not x.shape[self.axis]:
            return np.zeros(x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :], x.dtype)
        return np.asarray(x.take(np.where(indices < 0, indices + x.shape[self.axis], indices), self.axis, mode="clip"))

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        return self.evaluate(arrays[0], arrays[1].astype(np.int64))


@dataclass(frozen=True)
class Scatter(Op):
    """From x, int32 indices [N] and N updates: x, with each update in place of the row that its index names.

    The last update of a row wins, and one whose index is negative or too large is dropped.
    """

    accumulate: bool = False
    """Each update is added to its row instead, in order."""

    def infer(self, *inputs: Node) -> TensorType:
        x, indices, updates = inputs
        fits = x.rank and indices.rank == 1 and updates.shape == indices.shape + x.shape[1:]
        require(fits and (indices.dtype, updates.dtype) == (INT32, x.dtype), f"cannot scatter {updates} into {x}")
        require(not self.accumulate or x.dtype.name in ("float32", "int32"), f"cannot add updates of {x.dtype}")
        return x.shape, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        x, indices, updates = arrays
        inside, result = (indices >= 0) & (indices < len(x)), x.copy()
        if self.accumulate:
            np.add.at(result, indices[inside], updates[inside])
        else:
            result[indices[inside]] = updates[inside]
        return result


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def infer(self, *inputs: Node) -> TensorType:
        kinds = {(x.dtype, x.rank, x.shape[: self.axis], x.shape[self.axis + 1 :]) for x in inputs}
        described = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs)
        require(len(kinds) == 1, f"cannot join {described} along axis {self.axis}")
        dtype, _, before, after = kinds.pop()
        return (*before, sum(x.shape[self.axis] for x in inputs), *after), dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.concatenate(arrays, self.axis)

    evaluate_sizes = evaluate


@dataclass(frozen=True)
class Pad(Op):
    pads: tuple[tuple[int, int], ...]
    """Elements before and after, for each axis."""

    value: float = 0

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        fits = len(self.pads) == x.rank and all(least(pad) >= 0 for pair in self.pads for pad in pair)
        require(fits, f"cannot pad {list(x.shape)} by {list(self.pads)}")
        return tuple(size + sum(pair) for size, pair in zip(x.shape, self.pads, strict=True)), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.pad(arrays[0], self.pads, constant_values=self.value)

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return replace(self, pads=tuple((change(before), change(after)) for before, after in self.pads))
