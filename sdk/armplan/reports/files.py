"""Writes reports for later: as JSON, as a page, as a trace, or for a CI system."""

from pathlib import Path
from typing import Any

from ..deploy.fleet import Fleet
from ..output_files import write_file
from ..selftests.report import SelfTest
from .ci import as_junit, as_markdown
from .estimates import Estimate
from .gates import Gated
from .html import as_html
from .json import as_json
from .trace import as_trace
from .types import BackendBenchmarks, Measurement, Profile


def save_json(report: Measurement | BackendBenchmarks | Estimate | Fleet[Any] | SelfTest, file: Path | str) -> None:
    _write(file, f"{as_json(report)}\n")


def save_html(profile: Profile, file: Path | str) -> None:
    _write(file, as_html(profile))


def save_trace(profile: Profile, file: Path | str) -> None:
    _write(file, as_trace(profile))


def save_markdown(gated: Gated[Any], file: Path | str) -> None:
    _write(file, as_markdown(gated))


def save_junit(gated: Gated[Any], file: Path | str) -> None:
    _write(file, as_junit(gated))


def _write(file: Path | str, text: str) -> None:
    write_file(file, text.encode(errors="backslashreplace"))
