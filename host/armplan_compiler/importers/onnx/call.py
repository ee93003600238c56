"""What each operator's function is given: attributes with the specification's defaults, and float32 inputs.

Models in float16 or float64 compute in float32. Every tensor still has its own type, as a cast of the float32
result, but readers look through that cast. So only those at the model's outputs are left in the graph.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from onnx import AttributeProto, SparseTensorProto, TensorProto, defs, helper

from ...ir import build, ops
from ...ir.graph import FLOAT32, Array, DType, Node, require
from ..core.operations import Operation
from ..core.registry import Call, Operators
from ..core.values import Results
from ..core.walker import Scope
from .bodies import Record, domain_of
from .tensors import decode, plain

NEWEST_OPSET = 29
"""The newest version of the specification that the functions follow."""

_AS_FLOATS = {AttributeProto.INT: AttributeProto.FLOAT, AttributeProto.INTS: AttributeProto.FLOATS}


@cache
def _schema(name: str, domain: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(name, opset, domain) if defs.has(name, opset, domain) else None


def computed(x: Node) -> Node:
    """The tensor as operators take it."""
    if plain(x.dtype).kind != "f" or x.dtype == FLOAT32:
        return x
    return build.cast(x.inputs[0] if isinstance(x.op, ops.Cast) else x, FLOAT32)


class OnnxCall(Call[Record]):
    def __init__(self, operation: Operation[Record], scope: Scope) -> None:
        super().__init__(operation, scope)
        self.kind = self.detail.proto.op_type
        self._float_types: dict[int, DType] = {}

    @cached_property
    def opset(self) -> int:
        domain, opsets = domain_of(self.detail.proto.domain), self.detail.context.opsets
        require(domain in opsets, f"the model does not say which version of {domain or 'ONNX'} it uses")
        return opsets[domain]

    @cached_property
    def schema(self) -> defs.OpSchema | None:
        domain = domain_of(self.detail.proto.domain)
        return _schema(self.kind, domain, self.detail.context.opsets.get(domain, 1))

    def stored(self, index: int) -> Node:
        """The input in its own type. Reading it has no bearing on the type of the results."""
        return super().input(index)

    def input(self, index: int) -> Node:
        """Float results take the type of the first float input that is read this way."""
        x = self.stored(index)
        if x.dtype.kind == "f":
            self._float_types[index] = x.dtype
        if x.dtype.name == "float64":
            self.notice("The model has float64 tensors, which are computed in float32.")
        return computed(x)

    def known(self, index: int, what: str) -> Array:
        return build.known(self.stored(index), what)

    def attribute(self, name: str, default: Any = None) -> Any:
        """As the node gives it, or else as the specification does, or else the default."""
        found = self.detail.attributes.get(name)
        if found is None and self.schema and name in self.schema.attributes:
            found = self.schema.attributes[name].default_value
        if found is None or found.type == AttributeProto.UNDEFINED:
            return default
        value = helper.get_attribute_value(found)
        if isinstance(value, TensorProto | SparseTensorProto):
            return decode(value, self.detail.context.model_path)
        if found.type == AttributeProto.STRINGS:
            return [item.decode() for item in value]
        return value.decode() if isinstance(value, bytes) else value

    def listed(self, index: int, name: str) -> list[int] | None:
        """Integers that are an attribute in older opsets, and an input in newer ones."""
        return self.integers(index, name) if self.has(index) else self.attribute(name)

    def choice(self, name: str, *supported: Any) -> Any:
        """An attribute with a few possible values, the first of which is the default."""
        value = self.attribute(name, supported[0])
        require(value in supported, f"{name} {value!r} is not supported")
        return value

    def lower(self, function: Callable[[Any], Results]) -> Results:
        if self.schema:
            self._require_fit(self.schema)
        results = function(self)
        dtype = self._float_types[min(self._float_types)] if self._float_types else FLOAT32
        listed = [results] if isinstance(results, Node) else results
        return [build.cast(x, dtype) if isinstance(x, Node) and x.dtype == FLOAT32 else x for x in listed]

    def _require_fit(self, schema: defs.OpSchema) -> None:
        """An input or attribute that no function reads would change the result without a word."""
        version, given, defined = schema.since_version, self.detail.attributes, schema.attributes
        require(version <= NEWEST_OPSET, f"its version {version} is too new; export with opset {NEWEST_OPSET}")
        unknown = ", ".join(sorted(given.keys() - defined.keys()))
        require(not unknown, f"opset {self.opset} does not define its attribute {unknown}")
        for name, attribute in given.items():
            wanted: Any = defined[name].type
            fits = int(wanted) in (attribute.type, _AS_FLOATS.get(attribute.type))
            require(fits, f"its attribute {name} must be of type {wanted.name}")
        count = max((place for place, name in enumerate(self.operation.inputs, 1) if name), default=0)
        require(schema.min_input <= count <= schema.max_input, f"it cannot take {count} inputs")


OPERATORS = Operators("ONNX", OnnxCall)
