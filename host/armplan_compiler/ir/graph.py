"""The graph: immutable nodes, each making one tensor whose size has a static bound."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from armplan_runtime.meaning import Meaning

from .. import limits
from ..errors import LengthError, ModelError
from .preprocessing import Preprocessing
from .sizes import Length, as_size, capacities, capacity, length_of, lengths_in, varies

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
"""Any size may be a SymbolicSize."""

TensorType: TypeAlias = tuple[Shape, DType]

BOOL, INT8, UINT8, INT32, INT64, FLOAT16, FLOAT32 = (
    np.dtype(name) for name in ("bool", "int8", "uint8", "int32", "int64", "float16", "float32")
)

MOST_FOLDED_SIZES = 256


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


@dataclass(frozen=True)
class Quantization:
    """real value = scale * (stored value - zero_point)"""

    scale: float
    zero_point: int


@dataclass(frozen=True, eq=False)
class State:
    """A value that is read at the start of a run, and the value that the next run will read in its place."""

    value: Node
    """An Input. Each of its sizes is fixed, or is one Length, which the next value's size then sets."""

    next: Node
    initial: Array | None = None
    """None stands for zeros, at the least length of each bounded axis."""


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    quantization: Mapping[str, Quantization] = field(default_factory=dict)
    """What the integers of quantized inputs and outputs mean, by name."""

    preprocessing: Preprocessing | None = None
    """How a picture becomes its input, where the model records that."""

    state: Mapping[str, State] = field(default_factory=dict)
    """It is in neither `inputs` nor `outputs`."""

    measured: Mapping[Length, Node] = field(default_factory=dict)
    """The lengths that the data decides, each with the int32 scalar that gives it, in the order they were made."""

    axis_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """What the file calls each axis of its inputs and outputs, where it names any. Only reports read this."""

    labels: tuple[str, ...] = ()
    """Each class's name, which is empty if it has none."""

    meaning: Meaning | None = None

    @property
    def sources(self) -> dict[str, Node]:
        """All that a run reads: the inputs and the state."""
        return {**self.inputs, **{name: state.value for name, state in self.state.items()}}

    @property
    def results(self) -> list[Node]:
        """All that a run must compute. The measured lengths come first, so that each is known before it is used."""
        return [*self.measured.values(), *self.outputs.values(), *(state.next for state in self.state.values())]

    @cached_property
    def nodes(self) -> list[Node]:
        """The sources and all that the results need, producers first."""
        return topological_order([*self.sources.values(), *self.results])

    @property
    def next_lengths(self) -> dict[Length, int]:
        """For each length of the state, its value in the next run."""
        axes = (pair for state in self.state.values() for pair in zip(state.value.shape, state.next.shape, strict=True))
        return {length: after for before, after in axes if (length := length_of(before))}

    @property
    def input_lengths(self) -> dict[Length, tuple[str, int]]:
        """For each length that the caller sets, the first input and axis that has it."""
        places: dict[Length, tuple[str, int]] = {}
        for name, node in self.inputs.items():
            for axis, length in enumerate(map(length_of, node.shape)):
                if length and length not in self.next_lengths:
                    places.setdefault(length, (name, axis))
        return places

    @property
    def named_lengths(self) -> list[Length]:
        """Those that are known before a run starts."""
        return [*self.input_lengths, *self.next_lengths]

    @cached_property
    def counters(self) -> list[Length]:
        return [counter for node in self.nodes for counter in node.op.counters]

    @property
    def lengths(self) -> list[Length]:
        return [*self.named_lengths, *self.measured, *self.counters]

    @cached_property
    def consumers(self) -> dict[Node, list[Node]]:
        found: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in node.inputs:
                found[source].append(node)
        return found

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    def with_nodes(self, replacements: Mapping[Node, Node]) -> Graph:
        return replace(
            self,
            outputs={name: replacements[node] for name, node in self.outputs.items()},
            state={name: replace(state, next=replacements[state.next]) for name, state in self.state.items()},
            measured={length: replacements[node] for length, node in self.measured.items()},
        )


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
    op = Input(tuple(map(as_size, shape)), np.dtype(dtype))
    limits.require_tensor(capacities(op.shape), op.dtype.itemsize)
    return Node(op, (), op.shape, op.dtype, name)


def constant(value: ArrayLike, dtype: DTypeLike | None = None, step: ArrayLike | None = None) -> Node:
    if not isinstance(value, np.ndarray | np.generic | float) and varies(*(objects := np.array(value, object)).flat):
        return _holding_sizes(objects, np.dtype(dtype or INT64))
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


def _holding_sizes(values: Array, dtype: DType) -> Node:
    if not varies(*values.flat):
        return _holding(values.astype(dtype))
    if dtype not in (INT32, INT64):
        raise LengthError(f"it needs {values.tolist()} as a {dtype} constant, but that varies from run to run")
    op = Sizes(tuple(map(as_size, values.flat)), values.shape, dtype)
    return Node(op, (), op.shape, dtype, _layer_name.get())


def _folded_sizes(node: Node) -> Node | None:
    """Shape arithmetic stays symbolic for as long as the bounds decide it. After that it runs on the board."""
    operands = (node, *node.inputs)
    if any(x.dtype.kind not in "bi" or varies(*x.shape) or x.size > MOST_FOLDED_SIZES for x in operands):
        return None
    try:
        values = node.op.evaluate_sizes(*(x.sizes for x in node.inputs if x.sizes is not None))
        return None if values is None else _holding_sizes(np.asarray(values, object), node.dtype)
    except LengthError:
        return None


def apply(op: Op, *inputs: Node) -> Node:
    """A node for the operator, or its value where that is already known."""
    shape, dtype = op.infer(*inputs)
    node = Node(op, inputs, tuple(map(as_size, shape)), dtype, _layer_name.get())
    limits.require_tensor(capacities(node.shape), dtype.itemsize)
    if 0 in node.shape and not varies(*node.shape):
        limits.spend_on_folding(0, 0)
        return _holding(np.empty(node.shape, dtype))
    known = [source.op for source in inputs if isinstance(source.op, Constant)]
    if len(known) < len(inputs) or node.lengths:
        limits.spend(nodes=1)
        is_arithmetic_on_sizes = all(x.is_known for x in inputs) and not node.lengths
        return (_folded_sizes(node) if is_arithmetic_on_sizes else None) or node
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
