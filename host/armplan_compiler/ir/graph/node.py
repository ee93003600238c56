"""Immutable nodes, each making one tensor whose size has a static bound."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...errors import ModelError
from ..sizes import Length, capacity, lengths_in, varies

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
"""Any size may be a SymbolicSize."""

TensorType: TypeAlias = tuple[Shape, DType]

BOOL, INT8, UINT8, INT32, INT64, FLOAT16, FLOAT32 = (
    np.dtype(name) for name in ("bool", "int8", "uint8", "int32", "int64", "float16", "float32")
)


class Op(ABC):
    """An operator: its attributes (dataclass fields), its shape rule and its NumPy reference."""

    moves_data: ClassVar[bool] = False
    """Every output element is a copy of an element of the first input."""

    elementwise: ClassVar[bool] = False
    """Each output element depends only on the inputs' elements at the same, broadcast, position."""

    @abstractmethod
    def infer(self, *inputs: Node) -> TensorType:
        """The output's shape and dtype. Raises ModelError where the inputs do not fit."""

    @abstractmethod
    def evaluate(self, *arrays: Array) -> Array: ...

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        """As `evaluate`, for arrays of objects that may be symbolic sizes. None if the operator cannot do that."""
        return self.evaluate(*arrays) if self.moves_data and len(arrays) == 1 else None

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        """The operator with each attribute that may be a symbolic size passed through `change`."""
        return self

    @property
    def counters(self) -> tuple[Length, ...]:
        """The lengths that count the iterations of the loops inside it."""
        return ()

    def macs(self, node: Node) -> int:
        return 0

    def steps(self, node: Node) -> int:
        """Roughly what `evaluate` costs, where that is more than a pass over the output."""
        return self.macs(node)

    @property
    def kind(self) -> str:
        """What reports call this operator."""
        return type(self).__name__


@dataclass(frozen=True, eq=False)
class Input(Op):
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Node) -> TensorType:
        return self.shape, self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        raise AssertionError("an input's value comes from the caller")


@dataclass(frozen=True, eq=False)
class Constant(Op):
    data: Array
    step: Array | None = None
    """For dequantized constants, of data's shape: each element is a whole multiple of its step."""

    def infer(self, *inputs: Node) -> TensorType:
        return self.data.shape, self.data.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return self.data


@dataclass(frozen=True, eq=False)
class Sizes(Op):
    """A small integer tensor that depends only on lengths, such as the shape of a tensor with a bounded axis."""

    values: tuple[int, ...]
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Node) -> TensorType:
        fits = self.dtype in (INT32, INT64) and not varies(*self.shape) and math.prod(self.shape) == len(self.values)
        require(fits, f"{len(self.values)} sizes cannot make a tensor of {self.dtype}{list(self.shape)}")
        return self.shape, self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.array(self.values, self.dtype).reshape(self.shape)

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return replace(self, values=tuple(map(change, self.values)))


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    inputs: tuple[Node, ...]
    shape: Shape
    dtype: DType
    name: str
    """The model's own name for the layer that this node came from. Several nodes may share it."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def data(self) -> Array | None:
        """The value, where it is known when compiling."""
        return self.op.data if isinstance(self.op, Constant) else None

    @property
    def sizes(self) -> Array | None:
        """The value as an array of objects, where it is a constant or depends only on lengths."""
        if isinstance(self.op, Sizes):
            return np.array(self.op.values, object).reshape(self.shape)
        return None if self.data is None else self.data.astype(object)

    @property
    def is_known(self) -> bool:
        """Whether `sizes` has its value."""
        return isinstance(self.op, Constant | Sizes)

    @property
    def macs(self) -> int:
        """With bounded axes at their capacity."""
        return capacity(self.op.macs(self))

    @property
    def lengths(self) -> set[Length]:
        """The lengths that its shape or its operator's attributes depend on."""
        found = set(lengths_in(*self.shape))

        def collect(size: int) -> int:
            found.update(lengths_in(size))
            return size

        self.op.with_sizes(collect)
        return found

    @property
    def varies(self) -> bool:
        """Whether its work depends on a length."""
        return bool(self.lengths) or any(varies(*source.shape) for source in self.inputs)

    def __repr__(self) -> str:
        return f"<{self.op.kind} {self.name!r} {self.dtype}{list(self.shape)}>"


def topological_order(roots: Iterable[Node]) -> list[Node]:
    """Depth first, without recursion: models can be thousands of layers deep."""
    ordered: dict[Node, None] = {}
    for root in roots:
        stack = [(root, iter(root.inputs))]
        while stack:
            node, sources = stack[-1]
            source = next((source for source in sources if source not in ordered), None)
            if source is None:
                ordered[node] = None
                stack.pop()
            else:
                stack.append((source, iter(source.inputs)))
    return list(ordered)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)
