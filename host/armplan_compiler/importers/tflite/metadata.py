"""A model's labels and normalization, from its TFLITE_METADATA buffer and the ZIP archive that ends its file."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np

from ...ir.graph import UINT8, Array, DType
from ...ir.labels import parse_labels, parse_literal
from ...ir.metadata import Metadata
from ...ir.preprocessing import Preprocessing
from ..core.ultralytics import ultralytics_metadata

ULTRALYTICS_FILES = ("metadata.json", "temp_meta.txt")
LARGEST_FILE_BYTES, MOST_ENTRIES = 16 << 20, 256
LABEL_FILE_TYPES, NORMALIZATION = (2, 3), 1

# The `tflite` package lacks the metadata's schema, so these are the places of the fields in their tables.
SUBGRAPHS, INPUTS, OUTPUTS = 3, 2, 3
PROCESS_UNITS, ASSOCIATED_FILES = 4, 6
FILE_NAME, FILE_TYPE = 0, 2
OPTIONS_TYPE, OPTIONS, MEAN, STD = 0, 1, 0, 1


def read_metadata(
    content: bytes, model: Any, buffers: Sequence[Array], input_types: Sequence[DType | None]
) -> Metadata:
    """Damage may raise any exception."""
    archive = zipfile.ZipFile(io.BytesIO(content)) if zipfile.is_zipfile(io.BytesIO(content)) else None
    members = {x.filename for x in archive.infolist() if x.file_size <= LARGEST_FILE_BYTES} if archive else set()

    def text(name: str) -> str:
        assert archive
        return archive.read(name).decode("utf-8-sig")

    for name in filter(members.__contains__, ULTRALYTICS_FILES):
        if isinstance(fields := parse_literal(text(name)), dict) and "names" in fields:
            return replace(ultralytics_metadata(fields), has_normalized_boxes=True)
    entries = map(model.Metadata, range(min(model.MetadataLength(), MOST_ENTRIES)))
    if not (places := [entry.Buffer() for entry in entries if entry.Name() == b"TFLITE_METADATA"]):
        return Metadata()
    schema_buffer = buffers[places[0]].tobytes()
    subgraph = next(_Table(schema_buffer, int.from_bytes(schema_buffer[:4], "little")).tables(SUBGRAPHS))
    files = (file for output in subgraph.tables(OUTPUTS) for file in output.tables(ASSOCIATED_FILES))
    names = [file.text(FILE_NAME) for file in files if file.byte(FILE_TYPE) in LABEL_FILE_TYPES]
    labels = parse_labels(text(names[0])) if members.intersection(names[:1]) else ()
    if list(input_types) == [UINT8]:  # TFLite's own libraries give such an input the pixels as they are.
        return Metadata(labels)
    for unit in (unit for tensor in subgraph.tables(INPUTS) for unit in tensor.tables(PROCESS_UNITS)):
        if unit.byte(OPTIONS_TYPE) == NORMALIZATION:
            mean, std = (unit.table(OPTIONS).floats(field) for field in (MEAN, STD))
            return Metadata(labels, preprocessing=Preprocessing(mean=mean, scale=tuple(1 / x for x in std)))
    return Metadata(labels)


class _Table:
    def __init__(self, content: bytes, position: int) -> None:
        self._table = flatbuffers.Table(content, position)

    def byte(self, field: int) -> int:
        return int(self._table.Bytes[self._table.Pos + offset]) if (offset := self._offset(field)) else 0

    def text(self, field: int) -> str:
        return str(self._table.String(self._table.Pos + offset), "utf-8") if (offset := self._offset(field)) else ""

    def floats(self, field: int) -> tuple[float, ...]:
        start, count = self._vector(field)
        return tuple(np.frombuffer(self._table.Bytes, "<f4", count, start).tolist())

    def table(self, field: int) -> "_Table":
        return self._at(self._table.Pos + self._offset(field))

    def tables(self, field: int) -> Iterator["_Table"]:
        start, count = self._vector(field)
        return (self._at(start + 4 * index) for index in range(min(count, MOST_ENTRIES)))

    def _at(self, place: int) -> "_Table":
        return _Table(self._table.Bytes, self._table.Indirect(place))

    def _vector(self, field: int) -> tuple[int, int]:
        offset = self._offset(field)
        return (self._table.Vector(offset), self._table.VectorLen(offset)) if offset else (0, 0)

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))
