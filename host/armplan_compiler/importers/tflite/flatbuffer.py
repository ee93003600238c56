"""Reads flatbuffer tables, whose fields are decoded only when asked for, so that any read can meet damage."""

from collections.abc import Callable
from typing import Any

import flatbuffers

from ..core.checks import DAMAGED_DATA, DECODER_ERRORS, DamagedError, decoding


class Table:
    """Has the accessors of a class of the `tflite` schema package, but they raise DamagedError."""

    def __init__(self, record: Any) -> None:
        self._record = record

    def __getattr__(self, name: str) -> Callable[..., Any]:
        accessor = getattr(self._record, name)

        def read(*index: int) -> Any:
            try:
                value = accessor(*index)
            except DECODER_ERRORS as error:
                raise DamagedError(DAMAGED_DATA) from error
            return Table(value) if hasattr(value, "Init") else value

        return read


def root_table(schema_class: Any, content: bytes) -> Table:
    with decoding():
        return Table(schema_class.GetRootAs(content))


def union_table(schema_class: Any, member: flatbuffers.table.Table) -> Table:
    """A union's member, read as the class that the union's type field names."""
    record = schema_class()
    record.Init(member.Bytes, member.Pos)
    return Table(record)
