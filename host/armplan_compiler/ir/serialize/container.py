"""The bytes of an `.armplan` file: a FlatBuffer, then that buffer's CRC-32.

    file_identifier "ARMP";
    table Model { version: uint; interface: string; nodes: [Node]; arrays: [Array]; }
    table Node  { operator: string; name: string; attributes: string; inputs: [uint]; }
    table Array { dtype: string; stored_as: string; shape: [uint]; data: [ubyte]; }

Nodes come after their inputs. The interface and the attributes are JSON.
"""

import json
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from ... import limits
from ...errors import ModelError
from ..graph import INT8, UINT8, Array, DType, require

IDENTIFIER = b"ARMP"
UINT = struct.Struct("<I")
UINT32 = np.dtype("<u4")
DTYPE_NAMES = (
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64",
)  # fmt: skip


@dataclass
class StoredNode:
    operator: str
    name: str
    attributes: Any
    inputs: list[int]


@dataclass
class StoredModel:
    """A file's content as plain values."""

    version: int
    interface: Any
    nodes: list[StoredNode]
    arrays: list[Array]


def with_checksum(content: bytes) -> bytes:
    return content + UINT.pack(zlib.crc32(content))


def has_valid_checksum(content: bytes) -> bool:
    return UINT.pack(zlib.crc32(memoryview(content)[: -UINT.size])) == content[-UINT.size :]


def dtype_named(name: object) -> DType:
    require(name in DTYPE_NAMES, f"{name!r:.80} is not a data type")
    return np.dtype(str(name))


def pack(model: StoredModel) -> bytes:
    builder = flatbuffers.Builder()

    def table(*values: str | Array | int, version: int = 0) -> int:
        def offset(value: str | Array | int) -> Any:
            if isinstance(value, str):
                return builder.CreateString(value)
            return value if isinstance(value, int) else builder.CreateNumpyVector(value)

        offsets, first = [offset(value) for value in values], int(version > 0)
        builder.StartObject(first + len(offsets))
        builder.PrependUint32Slot(0, version, 0)
        for slot, place in enumerate(offsets, first):
            builder.PrependUOffsetTRelativeSlot(slot, place, 0)
        return int(builder.EndObject())

    def vector(tables: Sequence[int]) -> int:
        builder.StartVector(UINT.size, len(tables), UINT.size)
        for place in reversed(tables):
            builder.PrependUOffsetTRelative(place)
        return int(builder.EndVector())

    def node_table(node: StoredNode) -> int:
        return table(node.operator, node.name, json.dumps(node.attributes), np.array(node.inputs, UINT32))

    def array_table(array: Array) -> int:
        narrow = array.dtype.kind == "i" and np.array_equal(array, array.astype(INT8))
        stored = np.ravel(array.astype(INT8) if narrow else array)
        return table(array.dtype.name, stored.dtype.name, np.array(array.shape, UINT32), stored.view(UINT8))

    nodes = vector([node_table(node) for node in model.nodes])
    arrays = vector([array_table(array) for array in model.arrays])
    builder.Finish(table(json.dumps(model.interface), nodes, arrays, version=model.version), IDENTIFIER)
    return with_checksum(bytes(builder.Output()))


def version_of(content: bytes) -> int:
    reader = _Reader(content)
    return reader.integer(reader.field(reader.follow(0), 0))


def unpack(content: bytes) -> StoredModel:
    reader = _Reader(content)
    root = reader.follow(0)
    nodes = [
        StoredNode(reader.text(table, 0), reader.text(table, 1), reader.json(table, 2), reader.integers(table, 3))
        for table in reader.tables(root, 2)
    ]
    arrays = [_array(reader, table) for table in reader.tables(root, 3)]
    return StoredModel(version_of(content), reader.json(root, 1), nodes, arrays)


class _Reader:
    """Reads a FlatBuffer with every offset checked, which the flatbuffers package does not do."""

    def __init__(self, content: bytes) -> None:
        self._content, self._unread = content, len(content)

    def integer(self, position: int, layout: str = "<I") -> int:
        self._require_inside(position, struct.calcsize(layout))
        return int(struct.unpack_from(layout, self._content, position)[0])

    def follow(self, position: int) -> int:
        return position + self.integer(position)

    def field(self, table: int, index: int) -> int:
        vtable, slot = table - self.integer(table, "<i"), 4 + 2 * index
        offset = self.integer(vtable + slot, "<H") if slot < self.integer(vtable, "<H") else 0
        require(offset, "a table lacks a field")
        return table + offset

    def vector(self, table: int, index: int, dtype: DType) -> Array:
        start = self.follow(self.field(table, index))
        size = UINT.size + self.integer(start) * dtype.itemsize
        self._require_inside(start, size)
        # Tables that shared their vectors could make a small file take any amount of memory and time.
        self._unread -= size
        require(self._unread >= 0, "its parts overlap")
        return np.frombuffer(self._content, dtype, self.integer(start), start + UINT.size)

    def integers(self, table: int, index: int) -> list[int]:
        return list(self.vector(table, index, UINT32).tolist())

    def tables(self, table: int, index: int) -> list[int]:
        first = self.follow(self.field(table, index)) + UINT.size
        return [first + UINT.size * i + offset for i, offset in enumerate(self.integers(table, index))]

    def text(self, table: int, index: int) -> str:
        try:
            return self.vector(table, index, UINT8).tobytes().decode()
        except UnicodeDecodeError:
            raise ModelError("a string is not UTF-8") from None

    def json(self, table: int, index: int) -> Any:
        text = self.text(table, index)
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            raise ModelError(f"{text!r:.80} is not JSON") from None

    def _require_inside(self, position: int, size: int) -> None:
        require(0 <= position <= len(self._content) - size, "an offset leads outside the file")


def _array(reader: _Reader, table: int) -> Array:
    dtype, stored_as = dtype_named(reader.text(table, 0)), dtype_named(reader.text(table, 1))
    shape, data = reader.integers(table, 2), reader.vector(table, 3, UINT8)
    limits.require_tensor(shape, dtype.itemsize)
    fits = stored_as == dtype or (stored_as == INT8 and dtype.kind == "i")
    fits = fits and len(data) == math.prod(shape) * stored_as.itemsize and (dtype.kind != "b" or not (data > 1).any())
    require(fits, f"{len(data):,} bytes of {stored_as} do not make an array of {dtype}{shape}")
    limits.spend(constant_bytes=math.prod(shape) * dtype.itemsize)
    return data.view(stored_as).astype(dtype).reshape(shape)
