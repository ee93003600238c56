"""Describes a tensor that only rearranges another by where its elements lie in that one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ..errors import LengthError
from ..ir import ops
from ..ir.graph import Array, Op, Shape
from ..ir.ops.movement import count_of
from .strides import Axis, axes_of, dense_strides, merged

Loops: TypeAlias = tuple[Axis, ...]
"""Nested loops, the outermost first, each with one stride in elements. An axis of size 1 has none."""


@dataclass(frozen=True)
class View:
    axes: tuple[Loops, ...]
    """An axis has several loops where a reshape joined axes that do not continue each other."""

    start: int = 0

    @staticmethod
    def dense(shape: Shape) -> View:
        return View(tuple(tuple(merged([axis])) for axis in axes_of(shape, dense_strides(shape, 1))))

    @property
    def shape(self) -> Shape:
        return tuple(math.prod(loop.size for loop in loops) for loops in self.axes)

    @property
    def is_matrix_stack(self) -> bool:
        """Whether each of the last two axes has one stride."""
        return all(len(loops) <= 1 for loops in self.axes[-2:])

    @property
    def loops(self) -> list[Axis]:
        """The fewest that visit its elements in order."""
        return merged(loop for loops in self.axes for loop in loops)

    @property
    def batch(self) -> list[Axis]:
        return merged(loop for loops in self.axes[:-2] for loop in loops)

    def stride(self, axis: int) -> int:
        return self.axes[axis][-1].strides[0] if self.axes[axis] else 1

    def has_contiguous(self, axis: int) -> bool:
        return self.stride(axis) == 1

    def after(self, movements: Iterable[Op]) -> View | None:
        """None where strides cannot express the result."""
        view = self
        for op in movements:
            if (moved := view._moved(op)) is None:
                return None
            view = moved
        return view

    def with_sizes(self, change: Callable[[int], int]) -> View:
        axes = (tuple(Axis(change(loop.size), (change(loop.strides[0]),)) for loop in loops) for loops in self.axes)
        return View(tuple(axes), change(self.start))

    def of(self, array: Array) -> Array:
        offsets = np.array(self.start)
        for loop in (loop for loops in self.axes for loop in loops):
            offsets = np.add.outer(offsets, np.arange(loop.size) * loop.strides[0])
        return np.asarray(array.reshape(-1)[offsets].reshape(self.shape))

    def _moved(self, op: Op) -> View | None:
        match op:
            case ops.Transpose(order):
                return View(tuple(self.axes[axis] for axis in order), self.start)
            case ops.Broadcast(shape):
                axes = (old or tuple(merged([Axis(size, (0,))])) for old, size in zip(self.axes, shape, strict=True))
                return View(tuple(axes), self.start)
            case ops.Slice(ranges) if all(len(loops) <= 1 for loops in self.axes):
                kept = [(indices, self.stride(axis)) for axis, indices in enumerate(ranges)]
                cut = (tuple(merged([Axis(count_of(indices), (indices.step * stride,))])) for indices, stride in kept)
                return View(tuple(cut), self.start + sum(indices.start * stride for indices, stride in kept))
            case ops.Reshape(shape):
                return self._reshaped(shape)
        return None

    def _reshaped(self, shape: Shape) -> View | None:
        pending, axes = self.loops, []
        for size in shape:
            loops = []
            while size != 1:
                loop = pending.pop(0)
                if _divides(loop.size, size):
                    loops.append(loop)
                    size //= loop.size
                elif _divides(size, loop.size):
                    rest = loop.size // size
                    loops.append(Axis(size, (loop.strides[0] * rest,)))
                    pending.insert(0, Axis(rest, loop.strides))
                    size = 1
                else:
                    return None
            axes.append(tuple(loops))
        return View(tuple(axes), self.start)


def _divides(divisor: int, size: int) -> bool:
    try:
        return divisor != 0 and size % divisor == 0
    except LengthError:
        return False
