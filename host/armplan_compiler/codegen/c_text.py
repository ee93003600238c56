"""Formats Python values as C source."""

import math
import re
import textwrap
from collections.abc import Iterable

INT64_MIN = -(2**63)


def number(value: bool | int | float) -> str:
    if isinstance(value, float):
        if math.isfinite(value):
            return repr(value)
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return "INT64_MIN" if value == INT64_MIN else f"{value:d}u" if value >= -INT64_MIN else f"{value:d}"


def string(text: str) -> str:
    """Octal escapes, unlike hexadecimal ones, cannot run on into the next character. `?` could start a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    encoded = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in encoded) + '"'


def comment(text: str) -> str:
    return "/* " + re.sub(r"[^ -~]|[*\\?]", "_", text) + " */"


def identifier(text: str) -> str:
    return re.sub(r"\W+", "_", text, flags=re.ASCII)


def braces(items: Iterable[str]) -> str:
    return "{" + (", ".join(items) or "0") + "}"


def wrapped(text: str) -> str:
    """Fills lines of 116 columns, breaking only after commas. The text must hold no string literal."""
    lines = textwrap.wrap(re.sub(r"(?<!,) ", "\0", text), 116, subsequent_indent="    ", break_long_words=False,
                          break_on_hyphens=False)  # fmt: skip
    return "\n".join(lines).replace("\0", " ")


def table(declaration: str, rows: Iterable[str]) -> str:
    body = "".join(textwrap.indent(row if '"' in row else wrapped(row), "    ") + ",\n" for row in rows)
    return f"{declaration} = {{\n{body}}};"


def function(signature: str, statements: Iterable[str]) -> str:
    body = textwrap.indent("\n".join(statements), "    ")
    return f"{signature} {{\n{body}\n}}"
