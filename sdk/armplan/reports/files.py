"""Writes benchmarks and profiles for later: as JSON, as a page, or as a trace."""

from pathlib import Path

from ..output_files import write_file
from ..selftests.report import SelfTest
from .html import as_html
from .json import as_json
from .trace import as_trace
from .types import BackendBenchmarks, Measurement, Profile


def save_json(report: Measurement | BackendBenchmarks | SelfTest, file: Path | str) -> None:
    _write(file, f"{as_json(report)}\n")


def save_html(profile: Profile, file: Path | str) -> None:
    _write(file, as_html(profile))


def save_trace(profile: Profile, file: Path | str) -> None:
    _write(file, as_trace(profile))


def _write(file: Path | str, text: str) -> None:
    write_file(file, text.encode(errors="backslashreplace"))
