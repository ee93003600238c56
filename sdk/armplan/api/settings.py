"""armplan.toml, which supplies whatever a command leaves out."""

import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from armplan_boards import known_boards
from armplan_compiler.errors import UsageError

from ..board.select import AUTO
from ..text import format_shape, parse_shape, suggestion
from ..transports.target import Target
from .choices import with_choices
from .model import ModelOptions

FILE_NAME, VERSION = "armplan.toml", 1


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


class _Kind(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.isprintable()


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_list_of(accepts: Callable[[Any], bool], value: Any) -> bool:
    return isinstance(value, list) and all(map(accepts, value))


TEXT = _Kind("text in quotes, with / between folders", _is_text)
TEXTS = _Kind(f"{TEXT.description}, or a list of such", lambda value: _is_text(value) or _is_list_of(_is_text, value))
FLAG = _Kind("true or false, without quotes", lambda value: isinstance(value, bool))
COUNT = _Kind("a whole number above 0, without quotes", _is_count)
TABLE = _Kind("a table", lambda value: isinstance(value, dict))
SHAPE = _Kind('a shape such as "1x224x224x3"', lambda value: isinstance(value, str) or _is_list_of(_is_count, value))
SCALAR = _Kind("a number, true, false or text", lambda value: isinstance(value, str | int | float))
NUMBER = _Kind("a number, without quotes", lambda value: type(value) in (int, float))
NUMBERS = _Kind(
    "a number, or a list of three", lambda value: SCALAR.accepts(value) or _is_list_of(SCALAR.accepts, value)
)

CHOICE_KEYS = {
    **dict.fromkeys(["quantize", "calibration", "ranges", "input-type", "output-type", "resize", "channels"], TEXT),
    **dict.fromkeys(["percentile", "max-error", "crop"], NUMBER),
    **dict.fromkeys(["mean", "scale"], NUMBERS),
    "keep-float": TEXTS,
    "auto-float": FLAG,
}
TOP_KEYS = {"model": TEXTS, "data": TEXT, "board": TEXT, "output": TEXTS, "input": TABLE, "set": TABLE, "boards": TABLE}
TOP_KEYS |= {"version": COUNT, "precision": TEXT, "backend": TEXT, **CHOICE_KEYS}
BOARD_KEYS = {
    "host": TEXT,
    "identity": TEXT,
    "accept-host-key": FLAG,
    "serial": TEXT,
    "baud": COUNT,
    "replace-host-key": FLAG,
    "legacy-ssh": FLAG,
    "folder": TEXT,
    "emulate": FLAG,
    "timeout": COUNT,
    "threads": COUNT,
    "backend": TEXT,
}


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
    """Escaped, which shows up curly quotes and no-break spaces."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    return f', in {line!a}.\nLines look like model = "folder/file.tflite", with plain spaces and straight quotes.'


def _settings(table: dict[str, Any], folder: Path) -> Settings:
    if _is_count(version := table.get("version", 1)) and version > VERSION:
        raise UsageError(f"it has format version {version}, and this armplan reads version {VERSION}. Upgrade armplan.")
    if isinstance(table.get("board"), dict):
        raise UsageError("a board's table is spelled [boards.NAME], with an s")
    _check(table, TOP_KEYS, "at the top")
    shapes, constants, boards = (table.get(key, {}) for key in ("input", "set", "boards"))
    _check(shapes, dict.fromkeys(shapes, SHAPE), "in [input]")
    _check(constants, dict.fromkeys(constants, SCALAR), "in [set]")
    own_boards = [name for name in boards if name.endswith(".toml")]
    _check(boards, dict.fromkeys([*(board.name for board in known_boards()), AUTO, *own_boards], TABLE), "in [boards]")
    options = ModelOptions(
        inputs={name: parse_shape(name, _as_typed(shape)) for name, shape in shapes.items()},
        outputs=_as_list(table.get("output", [])),
        constants={name: _as_typed(value) for name, value in constants.items()},
        precision=table.get("precision"),
        backend=table.get("backend"),
    )
    return Settings(
        model=tuple(_path(name, folder) for name in _as_list(table.get("model", []))),
        options=with_choices(options, _choices(table, folder)),
        data=_path(table["data"], folder) if "data" in table else None,
        board=table.get("board"),
        boards={name: _board_settings(name, values, folder) for name, values in boards.items()},
    )


def _choices(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    choices = {key.replace("-", "_"): table[key] for key in CHOICE_KEYS if key in table}
    if "calibration" in choices:
        choices["calibration"] = _path(choices["calibration"], folder)
    return choices | {"keep_float": tuple(_as_list(choices.get("keep_float", [])))}


def _board_settings(name: str, table: dict[str, Any], folder: Path) -> BoardSettings:
    _check(table, BOARD_KEYS, f"in [boards.{name}]")
    if "host" in table and table.get("emulate"):
        raise UsageError(f"[boards.{name}] has both a host and emulate = true. Remove one.")
    if "serial" in table and ("host" in table or table.get("emulate")):
        raise UsageError(f"[boards.{name}] has serial, and also a host or emulate = true. Keep one.")
    target = Target(
        serial=table.get("serial"),
        baud=table.get("baud"),
        host=table.get("host"),
        identity=_path(table["identity"], folder) if "identity" in table else None,
        accept_host_key=table.get("accept-host-key", False),
        replace_host_key=table.get("replace-host-key", False),
        legacy_ssh=table.get("legacy-ssh", False),
        folder=table.get("folder"),
        emulate=table.get("emulate", False),
        timeout=table.get("timeout", Target.timeout),
    )
    return BoardSettings(target, table.get("threads"), table.get("backend"))


def _check(table: Mapping[str, Any], kinds: Mapping[str, _Kind], place: str) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise UsageError(f"unknown key {key!r} {place}. {_advice(key, kinds)}")
        if not kinds[key].accepts(value):
            raise UsageError(f"{key!r} {place} must be {kinds[key].description}, not {value!r}")


def _advice(key: str, kinds: Mapping[str, _Kind]) -> str:
    if key in TOP_KEYS:
        return "It belongs at the top of the file, before any [table]."
    if key in BOARD_KEYS:
        return "It belongs in a [boards.NAME] table."
    return suggestion(key, kinds)


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _as_typed(value: Any) -> str:
    if isinstance(value, list):
        return format_shape(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _path(name: str, folder: Path) -> Path:
    return folder / (Path(name).expanduser() if name.startswith("~/") else name)
