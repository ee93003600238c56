"""Operators that move elements without changing them, in any dtype."""

import math
from dataclasses import dataclass

import numpy as np

from ..graph import Array, Node, Op, Shape, TensorType, require


@dataclass(frozen=True)
class Reshape(Op):
    shape: Shape
    moves_data = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        fits = math.prod(self.shape) == x.size and min(self.shape, default=0) >= 0
        require(fits, f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        return self.shape, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0].reshape(self.shape)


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
    ranges: tuple[range, ...]
    """The indices kept along each axis."""

    moves_data = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        inside = len(self.ranges) == x.rank and all(
            not kept or (0 <= kept[0] < size and 0 <= kept[-1] < size)
            for kept, size in zip(self.ranges, x.shape, strict=True)
        )
        require(inside, f"the slice reaches outside {list(x.shape)}")
        return tuple(map(len, self.ranges)), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0][tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in self.ranges)]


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


@dataclass(frozen=True)
class Gather(Op):
    """Picks along one axis by int32 or int64 indices. Negative ones count from the end; the rest are clamped."""

    axis: int
    moves_data = True

    def infer(self, *inputs: Node) -> TensorType:
        x, indices = inputs
        require(indices.dtype.name in ("int32", "int64"), f"indices must be int32 or int64, not {indices.dtype}")
        require(x.shape[self.axis] or not indices.size, "cannot gather from an empty axis")
        return x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :], x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        x, indices = arrays
        return np.asarray(x.take(np.where(indices < 0, indices + x.shape[self.axis], indices), self.axis, mode="clip"))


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


@dataclass(frozen=True)
class Pad(Op):
    pads: tuple[tuple[int, int], ...]
    """Elements before and after, for each axis."""

    value: float = 0

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        fits = len(self.pads) == x.rank and all(min(pair) >= 0 for pair in self.pads)
        require(fits, f"cannot pad {list(x.shape)} by {list(self.pads)}")
        return tuple(size + sum(pair) for size, pair in zip(x.shape, self.pads, strict=True)), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.pad(arrays[0], self.pads, constant_values=self.value)
