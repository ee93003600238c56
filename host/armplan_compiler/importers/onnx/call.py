"""The Call that ONNX's lowerings receive. It supplies the specification's default attributes, and float32 inputs.

Models in float16 or float64 compute in float32. Every tensor still has its own type, as a cast of the float32 result,
but consumers look through that cast, as ONNX Runtime's do on a CPU. So the only casts that remain in the graph are
those at the model's outputs, and those that `rounded_input` keeps.
"""

import itertools
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from onnx import AttributeProto, SparseTensorProto, TensorProto, defs, helper

from ...ir import builder, ops
from ...ir.graph import FLOAT16, FLOAT32, DType, Node, require
from ..core.checks import REQUIRED, decoding, text, typed
from ..core.operations import Operation
from ..core.registry import Call, OperatorRegistry
from ..core.values import Results
from ..core.walker import Scope
from .bodies import Record, domain_of
from .tensors import decode, require_numpy_dtype

NEWEST_OPSET = 29
"""The newest version of the specification that the functions follow."""

_CONTRIB_ATTRIBUTES: dict[str, Any] = {
    **dict.fromkeys(["alpha", "beta", "epsilon"], float),
    **dict.fromkeys(["axis", "block_size", "opset", "output_dtype", "transA", "transB"], int),
    **dict.fromkeys(["transBatchA", "transBatchB"], int),
    **dict.fromkeys(["K", "N", "accuracy_level", "bits", "gather_axis", "quantize_axis"], int),
    **dict.fromkeys(["input_forget", "layout"], int),
    **{"clip": float, "direction": str, "activations": list[str]},
    **dict.fromkeys(["activation_alpha", "activation_beta"], list[float]),
    **dict.fromkeys(["ceil_mode", "channels_last", "count_include_pad"], int),
    **dict.fromkeys(["dilations", "kernel_shape", "pads", "strides"], list[int]),
    **dict.fromkeys(["approximate", "auto_pad"], str),
    **{"mask_filter_value": float, "scale": float, "softcap": float, "qkv_hidden_sizes": list[int]},
    **dict.fromkeys(["num_heads", "kv_num_heads", "causal", "unidirectional", "local_window_size"], int),
    **dict.fromkeys(["do_rotary", "interleaved", "rotary_interleaved", "rotary_embedding_dim"], int),
    **dict.fromkeys(["past_present_share_buffer", "sliding_window_cache", "kv_cache_bit_width"], int),
    **dict.fromkeys(["is_packed_batching", "qk_output", "smooth_softmax"], int),
}
"""The attribute types of ONNX Runtime's own operators, for which the onnx package has no schema."""

_MOVES = frozenset(
    [
        "Identity",
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Slice",
        "Split",
        "Gather",
        "Expand",
        "Tile",
    ]
)
_WITHOUT_ARITHMETIC = frozenset(["Cast", "CastLike", "Concat", "Where", "If", "Loop", "Scan"])

_AS_FLOATS = {AttributeProto.INT: AttributeProto.FLOAT, AttributeProto.INTS: AttributeProto.FLOATS}


@cache
def _schema(name: str, domain: str, opset: int) -> defs.OpSchema:
    """An operator that is newer than the model's opset, as some exporters write them, takes its first schema."""
    return defs.get_schema(name, next(v for v in itertools.count(opset) if defs.has(name, v, domain)), domain)


def to_compute_type(x: Node) -> Node:
    """Returns a float tensor as float32, and any other tensor unchanged."""
    if require_numpy_dtype(x.dtype).kind != "f" or x.dtype == FLOAT32:
        return x
    return builder.cast(x.inputs[0] if isinstance(x.op, ops.Cast) else x, FLOAT32)


