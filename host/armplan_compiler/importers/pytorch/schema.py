"""Reads the records of a program's JSON, as PyTorch defines them in torch/_export/serde/schema.py."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ...ir.graph import FLOAT32, DType
from ..core.checks import REQUIRED, DamagedError, NameNotText, require_intact

Json: TypeAlias = dict[str, Any]

MAJOR_VERSION = 8
"""PyTorch raises the minor version for additions, and refuses a file whose major version is not its own."""

DTYPES = {
    1: "uint8", 2: "int8", 3: "int16", 4: "int32", 5: "int64", 6: "float16", 7: "float32", 8: "float64",
    10: "complex64", 11: "complex128", 12: "bool", 13: "bfloat16", 28: "uint16", 34: "uint32", 35: "uint64",
}  # fmt: skip
STRIDED_LAYOUT = 7

_LITERALS: dict[str, Any] = {"as_int": int, "as_scalar_type": int, "as_bool": bool, "as_string": str}
_PLACEMENTS = ("as_none", "as_device", "as_layout", "as_memory_format")
_WRAPPERS = ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor")
_NON_FINITE = ("Infinity", "-Infinity", "NaN")


@dataclass(frozen=True)
class TensorType:
    """Where the file has an expression, `example_shape`, `strides` and `offset` hold its value in the export."""

    dtype_name: str
    """Empty for the types that armplan does not have, such as 8-bit floats and sparse tensors."""

    shape: tuple[int | str, ...]
    example_shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def dtype(self) -> DType:
        return FLOAT32 if self.dtype_name == "bfloat16" else np.dtype(self.dtype_name or object)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"


@dataclass(frozen=True)
class Reference:
    """An argument that names a tensor, or a number that is computed from sizes and has no `type`."""

    name: str
    type: TensorType | None = None


@dataclass(frozen=True)
class Opaque:
    """An argument that no supported operator takes, such as an object."""

    kind: str


def checked(value: Any, kind: Any) -> Any:
    require_intact(isinstance(value, kind) and (not isinstance(value, int) or -(2**63) <= value < 2**63))
    if isinstance(value, str) and value.encode(errors="replace").decode() != value:
        raise NameNotText(value)
    return value


def member(record: Any, name: str, kind: Any, default: Any = REQUIRED) -> Any:
    value = checked(record, dict).get(name)
    return default if value is None and default is not REQUIRED else checked(value, kind)


def variant(union: Any) -> tuple[str, Any]:
    """A union is stored as an object with one member."""
    require_intact(len(checked(union, dict)) == 1)
    ((kind, value),) = union.items()
    return checked(kind, str), value


def tensor_type(meta: Any) -> TensorType:
    sizes, strides = ([_size(size) for size in member(meta, name, list)] for name in ("sizes", "strides"))
    is_dense = member(meta, "layout", int) == STRIDED_LAYOUT
    require_intact(len(sizes) == len(strides) or not is_dense)
    return TensorType(
        DTYPES.get(member(meta, "dtype", int), "") if is_dense else "",
        tuple(size for size, _ in sizes),
        tuple(example for _, example in sizes),
        tuple(example for _, example in strides),
        _size(member(meta, "storage_offset", dict))[1],
    )


def _size(union: Any) -> tuple[int | str, int]:
    """A size that the data decides has no example, and counts as 1."""
    kind, value = variant(union)
    if kind == "as_int":
        require_intact(checked(value, int) >= 0)
        return int(value), int(value)
    return member(value, "expr_str", str), member(member(value, "hint", dict, {}), "as_int", int, 1)


def argument(union: Any) -> Any:
    """Returns a literal, a Reference, a subgraph's JSON, or a list of these."""
    kind, value = variant(union)
    if kind.endswith("s"):
        return [_item(kind.removesuffix("s"), item) for item in checked(value, list)]
    return _item(kind, value)


def _item(kind: str, value: Any) -> Any:
    if kind in _WRAPPERS:
        kind, value = variant(value)
    if kind in _LITERALS:
        return checked(value, _LITERALS[kind])
    if kind in _PLACEMENTS:
        return None
    match kind:
        case "as_float":
            return float(value if value in _NON_FINITE else checked(value, int | float))
        case "as_tensor":
            return Reference(member(value, "name", str))
        case "as_name":
            return Reference(checked(value, str))
        case "as_graph":
            return member(value, "graph", dict)
    return Opaque(kind)


def flattened(values: Any) -> Iterator[Any]:
    for value in values:
        yield from value if isinstance(value, list) else [value]


def arguments_in(record: Any, name: str) -> list[Any]:
    return list(flattened(map(argument, member(record, name, list))))


def name_of(value: Any) -> str:
    if not isinstance(value, Reference):
        raise DamagedError("a tensor's name is missing")
    return value.name
