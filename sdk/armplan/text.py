"""Parses values that people type, and formats values for them to read."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from armplan_compiler.errors import UsageError

SHAPE = re.compile(r"0*[1-9][0-9]*(\s*[xX,]\s*0*[1-9][0-9]*)*")
SIZE_OR_NAME = re.compile(r"0*[1-9][0-9]*|[^\W\d][\w +]*")


def parse_shape(name: str, text: str) -> tuple[int | str, ...] | None:
    """None for empty text, which keeps the model's own shape. Commas between the sizes let a name hold an x."""
    if not text.strip():
        return None
    separator = "," if "," in text and not SHAPE.fullmatch(text.strip()) else "[xX,]"
    words = [word.strip() for word in re.split(separator, text)]
    if not all(map(SIZE_OR_NAME.fullmatch, words)):
        raise UsageError(
            f"the shape of {name!r} must be positive sizes such as 1x224x224x3, or names from --dim, not {text!r}"
        )
    return tuple(int(word) if word.isdecimal() else word for word in words)


def check_range(flag: str, value: float, least: int, most: int) -> None:
    if not least <= value <= most:
        raise UsageError(f"{flag} must be from {least} to {most}, not {value}")


def format_shape(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def format_size(count: float) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} KB"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def suggestion(word: str, valid: Iterable[str]) -> str:
    choices = list(valid)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"The choices are: {', '.join(choices)}."


def printable(text: str) -> str:
    """Escapes control characters, so that a name or path cannot send commands to the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
