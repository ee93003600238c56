"""Writes docs/operators.md from the importers' tables."""

import textwrap
from importlib import import_module
from typing import Any

from .core.formats import SIGNATURES
from .core.registry import OperatorRegistry
from .core.walker import Operator

INTRODUCTION = """# Operators

The operators that each format's importer takes, under the names of its specification. Whatever decides a shape must
be known when compiling, apart from [lengths that vary](state.md).
`sdk inspect MODEL` lists all that blocks a particular model.

This page is generated: `python -m armplan_compiler.importers.catalogue > docs/operators.md`."""


def catalogue() -> str:
    packages = dict.fromkeys(package for _, package in SIGNATURES)
    sections = [_section(import_module(f"{__package__}.{package}").OPERATORS) for package in packages]
    return "\n\n".join([INTRODUCTION, *sections])


def _section(operators: OperatorRegistry[Any]) -> str:
    by_note: dict[str, list[str]] = {}
    for kind in sorted(operators.table, key=str.lower):
        by_note.setdefault(_note(operators.table[kind]), []).append(f"`{kind}`")
    parts = [f"## {operators.format_name}", textwrap.fill(", ".join(by_note.pop("")), 120)]
    if by_note:
        rows = (f"| {', '.join(kinds)} | {note} |" for note, kinds in by_note.items())
        parts.append("\n".join(["| Operator | Note |", "| --- | --- |", *rows]))
    return "\n\n".join(parts)


def _note(operator: Operator) -> str:
    note = operator.note or ("constant inputs only" if operator.shape_from_data else "")
    return note and f"{note[0].upper()}{note[1:].removesuffix('.')}."


if __name__ == "__main__":
    print(catalogue())
