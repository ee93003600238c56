"""Reads a board's TOML profile."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .cores import CORES, KIB, Core

PROFILES = Path(__file__).parent / "profiles"
VERSION = 1
MAX_THREADS = 64


class BoardFileError(Exception):
    """No such board, or its profile is wrong."""


@dataclass(frozen=True)
class Board:
    name: str
    description: str
    core: Core
    """On big.LITTLE, the big one."""

    threads: int
    """The default number of threads: one for each such core."""

    little_core: Core | None = None
    gpu: str | None = None
    baud: int = 115_200
    """The speed of the serial console."""

    compatible: tuple[str, ...] = ()
    """Any of these in /proc/device-tree/compatible identifies the board."""

    mhz: int | None = None
    """The usual full clock, which turns predicted cycles into time."""


def known_boards() -> list[Board]:
    return [_read(path) for _, path in sorted(_profiles().items())]


def load_board(name_or_path: str | Path) -> Board:
    """A known board by its name, or the user's own by the path of its .toml file."""
    profiles, path = _profiles(), Path(name_or_path)
    if str(name_or_path) in profiles:
        return _read(profiles[str(name_or_path)])
    if path.suffix.lower() == ".toml":
        return _read(path)
    raise BoardFileError(
        f"{_unknown('board', str(name_or_path), profiles)} Or give the path of your own .toml profile."
    )


def _profiles() -> dict[str, Path]:
    return {path.stem: path for path in PROFILES.glob("*.toml")}


def _read(path: Path) -> Board:
    try:
        return _board(path.stem, tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise BoardFileError(f"Cannot read the board profile {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BoardFileError(f"The board profile {path} is not TOML in UTF-8. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise BoardFileError(
            f"The board profile {path} is not TOML: {error}. "
            'Lines look like core = "cortex-a53", with plain spaces and straight quotes.'
        ) from None
    except BoardFileError as error:
        raise BoardFileError(f"In the board profile {path}: {error}") from None


_KEY_TYPES = {
    "version": int,
    "description": str,
    "core": str,
    "threads": int,
    "cache_kib": int,
    "mhz": int,
    "little_core": str,
    "gpu": str,
    "baud": int,
    "compatible": list,
}
_TYPE_NAMES = {str: "a quoted string", int: "a whole number above 0, without quotes", list: "a list of quoted strings"}


def _board(name: str, table: Mapping[str, Any]) -> Board:
    if isinstance(version := table.get("version", 1), int) and version > VERSION:
        raise BoardFileError(
            f"It has format version {version}, and this armplan reads version {VERSION}. Upgrade armplan."
        )
    for key, value in table.items():
        _check(key, value)
    if "core" not in table:
        raise BoardFileError('It names no core. Add a line such as core = "cortex-a53".')
    if table.get("threads", 1) > MAX_THREADS:
        raise BoardFileError(f"threads must be at most {MAX_THREADS}.")
    core = _core(table["core"])
    return Board(
        name,
        table.get("description", name),
        replace(core, l2_bytes=table["cache_kib"] * KIB) if "cache_kib" in table else core,
        table.get("threads", 1),
        _core(table["little_core"]) if "little_core" in table else None,
        table.get("gpu"),
        table.get("baud", Board.baud),
        tuple(table.get("compatible", ())),
        table.get("mhz"),
    )


def _check(key: str, value: object) -> None:
    if key not in _KEY_TYPES:
        raise BoardFileError(_unknown("key", key, _KEY_TYPES))
    if (
        type(value) is not _KEY_TYPES[key]
        or (isinstance(value, int) and value < 1)
        or (isinstance(value, list) and not all(isinstance(item, str) for item in value))
    ):
        raise BoardFileError(f"{key} must be {_TYPE_NAMES[_KEY_TYPES[key]]}, not {value!r}.")


def _core(name: str) -> Core:
    if name not in CORES:
        raise BoardFileError(_unknown("core", name, CORES))
    return CORES[name]


def _unknown(kind: str, name: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    guess = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name.lower(), choices, n=1))
    return f"There is no {kind} {name!r}.{guess} The {kind}s are {', '.join(choices)}."
