"""Reports and errors as text, for people."""

from collections.abc import Iterable

from armplan_compiler.errors import ArmplanError

from ...text import printable
from . import boards, estimates, fleets, models, selftest, timings  # noqa: F401  # they add to as_text
from .common import as_text

__all__ = ["as_text", "error_as_text", "for_terminal"]


def for_terminal(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def error_as_text(error: ArmplanError) -> str:
    return for_terminal(f"Error: {error}".split("\n"))
