"""Calls an ATen operator's lowering with the node's arguments.

    @aten("leaky_relu")
    def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node: ...

The parameters have the names and defaults of the operator's schema, with `x` for `self` or `input`. The annotations say
how each argument is converted and checked: a number becomes a Node where one is wanted, and the reverse. A parameter
named `call` gets the TorchCall. An argument that has no parameter is refused, so none is ignored by accident.

Every float is computed as float32. Results are cast to the types that the file records for them, which settles
PyTorch's type promotion.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

from ...errors import ModelError
from ...ir import builder
from ...ir.graph import BOOL, FLOAT32, INT64, DType, Node, constant, require
from ...ir.sizes import SymbolicSize, varies
from ..core.checks import DamagedError
from ..core.operations import Body
from ..core.registry import Call, OperatorRegistry
from ..core.values import Results
from .schema import Reference, TensorType

Function = TypeVar("Function", bound=Callable[..., Results])

COMPLEX = " (complex)"
"""Ends the kind of an operation with a complex argument or result."""

_NO_BEARING = """
    allow_tf32 assume_unique benchmark copy cudnn_enable cudnn_enabled deterministic device generator half_to_float
    implicit layout memory_format momentum non_blocking pin_memory scale_grad_by_freq sparse sparse_grad
"""
IGNORED = {*_NO_BEARING.split(), "dtype", "out_dtype", "output_dtype", "out_int32"}
"""Arguments that do not change an inference's values, or whose effect the result's recorded type shows."""


@dataclass(frozen=True)
class Record:
    arguments: Mapping[Any, Any]
    """By name or by position: literals, References, Subgraphs and lists of these."""

    types: Sequence[TensorType | None]
    """Of the results."""


@dataclass(frozen=True)
class Subgraph:
    body: Body
    parameters: Sequence[str]


def compute_type(dtype: DType) -> DType:
    require(dtype.kind != "O", "it has a tensor that is sparse, or of a type that is not supported")
    return FLOAT32 if dtype.kind in "fc" else dtype


def number_node(value: float) -> Node:
    return constant(value, FLOAT32 if isinstance(value, float) else BOOL if isinstance(value, bool) else INT64)


class TorchCall(Call[Record]):
    @property
    def name(self) -> str:
        """The operator, without its namespace."""
        return self.kind.partition(".")[2]

    @property
    def result_type(self) -> TensorType:
        if not (found := next(iter(self.detail.types), None)):
            raise DamagedError("the type of its result is missing")
        return found

    @property
    def source_type(self) -> TensorType:
        """What the file records of the first argument."""
        source = next(iter(self.detail.arguments.values()), None)
        if not isinstance(source, Reference) or not source.type:
            raise DamagedError("the type of its input is missing")
        return source.type

    @property
    def dtype(self) -> DType:
        return compute_type(self.result_type.dtype)

    def promoted(self, x: Node) -> Node:
        return builder.cast(x, self.dtype)

    def needs(self, index: int) -> bool:
        """Whether the program uses this result."""
        return any(self.operation.outputs[index : index + 1])

    def run_subgraph(self, subgraph: Subgraph, operands: Sequence[Node]) -> list[Node]:
        require(len(operands) == len(subgraph.parameters), "its operands do not fit its subgraph")
        return self.run(subgraph.body, dict(zip(subgraph.parameters, operands, strict=True)))

    def bind(self, parameters: Mapping[str, inspect.Parameter]) -> dict[str, Any]:
        names, bound = [name for name in parameters if name != "call"], {}
        for key, value in self.detail.arguments.items():
            name = names[key] if key in range(len(names)) else "x" if key in ("self", "input") else key
            if name in names:
                bound[name] = self._converted(value, parameters[name].annotation, key)
            else:
                require(name in IGNORED or value is None, f"its argument {key!r} is not supported")
        for name in names:
            has_default = parameters[name].default is not inspect.Parameter.empty
            require(name in bound or has_default, f"it is not supported without the argument {name!r}")
        return bound | {"call": self} if "call" in parameters else bound

    def lower(self, function: Callable[[Any], Results]) -> Results:
        results = function(self)
        pairs = zip([results] if isinstance(results, Node) else results, self.detail.types, strict=False)
        return [_as_recorded(x, recorded) if isinstance(x, Node) and recorded else x for x, recorded in pairs]

    def _converted(self, value: Any, annotation: Any, name: str) -> Any:
        choices = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
        if list[Node] in choices and isinstance(value, Reference):
            value = [value]
        if isinstance(value, Reference):
            node = self._scope.nodes([value.name])[0]
            if Node in choices and not (int in choices and node.is_known and node.size == 1):
                return builder.cast(node, compute_type(node.dtype))
            require(node.size == 1, f"its {name} must be one number, not a tensor of shape {list(node.shape)}")
            (value,) = builder.known_sizes(node, name)
        is_number = isinstance(value, int | float | SymbolicSize)
        if type(value) in choices or (is_number and int in choices and not isinstance(value, float)):
            return value
        if isinstance(value, int) and bool in choices:
            return bool(value)
        if is_number and float in choices:
            return float(value)
        if is_number and Node in choices:
            return number_node(value)
        if lists := [choice for choice in choices if get_origin(choice) is list]:
            items = value if isinstance(value, list) else [value]
            return [self._converted(item, get_args(lists[0])[0], name) for item in items]
        raise ModelError(f"its argument {name!r} is of a type that is not supported")


def _as_recorded(x: Node, recorded: TensorType) -> Node:
    shape = (*recorded.shape, 2) if recorded.is_complex else recorded.shape
    fits = x.rank == len(shape) and all(
        isinstance(wanted, str) or varies(size) or size == wanted for size, wanted in zip(x.shape, shape, strict=True)
    )
    sizes = ", ".join(str(size) if isinstance(size, int) else "N" for size in shape)
    require(fits, f"it gives {list(x.shape)}, but was exported for [{sizes}]. Export the model at the sizes you need")
    return builder.cast(x, compute_type(recorded.dtype))


OPERATORS = OperatorRegistry("PyTorch", TorchCall)


def with_arguments(function: Callable[..., Results]) -> Callable[[TorchCall], Results]:
    parameters = inspect.signature(function).parameters
    return lambda call: function(**call.bind(parameters))


def operator(*kinds: str, note: str = "") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS.add(*kinds, note=note)(with_arguments(function))
        return function

    return register


def aten(*names: str, note: str = "") -> Callable[[Function], Function]:
    """Covers every overload of these operators, and their in-place forms."""
    return operator(*(f"aten.{name}" for name in names), note=note)
