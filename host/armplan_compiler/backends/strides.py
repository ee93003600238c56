"""Strided axes, and how they coalesce into fewer loops."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..ir.graph import Shape


@dataclass(frozen=True)
class Axis:
    size: int
    strides: tuple[int, ...]
    """The strides in bytes, first the output's and then each input's."""

    def continues(self, inner: "Axis") -> bool:
        return self.strides == tuple(stride * inner.size for stride in inner.strides)


def merged(axes: Iterable[Axis]) -> list[Axis]:
    """Coalesces axes into the fewest that visit the same addresses in the same order."""
    result: list[Axis] = []
    for axis in axes:
        if axis.size != 1:
            outer = result.pop().size if result and result[-1].continues(axis) else 1
            result.append(Axis(outer * axis.size, axis.strides))
    return result


def axes_of(shape: Shape, *strides: Sequence[int]) -> list[Axis]:
    return [Axis(size, tuple(steps)) for size, *steps in zip(shape, *strides, strict=True)]


def dense_strides(shape: Shape, itemsize: int, rank: int = 0) -> list[int]:
    """Axes of size 1, and those missing from `rank`, have stride 0: they broadcast."""
    strides = [math.prod(shape[axis + 1 :]) * itemsize * (size != 1) for axis, size in enumerate(shape)]
    return [0] * (rank - len(shape)) + strides
