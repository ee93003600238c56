"""Checks of values that come from a model file.

A lowering passes such a value through one of these, or through `require`, before Python or NumPy can fail on it.
Any other exception during an import is a bug in armplan, and is reported as an InternalError.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from typing import Any, TypeVar, get_args, get_origin

import numpy as np

from ...errors import ModelError
from ...ir.graph import Node, require

Item = TypeVar("Item")

REQUIRED: Any = object()
"""The default of an attribute that the file must give."""

DAMAGED_DATA = "its data is cut short or damaged; copy or export the model again"
DECODER_ERRORS = (ValueError, LookupError, TypeError, OverflowError, RecursionError, struct.error)
"""What the flatbuffers and onnx packages raise on bytes that break the format. They have no error type for that."""

_TYPE_NAMES: dict[Any, str] = {
    int: "an integer", bool: "a boolean", float: "a number", str: "a string", tuple: "a shape", np.dtype: "a data type",
    np.ndarray: "a tensor", list[int]: "a list of integers", list[float]: "a list of numbers",
    list[str]: "a list of strings", list: "a list",
}  # fmt: skip
_ACCEPTED_TYPES: dict[type, Any] = {bool: int, float: int | float}


class DamagedError(ModelError):
    """The file breaks the rules of its own format."""


class NameNotText(DamagedError):
    """The one argument is the name."""

    def __str__(self) -> str:
        return f"the name {self.args[0]!r:.80} is not UTF-8"


def require_intact(condition: object, problem: str = DAMAGED_DATA) -> None:
    if not condition:
        raise DamagedError(problem)


@contextmanager
def decoding() -> Iterator[None]:
    """Goes around one call of another package's decoder. Code of ours inside it would have its bugs hidden."""
    try:
        yield
    except DECODER_ERRORS as error:
        raise DamagedError(DAMAGED_DATA) from error


def text(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise DamagedError(f"the string {content!r:.80} is not UTF-8") from None


def require_text(names: Sequence[object]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if undecoded := [name for name in names if not isinstance(name, str)]:
        raise NameNotText(undecoded[0])


def typed(name: str, value: Any, kind: Any, default: Any = REQUIRED) -> Any:
    """An attribute's value, which must be of a type such as `int` or `list[int]`. None means that it is left out."""
    if value is None:
        require_intact(default is not REQUIRED, f"its attribute {name!r} is missing")
        return default
    if not _is_of_type(value, kind):
        raise DamagedError(f"its attribute {name!r} must be {_TYPE_NAMES[kind]}")
    return value


def _is_of_type(value: Any, kind: Any) -> bool:
    if get_origin(kind) is list:
        return isinstance(value, list) and all(_is_of_type(item, *get_args(kind)) for item in value)
    return isinstance(value, _ACCEPTED_TYPES.get(kind, kind))


def look_up(table: Mapping[Any, Item], key: object, what: str) -> Item:
    require(key in table, f"its {what} {key!r} is not supported")
    return table[key]


def item_at(items: Sequence[Item], index: int, what: str) -> Item:
    """A negative index does not count from the end."""
    if not 0 <= index < len(items):
        raise DamagedError(f"it refers to {what} {index}, but there are {len(items)}")
    return items[index]


def positive(value: int, what: str) -> int:
    require(value > 0, f"its {what} must be positive, not {value}")
    return value


def require_same_length(what: str, *lists: Sized) -> None:
    lengths = [len(items) for items in lists]
    require(len(set(lengths)) == 1, f"its {what} must be equally many, not {' and '.join(map(str, lengths))}")


def in_pairs(values: Sequence[int], what: str) -> list[list[int]]:
    require(len(values) % 2 == 0, f"its {what} must be pairs, but there are {len(values)} numbers")
    return [list(values[start : start + 2]) for start in range(0, len(values), 2)]


def with_rank(x: Node, rank: int) -> Node:
    require(x.rank == rank, f"it needs a tensor of rank {rank}, not {list(x.shape)}")
    return x


def with_min_rank(x: Node, rank: int) -> Node:
    require(x.rank >= rank, f"it needs a tensor of rank {rank} or more, not {list(x.shape)}")
    return x
