"""The types of the options' values, and how each is read from the command line and from armplan.toml."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from armplan_compiler.errors import UsageError

from .text import format_shape

BYTES_PER_UNIT = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


@dataclass(frozen=True)
class ValueType:
    description: str
    """What armplan.toml must hold, in the words of the error message."""

    accepts: Callable[[Any], bool]
    """Whether a TOML value has this type."""

    flag_type: type = str
    """What click converts the typed text to. A flag of type bool takes no value."""

    parse: Callable[[str, Any], Any] = lambda flag, value: value
    """From the flag's spelling and a value from either source to the value that the API takes."""

    def from_flag(self, flag: str, value: Any) -> Any:
        return self.parse(flag, value)

    def from_toml(self, flag: str, value: Any, folder: Path) -> Any:
        value = self.parse(flag, value)
        if self.flag_type is not Path:
            return value
        return _path(value, folder) if isinstance(value, str) else tuple(_path(name, folder) for name in value)


@dataclass(frozen=True, kw_only=True)
class Assignments(ValueType):
    """A mapping: a repeated NAME=VALUE flag, or a table in armplan.toml. `assignments` makes one."""

    entry: ValueType
    parse_entry: Callable[[str, str], Any]
    example: str | None

    def from_flag(self, flag: str, value: Iterable[str]) -> dict[str, Any]:
        texts: dict[str, str] = {}
        for word in value:
            if "=" not in word and self.example:
                raise UsageError(f"{flag} takes NAME=VALUE, such as {self.example}, not {word!r}")
            name, _, text = word.rpartition("=") if "=" in word else (word, "", "")
            if texts.setdefault(name, text) != text:
                raise UsageError(f"{flag} gives {name!r} two different values; keep one")
        return {name: self.parse_entry(name, text) for name, text in texts.items()}

    def from_toml(self, flag: str, value: dict[str, Any], folder: Path) -> dict[str, Any]:
        return {name: self.parse_entry(name, _as_flag_text(entry)) for name, entry in value.items()}


def assignments(
    entry: ValueType, parse: Callable[[str, str], Any] = lambda name, text: text, example: str | None = None
) -> Assignments:
    """`entry` is the type of the table's values, and `parse` reads one of them from its name and text.

    With an `example`, a NAME without a value is an error that shows it. Without one, that NAME has empty text.
    """
    return Assignments(TABLE.description, TABLE.accepts, entry=entry, parse_entry=parse, example=example)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.isprintable()


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_list_of(accepts: Callable[[Any], bool], value: Any) -> bool:
    return isinstance(value, list) and all(map(accepts, value))


def _as_sequence(flag: str, value: str | Iterable[str]) -> Iterable[str]:
    return [value] if isinstance(value, str) else value


def _as_flag_text(value: Any) -> str:
    if isinstance(value, list):
        return format_shape(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _path(name: str, folder: Path) -> Path:
    return folder / (Path(name).expanduser() if name.startswith("~/") else name)


def _parse_numbers(flag: str, value: str | float | list[str | float]) -> tuple[float, ...]:
    words = value if isinstance(value, list) else str(value).split(",")
    try:
        ratios = (str(word).partition("/") for word in words)
        return tuple(float(Fraction(above) / Fraction(below if slash else 1)) for above, slash, below in ratios)
    except (ValueError, ArithmeticError):
        raise UsageError(f"{flag} takes numbers such as 127.5, 1/255 or 104,117,123, not {value!r}") from None


def _parse_quantize(flag: str, value: str) -> bool | str:
    if value not in ("int8", "int4", "none"):
        raise UsageError(f"{flag} must be int8, int4 or none, not {value!r}")
    return value if value == "int4" else value == "int8"


def _amount(flag: str, value: str | float, units: Iterable[str], examples: str) -> tuple[float, str]:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(\D*)", str(value).strip().lower(), re.ASCII)
    if not found or found[2] not in ("", *units):
        raise UsageError(f"{flag} takes a value such as {examples}, not {value!r}")
    return float(found[1]), found[2]


def _parse_milliseconds(flag: str, value: str) -> float:
    return _amount(flag, value, ["ms"], "12.5, in ms")[0]


def _parse_bytes(flag: str, value: str) -> float:
    number, unit = _amount(flag, value, BYTES_PER_UNIT, "64MB, 512KiB, or a number of bytes")
    return number * BYTES_PER_UNIT.get(unit, 1)


def _parse_percent(flag: str, value: str) -> float:
    return _amount(flag, value, ["%"], "0.5%")[0] / 100


def _parse_accuracy(flag: str, value: str) -> float:
    """A plain 0.9 is a share. Read as a percentage, it would let every model pass."""
    number, unit = _amount(flag, value, ["%"], "87.5% or 0.875")
    if number > 100:
        raise UsageError(f"{flag} cannot be above 100%, and {value} is")
    return number / 100 if unit or number > 1 else number


TEXT = ValueType("text in quotes, with / between folders", _is_text)
TEXTS = ValueType(
    f"{TEXT.description}, or a list of such",
    lambda value: _is_text(value) or _is_list_of(_is_text, value),
    parse=_as_sequence,
)
PATTERNS = replace(TEXTS, parse=lambda flag, value: tuple(_as_sequence(flag, value)))
PATH = replace(TEXT, flag_type=Path)
PATHS = replace(TEXTS, flag_type=Path)
QUANTIZED_TYPE = replace(TEXT, parse=_parse_quantize)
MILLISECONDS = replace(TEXT, parse=_parse_milliseconds)
BYTES = replace(TEXT, parse=_parse_bytes)
PERCENT = replace(TEXT, parse=_parse_percent)
ACCURACY = replace(TEXT, parse=_parse_accuracy)
BOOLEAN = ValueType("true or false, without quotes", lambda value: isinstance(value, bool), bool)
COUNT = ValueType("a whole number above 0, without quotes", _is_count, int)
INTEGER = ValueType("a whole number, without quotes", lambda value: type(value) is int, int)
NUMBER = ValueType("a number, without quotes", lambda value: type(value) in (int, float), float)
SCALAR = ValueType("a number, true, false or text", lambda value: isinstance(value, str | int | float))
NUMBERS = ValueType(
    "a number, or a list of three",
    lambda value: SCALAR.accepts(value) or _is_list_of(SCALAR.accepts, value),
    parse=_parse_numbers,
)
SHAPE = ValueType(
    'a shape such as "1x224x224x3"', lambda value: isinstance(value, str) or _is_list_of(_is_count, value)
)
TABLE = ValueType("a table", lambda value: isinstance(value, dict))
