"""The graph: immutable nodes of static shape, each making one tensor."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .. import limits
from ..errors import ModelError
from .preprocessing import Preprocessing

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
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

    def __repr__(self) -> str:
        return f"<{self.op.kind} {self.name!r} {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True)
class Quantization:
    """real value = scale * (stored value - zero_point)"""

    scale: float
    zero_point: int


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    quantization: Mapping[str, Quantization] = field(default_factory=dict)
    """What the integers of quantized inputs and outputs mean, by name."""

    preprocessing: Preprocessing | None = None
    """How a picture becomes its input, where the model records that."""

    @cached_property
    def nodes(self) -> list[Node]:
        """The inputs and all that the outputs need, producers first."""
        return in_order([*self.inputs.values(), *self.outputs.values()])

    @cached_property
    def consumers(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                found[source].append(node)
        return found

    @property
    def macs(self) -> int:
        return sum(node.op.macs(node) for node in self.nodes)

    def with_nodes(self, replacements: Mapping[Node, Node]) -> Graph:
        return replace(self, outputs={name: replacements[node] for name, node in self.outputs.items()})


def in_order(roots: Iterable[Node]) -> list[Node]:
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


_layer_name: ContextVar[str] = ContextVar("layer_name", default="")


@contextmanager
def named(name: str) -> Iterator[None]:
    """Nodes made inside the block take this name."""
    token = _layer_name.set(name)
    try:
        yield
    finally:
        _layer_name.reset(token)


def placeholder(name: str, shape: Iterable[int], dtype: DTypeLike = FLOAT32) -> Node:
    op = Input(tuple(map(int, shape)), np.dtype(dtype))
    limits.require_tensor(op.shape, op.dtype.itemsize)
    return Node(op, (), op.shape, op.dtype, name)


def constant(value: ArrayLike, dtype: DTypeLike | None = None, step: ArrayLike | None = None) -> Node:
    if isinstance(value, float) and dtype is not None and np.dtype(dtype).kind in "iu":
        require(math.isfinite(value), f"{value} does not fit in {np.dtype(dtype)}")
    try:
        data = np.asarray(value, dtype)
    except OverflowError:
        raise ModelError(f"{value!s:.80} does not fit in {np.dtype(dtype)}") from None
    limits.require_tensor(data.shape, data.itemsize)
    limits.spend(constant_bytes=data.nbytes)
    return _holding(data, step)


def _holding(data: Array, step: ArrayLike | None = None) -> Node:
    steps = None if step is None else np.broadcast_to(np.asarray(step, FLOAT32), data.shape)
    return Node(Constant(data, steps), (), data.shape, data.dtype, _layer_name.get())


def apply(op: Op, *inputs: Node) -> Node:
    """A node for the operator, or its value where that is already known."""
    shape, dtype = op.infer(*inputs)
    node = Node(op, inputs, tuple(map(int, shape)), dtype, _layer_name.get())
    limits.require_tensor(node.shape, dtype.itemsize)
    if 0 in node.shape:
        limits.spend_on_folding(0, 0)
        return _holding(np.empty(node.shape, dtype))
    known = [source.op for source in inputs if isinstance(source.op, Constant)]
    if len(known) < len(inputs):
        limits.spend(nodes=1)
        return node
    first, *others = known
    is_view = op.moves_data and not others and node.size <= first.data.size
    limits.spend_on_folding(0 if is_view else node.nbytes, op.steps(node))
    arrays = [other.data for other in others]
    step = op.evaluate(first.step, *arrays) if op.moves_data and first.step is not None else None
    with np.errstate(all="ignore"):
        return _holding(np.asarray(op.evaluate(first.data, *arrays), dtype), step)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ModelError(problem)
