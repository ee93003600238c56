"""armplan's own model file: a simplified graph, for any board. It is a FlatBuffer, then that buffer's CRC-32.

    file_identifier "ARMP";
    table Model { version: uint; interface: string; nodes: [Node]; arrays: [Array]; }
    table Node  { operator: string; name: string; attributes: string; inputs: [uint]; }
    table Array { dtype: string; stored_as: string; shape: [uint]; data: [ubyte]; }

Nodes come after their inputs. The interface and the attributes are JSON, under the names in stored_names.py.
VERSION must rise whenever a stored field changes its meaning.
"""

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers.number_types import Uint8Flags, Uint32Flags
from flatbuffers.table import Table

from .. import limits
from ..errors import ModelError, UsageError
from .graph import INT8, Array, Graph, Node
from .stored_names import STORED_CLASSES, STORED_NAMES

IDENTIFIER, VERSION = b"ARMP", 1
UINT = struct.Struct("<I")


def is_model_file(content: bytes) -> bool:
    return content[4:8] == IDENTIFIER


def write_model(graph: Graph, path: Path) -> None:
    """Until the whole file is written, one already there stays as it is."""
    unfinished = path.with_name(f".{path.name}.part")
    try:
        unfinished.write_bytes(_serialized(graph))
        unfinished.replace(path)
    except OSError as error:
        unfinished.unlink(missing_ok=True)
        raise UsageError(f"cannot write {path}: {error.strerror}. Choose another path.") from None


def read_model(content: bytes, path: Path) -> Graph:
    if UINT.pack(zlib.crc32(content[: -UINT.size])) != content[-UINT.size :]:
        raise ModelError(f"{path} is cut short or damaged. Copy it again, or quantize the float model again.")
    try:
        model = Table(content, UINT.unpack_from(content)[0])
        if (version := model.GetSlot(_slot(0), 0, Uint32Flags)) != VERSION:
            raise ModelError(
                f"{path} has format version {version}, and this armplan reads version {VERSION}. "
                "Quantize the float model again, or use the armplan that wrote the file."
            )
        return _graph(model)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError, struct.error) as error:
        raise ModelError(f"{path} is not a model that this armplan wrote. Quantize the float model again.") from error


def _serialized(graph: Graph) -> bytes:
    builder = flatbuffers.Builder()
    places = {node: place for place, node in enumerate(graph.nodes)}
    arrays: list[Array] = []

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

    def node_table(node: Node) -> int:
        inputs = np.array([places[x] for x in node.inputs], np.uint32)
        return table(STORED_NAMES[type(node.op)], node.name, json.dumps(_fields(node.op, arrays)), inputs)

    def array_table(array: Array) -> int:
        narrow = array.dtype.kind == "i" and np.array_equal(array, array.astype(INT8))
        stored = np.ravel(array.astype(INT8) if narrow else array)
        return table(array.dtype.name, stored.dtype.name, np.array(array.shape, np.uint32), stored.view(np.uint8))

    interface = {
        "inputs": {name: places[node] for name, node in graph.inputs.items()},
        "outputs": {name: places[node] for name, node in graph.outputs.items()},
        "quantization": {name: _fields(steps, arrays) for name, steps in graph.quantization.items()},
        "preprocessing": graph.preprocessing and _fields(graph.preprocessing, arrays),
    }
    nodes = vector([node_table(node) for node in graph.nodes])
    root = table(json.dumps(interface), nodes, vector([array_table(array) for array in arrays]), version=VERSION)
    builder.Finish(root, IDENTIFIER)
    content = bytes(builder.Output())
    return content + UINT.pack(zlib.crc32(content))


def _fields(value: Any, arrays: list[Array]) -> dict[str, Any]:
    attributes = STORED_CLASSES[STORED_NAMES[type(value)]].attributes
    return {name: _encoded(getattr(value, attribute), arrays) for name, attribute in attributes.items()}


def _from_fields(class_name: str, fields: Mapping[str, Any], arrays: Sequence[Array]) -> Any:
    stored = STORED_CLASSES[class_name]
    return stored.python_class(**{stored.attributes[name]: _decoded(item, arrays) for name, item in fields.items()})


def _encoded(value: Any, arrays: list[Array]) -> Any:
    match value:
        case np.ndarray():
            arrays.append(value)
            return {"array": len(arrays) - 1}
        case np.generic():
            return value.item()
        case np.dtype():
            return {"dtype": value.name}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case tuple() | list():
            return [_encoded(item, arrays) for item in value]
    return {STORED_NAMES[type(value)]: _fields(value, arrays)} if is_dataclass(value) else value


def _decoded(value: Any, arrays: Sequence[Array]) -> Any:
    match value:
        case {"array": place}:
            return arrays[place]
        case {"dtype": name}:
            return np.dtype(name)
        case {"range": limits}:
            return range(*limits)
        case list():
            return tuple(_decoded(item, arrays) for item in value)
        case dict():
            ((class_name, fields),) = value.items()
            return _from_fields(class_name, fields, arrays)
    return value


def _graph(model: Table) -> Graph:
    arrays = [
        _numbers(table, 3, Uint8Flags).view(_text(table, 1)).astype(_text(table, 0)).reshape(_numbers(table, 2))
        for table in _tables(model, 3)
    ]
    nodes: list[Node] = []
    for table in _tables(model, 2):
        limits.spend(nodes=1)
        op = _from_fields(_text(table, 0), json.loads(_text(table, 2)), arrays)
        inputs = tuple(nodes[place] for place in _numbers(table, 3))
        shape, dtype = op.infer(*inputs)
        limits.require_tensor(shape, dtype.itemsize)
        nodes.append(Node(op, inputs, tuple(map(int, shape)), dtype, _text(table, 1)))
    interface = json.loads(_text(model, 1))
    preprocessing = interface["preprocessing"]
    return Graph(
        {name: nodes[place] for name, place in interface["inputs"].items()},
        {name: nodes[place] for name, place in interface["outputs"].items()},
        {name: _from_fields("Quantization", steps, arrays) for name, steps in interface["quantization"].items()},
        preprocessing=None if preprocessing is None else _from_fields("Preprocessing", preprocessing, arrays),
    )


def _slot(field: int) -> int:
    return 4 + 2 * field


def _text(table: Table, field: int) -> str:
    return str(table.String(table.Pos + table.Offset(_slot(field))).decode())


def _numbers(table: Table, field: int, kind: type = Uint32Flags) -> Array:
    return np.asarray(table.GetVectorAsNumpy(kind, table.Offset(_slot(field))))


def _tables(table: Table, field: int) -> list[Table]:
    offset = table.Offset(_slot(field))
    start = table.Vector(offset)
    return [Table(table.Bytes, table.Indirect(start + UINT.size * i)) for i in range(table.VectorLen(offset))]
