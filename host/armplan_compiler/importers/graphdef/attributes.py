"""A node's attributes as Python values."""

import math
from typing import Any

import numpy as np

from ... import limits
from ...errors import ModelError
from ...ir.graph import FLOAT16, FLOAT32, Array, DType, require
from ..core.checks import REQUIRED, decoding, require_intact, text, typed
from ..core.protobuf import Message
from ..lowerings.quantization import from_bfloat16
from .schema import DATA_TYPES, REFERENCE_OFFSET

OPAQUE = np.dtype(object)
"""The dtype of strings, resources and everything else that is not a number."""

COMPLEX64 = np.dtype(np.complex64)

_STORAGE = {
    "DT_FLOAT": ("float32", "float_val"), "DT_DOUBLE": ("float64", "double_val"), "DT_HALF": ("float16", "half_val"),
    "DT_BOOL": ("bool", "bool_val"), "DT_INT64": ("int64", "int64_val"), "DT_INT32": ("int32", "int_val"),
    "DT_INT16": ("int16", "int_val"), "DT_INT8": ("int8", "int_val"), "DT_UINT8": ("uint8", "int_val"),
    "DT_UINT16": ("uint16", "int_val"), "DT_UINT32": ("uint32", "uint32_val"), "DT_UINT64": ("uint64", "uint64_val"),
    "DT_QINT8": ("int8", "int_val"), "DT_QUINT8": ("uint8", "int_val"), "DT_QINT16": ("int16", "int_val"),
    "DT_QUINT16": ("uint16", "int_val"), "DT_QINT32": ("int32", "int_val"),
    "DT_COMPLEX64": ("complex64", "scomplex_val"), "DT_BFLOAT16": ("float32", "half_val"),
}  # fmt: skip
_LISTED_AS: dict[DType, DType] = {FLOAT16: np.dtype(np.uint16), COMPLEX64: FLOAT32}


def attribute(node: Message, key: str, kind: Any, default: Any = REQUIRED) -> Any:
    """Files may leave out an attribute that has its default value."""
    for entry in node.attr:
        if entry.key == key:
            for field, value in entry.value.ListFields():
                return typed(key, _decoded(field.name, value), kind, default)
    return typed(key, None, kind, default)


def _decoded(field: str, value: Any) -> Any:
    match field:
        case "list":
            return [_decoded(inner.name, item) for inner, items in value.ListFields() for item in items]
        case "s":
            return text(value)
        case "type":
            return _dtype(value)
        case "shape":
            return None if value.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in value.dim)
        case "tensor":
            return _tensor(value)
        case "func":
            return value.name
        case "placeholder":
            raise ModelError("functions whose attributes are templates are not supported")
    return value


def _dtype(number: int) -> DType:
    name = DATA_TYPES[number % REFERENCE_OFFSET]
    return np.dtype(_STORAGE[name][0]) if name in _STORAGE else OPAQUE


def _tensor(tensor: Message) -> Array:
    name = DATA_TYPES[tensor.dtype]
    require(name in _STORAGE, f"values of type {name} are not supported")
    if name == "DT_BFLOAT16":
        return from_bfloat16(_stored_values(tensor, np.dtype(np.uint16), _STORAGE[name][1]))
    return _stored_values(tensor, _dtype(tensor.dtype), _STORAGE[name][1])


def _stored_values(tensor: Message, dtype: DType, field: str) -> Array:
    """A list of values that is too short is padded with its last value. An empty list means zeros."""
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    limits.require_tensor(shape, dtype.itemsize)
    size = math.prod(shape)
    if content := tensor.tensor_content:
        require_intact(len(content) == size * dtype.itemsize)
        return np.frombuffer(content, dtype).reshape(shape)
    numbers = getattr(tensor, field)
    with decoding():
        listed = np.array(numbers, _LISTED_AS.get(dtype, dtype)).view(dtype)
    values = listed if listed.size else np.zeros(1, dtype)
    require(len(values) <= max(size, 1), f"it has {len(values)} values for a shape of {shape}")
    if len(values) == 1:
        return np.broadcast_to(values[0], shape)
    return np.pad(values, (0, size - len(values)), "edge").reshape(shape) if size else np.empty(shape, dtype)