class OnnxCall(Call[Record]):
    def __init__(self, operation: Operation[Record], scope: Scope) -> None:
        super().__init__(operation, scope)
        self.kind = self.detail.proto.op_type
        self._float_types: dict[int, DType] = {}

    @cached_property
    def opset(self) -> int:
        domain, opsets = domain_of(self.detail.proto.domain), self.detail.context.opsets
        require(domain in opsets, f"the model does not say which version of {domain or 'ONNX'} it uses")
        require(1 <= opsets[domain] < 2**31, f"opset {opsets[domain]} is not supported")
        return opsets[domain]

    @cached_property
    def schema(self) -> defs.OpSchema | None:
        domain = domain_of(self.detail.proto.domain)
        return _schema(self.kind, domain, self.opset) if defs.has(self.kind, domain) else None

    @property
    def is_in_opset(self) -> bool:
        return self.schema is not None and self.schema.since_version <= self.opset

    def input(self, index: int) -> Node:
        """Float results are cast to the type of the first float input that is read here. `raw_input` does not count."""
        x = self.raw_input(index)
        if x.dtype.kind == "f":
            self._float_types[index] = x.dtype
        if x.dtype.name == "float64":
            self.notice("The model has float64 tensors, which are computed in float32.")
        return to_compute_type(x)

    def rounded_input(self, index: int) -> Node:
        """Like `to_compute_type`, but a value that was cast to float16, and at most moved since, stays rounded."""
        x, producer = self.raw_input(index), self.producer(self.operation.inputs[index])
        while producer and producer.kind in _MOVES:
            producer = self.producer(producer.inputs[0])
        is_computed = producer and producer.kind not in _WITHOUT_ARITHMETIC and defs.has(producer.kind)
        return builder.cast(x, FLOAT32) if x.dtype == FLOAT16 and not is_computed else to_compute_type(x)

    def attribute(self, name: str, default: Any = None, kind: Any = None) -> Any:
        """Returns the node's value, or else the specification's default, or else the default given here.

        The `kind` is the attribute's type, for an operator that has no schema.
        """
        found = self.detail.attributes.get(name)
        if found is None and self.schema and name in self.schema.attributes and (self.is_in_opset or default is None):
            found = self.schema.attributes[name].default_value
        if found is None or found.type == AttributeProto.UNDEFINED:
            require(default is not REQUIRED, f"its attribute {name} is missing")
            return default
        value = self._decoded(found)
        return value if self.schema else typed(name, value, kind or _CONTRIB_ATTRIBUTES[name])

    def _decoded(self, found: AttributeProto) -> Any:
        with decoding():
            value = helper.get_attribute_value(found)
        if isinstance(value, TensorProto | SparseTensorProto):
            return decode(value, self.detail.context.model_path)
        if found.type == AttributeProto.STRINGS:
            return [text(item) for item in value]
        return text(value) if isinstance(value, bytes) else value

    def input_or_attribute(self, index: int, name: str) -> list[int] | None:
        """Reads integers that are an attribute in older opsets, and an input in newer ones."""
        return self.integers(index, name) if self.has(index) else self.attribute(name)

    def enum_attribute(self, name: str, *supported: Any) -> Any:
        """Reads an attribute that must have one of the supported values. The first is the default."""
        value = self.attribute(name, supported[0])
        require(value in supported, f"{name} {value!r} is not supported")
        return value

    def lower(self, function: Callable[[Any], Results]) -> Results:
        if self.schema:
            self._validate(self.schema)
        results = function(self)
        dtype = self._float_types[min(self._float_types)] if self._float_types else FLOAT32
        listed = [results] if isinstance(results, Node) else results
        return [builder.cast(x, dtype) if isinstance(x, Node) and x.dtype == FLOAT32 else x for x in listed]

    def _validate(self, schema: defs.OpSchema) -> None:
        """Checks the node against its schema, since an input or attribute that we ignored would give a wrong result."""
        version, given, defined = schema.since_version, self.detail.attributes, schema.attributes
        require(version <= NEWEST_OPSET, f"its version {version} is too new; export with opset {NEWEST_OPSET}")
        unknown = sorted(given.keys() - defined.keys())
        require(not unknown, f"opset {self.opset} does not define its attribute {', '.join(unknown)}")
        for name, attribute in given.items():
            wanted: Any = defined[name].type
            fits = int(wanted) in (attribute.type, _AS_FLOATS.get(attribute.type))
            require(fits, f"its attribute {name} must be of type {wanted.name}")
        missing = ", ".join(sorted(name for name in defined.keys() - given.keys() if defined[name].required))
        require(not missing, f"its attribute {missing} is missing")
        count = max((place for place, name in enumerate(self.operation.inputs, 1) if name), default=0)
        require(schema.min_input <= count <= schema.max_input, f"it cannot take {count} inputs")


OPERATORS = OperatorRegistry("ONNX", OnnxCall)
