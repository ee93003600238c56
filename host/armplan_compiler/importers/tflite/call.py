"""The registry of TFLite's operators, and the Call that their lowerings receive.

Tensors keep the type that the file stores, so operators that only move data can ignore quantization. Those that compute
read `call.dequantized(i)` and return floats, which are then quantized as the output tensor declares.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from ...ir import builder
from ...ir.graph import FLOAT32, INT8, UINT8, Constant, DType, Node, Quantization, constant, require
from ..core.checks import REQUIRED, decoding, item_at, require_intact, typed
from ..core.operations import Body, Operation
from ..core.registry import Call, OperatorRegistry
from ..core.values import Results
from ..core.walker import Scope
from ..lowerings.quantization import dequantize, dequantized_constant, quantize
from .flatbuffer import union_table
from .tensors import Tensor, vector

_Activation = tflite.ActivationFunctionType
ACTIVATIONS: dict[int, Callable[[Node], Node]] = {
    _Activation.NONE: lambda x: x,
    _Activation.RELU: lambda x: builder.clip(x, 0),
    _Activation.RELU_N1_TO_1: lambda x: builder.clip(x, -1, 1),
    _Activation.RELU6: lambda x: builder.clip(x, 0, 6),
    _Activation.TANH: lambda x: builder.unary("tanh", x),
}
EMPTY_TABLE = flatbuffers.table.Table(b"\x04\x00\x04\x00\x04\x00\x00\x00", 4)
"""A flatbuffer table with no fields, in which every option reads as its default."""


@dataclass(frozen=True)
class Subgraph:
    body: Body
    inputs: Sequence[str]
    tensors: Sequence[Tensor]


@dataclass(frozen=True)
class Callee:
    """A subgraph as an operator runs it. Its inputs and outputs leave out the handles of variables."""

    body: Body
    inputs: Sequence[str]
    written: Sequence[str]
    """The variables whose new values are the last of the body's outputs."""

    handles: Sequence[str | None]
    """For each of the file's outputs, the variable that it is the handle of."""


@dataclass(frozen=True)
class Record:
    operator: Any
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    carries_sequences: bool = False
    """Whether a layer that takes a whole sequence starts from the state that the run before left."""

    updated_inputs: Sequence[int] = ()
    """The inputs that are variables. Their new values follow the operation's own outputs."""

    callees: Sequence[Callee] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """For the callees: the tensor that holds each variable that this subgraph has written so far."""

    written: Sequence[str] = ()
    """The variables that the callees write. Their new values follow the operation's own outputs."""


def builtin_options(operator: Any, name: str) -> Any:
    """The schema's table `<name>Options`."""
    table_name, table = f"{name}Options", None
    if operator.BuiltinOptionsType() == getattr(tflite.BuiltinOptions, table_name, None):
        table = operator.BuiltinOptions()
    elif operator.BuiltinOptions2Type() == getattr(tflite.BuiltinOptions2, table_name, None):
        table = operator.BuiltinOptions2()
    return union_table(getattr(tflite, table_name), table or EMPTY_TABLE)


