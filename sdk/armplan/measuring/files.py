"""Writes benchmarks and profiles for later: as JSON, as a page, or as a trace."""

from pathlib import Path

from armplan_compiler.errors import UsageError

from ..render import as_json
from ..reports import BackendBenchmarks, Measurement, Profile
from .page import as_html
from .trace import as_trace


def save_json(report: Measurement | BackendBenchmarks, file: Path | str) -> None:
    _write(Path(file), f"{as_json(report)}\n")


def save_html(profile: Profile, file: Path | str) -> None:
    _write(Path(file), as_html(profile))


def save_trace(profile: Profile, file: Path | str) -> None:
    _write(Path(file), as_trace(profile))


def require_places(*files: Path | None) -> None:
    """Called before measuring, so that a typing slip costs no run."""
    named = [file for file in files if file]
    for file in named:
        if file.is_dir() or not file.parent.is_dir():
            raise UsageError(f"cannot write {file}. Give the name of a file in a folder that exists.")
    if len({file.resolve() for file in named}) < len(named):
        raise UsageError("--save, --html and --trace each need a file of their own")


def _write(file: Path, text: str) -> None:
    try:
        file.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}. Choose another path.") from None
