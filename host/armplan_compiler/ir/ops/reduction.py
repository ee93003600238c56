"""Operators that combine elements along axes. Reduced axes stay, with size 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..graph import INT32, Array, DType, Node, Op, Shape, TensorType, require
from ..sizes import always_at_most, least

REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": np.sum, "mean": np.mean, "prod": np.prod, "max": np.max, "min": np.min,
}  # fmt: skip


def _resized(shape: Shape, axes: tuple[int, ...], size: int) -> Shape:
    require(all(0 <= axis < len(shape) for axis in axes), f"{list(shape)} has no axes {list(axes)}")
    return tuple(size if axis in axes else old for axis, old in enumerate(shape))


def _float_type(x: Node, what: str) -> TensorType:
    require(x.dtype.kind == "f" and x.rank, f"{what} does not take {x.dtype}{list(x.shape)}")
    return x.shape, x.dtype


@dataclass(frozen=True)
class Reduce(Op):
    function: str
    axes: tuple[int, ...]

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        require(x.dtype.kind == "f" or self.function != "mean", f"mean does not take {x.dtype}")
        require(x.size or self.function in ("sum", "prod"), f"an empty tensor has no {self.function}")
        return _resized(x.shape, self.axes, 1), x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        if not x.size and self.function not in ("sum", "prod"):
            return np.full(_resized(x.shape, self.axes, 1), self._of_nothing(x.dtype))
        return REDUCTIONS[self.function](x.astype(np.float64) if x.dtype.kind == "f" else x, self.axes, keepdims=True)

    def _of_nothing(self, dtype: DType) -> float:
        """The result in a run where a reduced axis has the length 0."""
        low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return {"max": low, "min": high, "mean": math.nan}[self.function]

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        return self.evaluate(*arrays)

    @property
    def kind(self) -> str:
        return f"reduce_{self.function}"


@dataclass(frozen=True)
class ArgMax(Op):
    """The first index of the largest, or smallest, element. In a run where the axis is empty, 0."""

    axis: int
    smallest: bool = False

    def infer(self, *inputs: Node) -> TensorType:
        return _resized(inputs[0].shape, (self.axis,), 1), INT32

    def evaluate(self, *arrays: Array) -> Array:
        if not arrays[0].size:
            return np.zeros(_resized(arrays[0].shape, (self.axis,), 1), INT32)
        return np.asarray((np.argmin if self.smallest else np.argmax)(arrays[0], self.axis, keepdims=True))


@dataclass(frozen=True)
class TopK(Op):
    """Indices of the largest, or smallest, elements of the last axis: best first, ties by index, NaN last."""

    count: int
    smallest: bool = False

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        require(
            x.rank and least(self.count) >= 0 and always_at_most(self.count, x.shape[-1]),
            f"cannot take the top {self.count} of {list(x.shape)}",
        )
        return (*x.shape[:-1], self.count), INT32

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        keys = x if self.smallest else -x if x.dtype.kind == "f" else ~x
        return np.argsort(keys, kind="stable")[..., : self.count]

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return replace(self, count=change(self.count))


@dataclass(frozen=True)
class CumSum(Op):
    axis: int

    def infer(self, *inputs: Node) -> TensorType:
        return inputs[0].shape, inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.cumsum(arrays[0], self.axis)


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    def infer(self, *inputs: Node) -> TensorType:
        return _float_type(inputs[0], "softmax")

    def evaluate(self, *arrays: Array) -> Array:
        powers = np.exp(arrays[0] - arrays[0].max(self.axis, keepdims=True))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True))


@dataclass(frozen=True)
class Normalize(Op):
    """Zero mean and unit variance along the last axis: layer norm without its scale and shift.

    If it is not `centred`, the mean stays and the mean square becomes 1: RMS normalization.
    """

    epsilon: float
    centred: bool = True

    def infer(self, *inputs: Node) -> TensorType:
        return _float_type(inputs[0], "normalization")

    def evaluate(self, *arrays: Array) -> Array:
        x = arrays[0].astype(np.float64)
        x = x - x.mean(-1, keepdims=True) if self.centred else x
        return np.asarray(x / np.sqrt(np.square(x).mean(-1, keepdims=True) + self.epsilon))


@dataclass(frozen=True)
class MatMul(Op):
    """[..., M, K] by [..., K, N] with equal leading axes. A product with one constant matrix is a Conv instead."""

    def infer(self, *inputs: Node) -> TensorType:
        a, b = inputs
        fits = a.rank == b.rank >= 2 and a.shape[:-2] == b.shape[:-2] and a.shape[-1] == b.shape[-2]
        require(fits and a.dtype == b.dtype, f"cannot multiply {a.dtype}{list(a.shape)} by {b.dtype}{list(b.shape)}")
        return (*a.shape[:-1], b.shape[-1]), a.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] @ arrays[1])

    def macs(self, node: Node) -> int:
        return math.prod(node.shape) * node.inputs[0].shape[-1]