class TfliteCall(Call[Record]):
    def __init__(self, operation: Operation[Record], scope: Scope) -> None:
        super().__init__(operation, scope)
        self._updates: dict[int, Node] = {}

    def options(self, name: str) -> Any:
        return builtin_options(self.detail.operator, name)

    @property
    def _custom_bytes(self) -> bytes:
        return vector(self.detail.operator.CustomOptionsAsNumpy()).tobytes()

    def custom_integers(self, count: int) -> tuple[int, ...]:
        """The options of a custom operator that stores them as a C struct of integers."""
        require_intact(len(self._custom_bytes) >= 4 * count, "its custom options are cut short")
        return struct.unpack_from(f"<{count}i", self._custom_bytes)

    @cached_property
    def _custom_options(self) -> dict[str, Any]:
        content = self._custom_bytes
        with decoding():
            options = flexbuffers.Loads(content)
        require_intact(isinstance(options, dict), "its custom options are not a map")
        return dict(options)

    def custom_option(self, name: str, kind: Any, default: Any = REQUIRED) -> Any:
        """An option of a custom operator that stores them as a flexbuffer map."""
        value = typed(name, self._custom_options.get(name), kind, default)
        require_intact(not isinstance(value, int) or abs(value) < 2**31, f"its option {name!r} cannot be {value}")
        return value

    def tensor(self, index: int) -> Tensor:
        tensor = self.detail.inputs[index] if index < len(self.detail.inputs) else None
        require(tensor, f"its input {index} is missing")
        assert tensor
        return tensor

    def output(self, index: int) -> Tensor:
        return item_at(self.detail.outputs, index, "output")

    @property
    def output_dtype(self) -> DType:
        return self.detail.outputs[0].dtype

    def dequantized(self, index: int) -> Node:
        return self.real_values(index, self.input(index))

    def real_values(self, index: int, x: Node) -> Node:
        """Dequantizes a tensor that is stored as that input is."""
        quantization = self.tensor(index).quantization
        if quantization is None or x.dtype.kind == "f":
            return x
        if x.dtype in (INT8, UINT8) or x.data is not None:
            return dequantize(x, quantization)
        return builder.mul(_shifted(builder.cast(x, FLOAT32), -quantization.zero_point), quantization.scale)

    def weights(self, index: int) -> Node:
        """Early hybrid models hold signed weights in tensors that are marked uint8."""
        stored, tensor = self.input(index), self.tensor(index)
        if stored.dtype == UINT8 and stored.data is not None and tensor.quantization and self.output_dtype == FLOAT32:
            return dequantized_constant(stored.data.view(INT8), tensor.quantization.scale)
        return builder.widened(self.dequantized(index))

    def is_hybrid(self, weights: int) -> bool:
        """Whether float activations meet stored integer weights. LiteRT then quantizes the activations at run time."""
        stored = self.tensor(weights)
        return self.input(0).dtype == FLOAT32 and stored.dtype in (INT8, UINT8) and stored.is_constant

    def bias(self, index: int, data: int = 0, weights: int = 1) -> Node | None:
        """An integer bias has the data's scale times the weights' scale, whatever scale it declares."""
        if not self.has(index):
            return None
        if self.input(index).dtype.kind == "f":
            return builder.widened(self.input(index))
        values, scales = self.constant(index, "bias").reshape(-1), [self.tensor(i).scales for i in (data, weights)]
        require(all(part.size in (1, values.size) for part in scales), "its scales do not fit its integer bias")
        return constant(values * (scales[0].astype(np.float64) * scales[1]), FLOAT32)

    def requantized(self, index: int) -> Node:
        """Returns the input with the output's quantization."""
        output = self.detail.outputs[0]
        if not output.quantization or self.tensor(index).quantization in (None, output.quantization):
            return self.input(index)
        return _to_output_type(self.dequantized(index), output)

    def stored_like(self, index: int, x: Node) -> Node:
        return _to_output_type(x, self.tensor(index))

    def update(self, index: int, value: Node) -> None:
        """Writes to an input, if it is a variable tensor."""
        self._updates[index] = builder.reshape(self.stored_like(index, value), self.input(index).shape)

    def variable(self, name: str) -> Node:
        """Its value before this operator runs its subgraphs."""
        return self._scope.nodes([self.detail.variables.get(name, name)])[0]

    def lower(self, function: Callable[[Any], Results]) -> Results:
        results = function(self)
        listed = [results] if isinstance(results, Node) else results
        count = len(self.detail.outputs)
        pairs = zip([*listed, *[None] * count], self.detail.outputs, strict=False)
        outputs = [_to_output_type(result, tensor) if isinstance(result, Node) else result for result, tensor in pairs]
        updates = [self._updates.get(index) or self.input(index) for index in self.detail.updated_inputs]
        return [*outputs, *(updates or listed[count:])]


def activation(code: int) -> Callable[[Node], Node]:
    require(code in ACTIVATIONS, f"its fused activation (number {code}) is not supported")
    return ACTIVATIONS[code]


def activate(x: Node, options: Any) -> Node:
    return activation(options.FusedActivationFunction())(x)


def _to_output_type(x: Node, tensor: Tensor) -> Node:
    if tensor.dtype.kind == "c":  # This is the real or imaginary part of a spectrum, passing through a reshape.
        return x
    if tensor.is_per_channel:
        is_dequantized = isinstance(x.op, Constant) and x.op.step is not None
        require(is_dequantized, "only stored weights can have a scale for each channel")
        return x
    if x.dtype.kind == "f" and tensor.quantization:
        return _quantized(builder.widened(x), tensor.quantization, tensor.dtype)
    if x.dtype.kind == tensor.dtype.kind == "f":
        return builder.cast(x, tensor.dtype)
    require(x.dtype == tensor.dtype, f"its result is {x.dtype}, and an output of {tensor.dtype} is not supported")
    return x


def _shifted(x: Node, offset: int) -> Node:
    """The zero point of int16 is nearly always 0."""
    return builder.add(x, offset) if offset else x


def _quantized(x: Node, quantization: Quantization, dtype: DType) -> Node:
    if dtype in (INT8, UINT8):
        return quantize(x, quantization, dtype)
    steps = _shifted(builder.unary("round", builder.mul(x, 1 / quantization.scale)), quantization.zero_point)
    return builder.cast(builder.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


OPERATORS = OperatorRegistry("TFLite", TfliteCall)
