"""Writes benchmarks and profiles for later: as JSON, as a page, or as a trace."""

from pathlib import Path

from ..destinations import write_file
from ..render import as_json
from ..reports import BackendBenchmarks, Measurement, Profile
from .page import as_html
from .trace import as_trace


def save_json(report: Measurement | BackendBenchmarks, file: Path | str) -> None:
    _write(file, f"{as_json(report)}\n")


def save_html(profile: Profile, file: Path | str) -> None:
    _write(file, as_html(profile))


def save_trace(profile: Profile, file: Path | str) -> None:
    _write(file, as_trace(profile))


def _write(file: Path | str, text: str) -> None:
    write_file(file, text.encode(errors="backslashreplace"))
