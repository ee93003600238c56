"""armplan.toml, which supplies whatever a command leaves out."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from armplan_boards import known_boards
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.preprocessing import Preprocessing

from ..board.select import AUTO
from ..option_types import COUNT, TABLE, Assignments, ValueType
from ..options import OPTIONS, Merge, Option, Place, options_filling
from ..text import suggestion
from ..transports.target import Target
from .model import ModelOptions

FILE_NAME, VERSION = "armplan.toml", 1
FILE_KEYS = {"version": COUNT, "boards": TABLE}
"""The top-level keys that are not options."""

NESTED_DEFAULTS = {"preprocessing": Preprocessing()}
"""What an option starts from when the field that holds it is still None."""

Filled = TypeVar("Filled", ModelOptions, Target)


@dataclass(frozen=True)
class BoardSettings:
    target: Target = field(default_factory=Target)
    threads: int | None = None
    backend: str | None = None


@dataclass(frozen=True)
class Settings:
    model: tuple[Path, ...] = ()
    options: ModelOptions = field(default_factory=ModelOptions)
    data: Path | None = None
    board: str | None = None
    boards: Mapping[str, BoardSettings] = field(default_factory=dict)


def with_options(base: Filled, values: Mapping[str, Any]) -> Filled:
    """A copy of `base` with each parsed value, given by its option's name, merged into that option's field."""
    options = {str(option.field).partition(".")[2]: option for option in options_filling(type(base))}
    given = {path: option for path, option in options.items() if option.name in values}
    changes: dict[str, Any] = {}
    if any(option.merge is Merge.EXCLUSIVE for option in given.values()):
        changes = {path: getattr(type(base), path) for path in options if options[path].merge is Merge.EXCLUSIVE}

    # A nested class checks its fields against each other, so all of its changes are made in one step.
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    for path, option in given.items():
        parent, _, name = path.rpartition(".")
        old = getattr(_nested(base, parent) if parent else base, name)
        (nested[parent] if parent else changes)[name] = _merged(option.merge, old, values[option.name])
    changes |= {parent: replace(_nested(base, parent), **nested[parent]) for parent in sorted(nested)}
    return replace(base, **changes)


def _nested(base: object, name: str) -> Any:
    return getattr(base, name) or NESTED_DEFAULTS[name]


def _merged(merge: Merge, old: Any, new: Any) -> Any:
    if merge is Merge.BY_NAME:
        return {**old, **new}
    return old if merge is Merge.REPLACE_UNLESS_EMPTY and not new else new


def load_settings(folder: Path | str = ".") -> Settings:
    """The folder's armplan.toml, or no settings where it has none. Paths in it are relative to the folder."""
    file = Path(folder, FILE_NAME)
    if not file.exists():
        return Settings()
    try:
        text = file.read_text(encoding="utf-8-sig")
        return _settings(tomllib.loads(text), file.parent)
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}{_faulty_line(text, error)}") from None
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None


def _faulty_line(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Quotes the line in ASCII, so that curly quotes and no-break spaces become visible."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    return f', in {line!a}.\nLines look like model = "folder/file.tflite", with plain spaces and straight quotes.'


def _settings(table: dict[str, Any], folder: Path) -> Settings:
    if COUNT.accepts(version := table.get("version", 1)) and version > VERSION:
        raise UsageError(f"it has format version {version}, and this armplan reads version {VERSION}. Upgrade armplan.")
    if isinstance(table.get("board"), dict):
        raise UsageError("a board's table is spelled [boards.NAME], with an s")
    _check(table, _key_types(Place.TOP), "at the top")
    boards = table.get("boards", {})
    own_boards = [name for name in boards if name.endswith(".toml")]
    _check(boards, dict.fromkeys([*(board.name for board in known_boards()), AUTO, *own_boards], TABLE), "in [boards]")
    values = _parse(table, Place.TOP, folder)
    return Settings(
        model=values.get("files", ()),
        options=with_options(ModelOptions(), values),
        data=values.get("data"),
        board=values.get("board"),
        boards={name: _board_settings(name, board_table, folder) for name, board_table in boards.items()},
    )


def _board_settings(name: str, table: dict[str, Any], folder: Path) -> BoardSettings:
    _check(table, _key_types(Place.BOARD), f"in [boards.{name}]")
    if "host" in table and table.get("emulate"):
        raise UsageError(f"[boards.{name}] has both a host and emulate = true. Remove one.")
    if "serial" in table and ("host" in table or table.get("emulate")):
        raise UsageError(f"[boards.{name}] has serial, and also a host or emulate = true. Keep one.")
    if "place" in table and ("host" in table or "serial" in table or table.get("emulate")):
        raise UsageError(f"[boards.{name}] has a place, and also a host, serial or emulate = true. Keep one.")
    values = _parse(table, Place.BOARD, folder)
    return BoardSettings(with_options(Target(), values), values.get("threads"), values.get("backend"))


def _options_at(place: Place) -> dict[str, Option]:
    return {option.key: option for option in OPTIONS if place in option.toml}


def _key_types(place: Place) -> dict[str, ValueType]:
    return {key: option.type for key, option in _options_at(place).items()} | (FILE_KEYS if place is Place.TOP else {})


def _parse(table: Mapping[str, Any], place: Place, folder: Path) -> dict[str, Any]:
    return {
        option.name: option.type.from_toml(option.flag, table[key], folder)
        for key, option in _options_at(place).items()
        if key in table
    }


def _check(table: Mapping[str, Any], types: Mapping[str, ValueType], where: str) -> None:
    for key, value in table.items():
        if key not in types:
            raise UsageError(f"unknown key {key!r} {where}. {_advice(key, types)}")
        if not (expected := types[key]).accepts(value):
            raise UsageError(f"{key!r} {where} must be {expected.description}, not {value!r}")
        if isinstance(expected, Assignments):
            _check(value, dict.fromkeys(value, expected.entry), f"in [{key}]")


def _advice(key: str, types: Mapping[str, ValueType]) -> str:
    if key in _key_types(Place.TOP):
        return "It belongs at the top of the file, before any [table]."
    if key in _key_types(Place.BOARD):
        return "It belongs in a [boards.NAME] table."
    return suggestion(key, types)
