"""A kernel's tensors, and the C that finds their elements from an output's `pixel` and `channel`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ...ir.graph import DType, Shape
from ..strides import axes_of, dense_strides, merged
from .values import number, stored_type, vector_type


@dataclass(frozen=True)
class Operand:
    name: str
    shape: Shape
    """It has at least one axis. The last axis is the channels."""

    dtype: DType
    pixel_stride: int
    """Like all strides here, it counts elements."""

    @property
    def strides(self) -> list[int]:
        """An axis of size 1 has stride 0, so that it broadcasts."""
        return [*dense_strides(self.shape[:-1], self.pixel_stride), int(self.shape[-1] > 1)]

    @property
    def is_dense(self) -> bool:
        return self.pixel_stride == self.shape[-1] or math.prod(self.shape[:-1]) == 1

    def broadcast_to(self, shape: Shape) -> View:
        return View(self, shape, [0] * (len(shape) - len(self.shape)) + self.strides)


@dataclass(frozen=True)
class View:
    """An operand as seen with the output's shape: broadcast, sliced or transposed."""

    operand: Operand
    shape: Shape
    strides: Sequence[int]
    start: int = 0

    @property
    def gives_vectors(self) -> bool:
        return self.strides[-1] in (0, 1) or self.shape[-1] == 1

    def address(self, *more: str) -> str:
        axes = merged(axes_of(self.shape[:-1], self.strides[:-1]))
        pixels = (*(axis.size for axis in axes), 1)
        terms = [(coordinate(pixels, index), axis.strides[0]) for index, axis in enumerate(axes)]
        terms.append((coordinate(self.shape, len(self.shape) - 1), self.strides[-1] * (self.shape[-1] > 1)))
        products = [term if stride == 1 else f"{term} * {number(stride)}" for term, stride in terms if stride]
        offset = " + ".join([*products, *more, *([number(self.start)] if self.start else [])])
        return f"at->{self.operand.name}" + (f" + ({offset})" if offset else "")

    def load(self, *more: str) -> str:
        """The C expression that loads `count` channels. `more` are further terms of the offset."""
        dtype = self.operand.dtype
        if self.strides[-1]:
            return f"load_{stored_type(dtype)}({self.address(*more)}, count)"
        return f"({vector_type(dtype)})(load_{stored_type(dtype)}({self.address(*more)}, 1).x)"


def coordinate(shape: Shape, axis: int) -> str:
    if axis == len(shape) - 1:
        return "channel"
    inner = math.prod(shape[axis + 1 : -1])
    quotient = f"pixel / {inner}" if inner > 1 else "pixel"
    return f"{quotient} % {shape[axis]}" if math.prod(shape[:axis]) > 1 else quotient
