"""Finds the true elements of a mask. Their number is counted first, since it is the length of what follows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..graph import BOOL, INT32, Array, Node, Op, TensorType, require
from ..sizes import least


@dataclass(frozen=True)
class CountNonZero(Op):
    def infer(self, *inputs: Node) -> TensorType:
        (mask,) = inputs
        require(mask.dtype == BOOL, f"a mask must be bool, not {mask.dtype}")
        return (), INT32

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(np.count_nonzero(arrays[0]))


@dataclass(frozen=True)
class NonZero(Op):
    """The row-major positions of the first `count` true elements. If there are fewer, zeros follow."""

    count: int

    def infer(self, *inputs: Node) -> TensorType:
        (mask,) = inputs
        require(mask.dtype == BOOL and least(self.count) >= 0, f"cannot find {self.count} true elements in {mask}")
        return (self.count,), INT32

    def evaluate(self, *arrays: Array) -> Array:
        found = np.flatnonzero(arrays[0])[: self.count]
        return np.pad(found, (0, self.count - len(found)))

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return NonZero(change(self.count))
