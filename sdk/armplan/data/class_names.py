"""Gives class names their numbers. One name too many or too few would shift the rest, so the names are counted."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.labels import NUMBERED

from ..listener import Listener
from ..text import counted
from .folders import nfc
from .label_table import read_lines

HEADING = re.compile(r"#.*|([\W_]*(class(es)?|labels?|names?|category|categories|id|index))+\W*", re.IGNORECASE)


class ModelClasses(NamedTuple):
    total: int
    label_offset: int

    @property
    def names_needed(self) -> int:
        return self.total - self.label_offset

    def __str__(self) -> str:
        offset = f", so --label-offset {self.label_offset} needs {self.names_needed}" if self.label_offset else ""
        return f"the model has {self.total} classes{offset}"


class _Line(NamedTuple):
    number: int
    name: str


def numbers_by_sorting(
    names: set[str], empty_folders: set[str], model: ModelClasses | None, listener: Listener
) -> dict[str, int]:
    if model and len(names | empty_folders) == model.names_needed:
        names = names | empty_folders
    if model and len(names) != model.names_needed:
        problem = f"the data has samples of {counted(len(names), 'name')} ({_some(sorted(names))}), but {model}"
        advice = f"List all the model's classes, in its order, in --classes FILE.{_background_hint(len(names), model)}"
        if len(names) > model.names_needed:
            raise UsageError(f"{problem}, so sorting the names cannot number them. {advice}")
        listener.warn(f"{problem}. The labels are right only if these are its first classes, in sorted order. {advice}")
    else:
        listener.notice(f"the {len(names)} classes are numbered in sorted order; --classes FILE gives another")
    return {name: number for number, name in enumerate(sorted(names))}


def numbers_from_file(
    file: Path, names: Collection[str], model: ModelClasses | None, listener: Listener
) -> dict[str, int]:
    """`names` are those that the data uses."""
    lines = [_Line(number, nfc(text.strip())) for number, text in enumerate(read_lines(file), 1)]
    while lines and not lines[-1].name:
        lines.pop()
    if not any(line.name in names for line in lines):
        lines = _without_numbering(lines, file)
    if model and len(filled := [line for line in lines if line.name]) == model.names_needed:
        lines = filled
    if model and len(lines) != model.names_needed:
        _report_wrong_count(file, lines, names, model, listener)
    _check_names(file, lines, names)
    if doubts := _doubtful_lines(lines, names):
        listener.warn(f"in {file}, {doubts[0]}. It is counted as a class; if it is none, the later labels are wrong.")
    return {line.name: number for number, line in enumerate(lines)}


def _report_wrong_count(
    file: Path, lines: Sequence[_Line], names: Collection[str], model: ModelClasses, listener: Listener
) -> None:
    """Lines after the last name that the data uses shift no label, so only a doubt about the others is an error."""
    listed = [line for line in lines if line.name]
    leading = lines[: max((index for index, line in enumerate(lines, 1) if line.name in names), default=len(lines))]
    trailing_doubts = len(_doubtful_lines(lines, names)) - len(_doubtful_lines(leading, names))
    causes = _doubtful_lines([line for line in leading if line.name], names)
    if len(listed) - trailing_doubts > model.names_needed:
        unused = (line for line in leading if line.name and line.name not in names)
        causes += [f"line {x.number}, {x.name!r}, has no samples and may be a heading or a stray line" for x in unused]
    causes += [f"line {line.number} is blank" for line in leading if not line.name]
    problem = f"{file} lists {counted(len(listed), 'name')}, but {model}"
    advice = f"Give one line for each class, and no others.{_background_hint(len(listed), model)}"
    if causes or not 0 < len(leading) <= model.names_needed:
        raise UsageError(f"{'; '.join([problem, *causes[:1]])}. {advice}")
    listener.warn(f"{problem}. The labels are right only if the list starts with its first classes. {advice}")


def _without_numbering(lines: Sequence[_Line], file: Path) -> list[_Line]:
    """Reads lines such as `0 cat` and `1. dog`. The numbers must agree with the order of the lines."""
    matches = {line.number: match for line in lines if (match := NUMBERED.fullmatch(line.name))}
    if len(matches) <= sum(bool(line.name) for line in lines) / 2:
        return list(lines)
    numbered: list[_Line] = []
    start = min(int(next(iter(matches.values()))["number"]), 1)
    for line in (line for line in lines if line.name):
        match, expected = matches.get(line.number), start + len(numbered)
        if match is None or int(match["number"]) != expected:
            raise UsageError(
                f"the lines of {file} are numbered, but line {line.number} is {line.name!r} where number {expected} "
                "is due. Give one line for each class, in the model's order, with no heading."
            )
        numbered.append(_Line(line.number, match["name"]))
    return numbered


def _check_names(file: Path, lines: Sequence[_Line], names: Collection[str]) -> None:
    places = _line_numbers(lines)
    for name in sorted(names):
        if name not in places:
            similar = [text for text in places if name.casefold() in text.casefold()] or get_close_matches(name, places)
            nearest = f" The nearest is line {places[similar[0]][0]}, {similar[0]!r}." if similar else ""
            numbers = " Labels that are class numbers need no --classes." * name.isdecimal()
            raise UsageError(f"the class {name!r} is not a line of {file}.{nearest} Make the names match.{numbers}")
        if len(places[name]) > 1:
            raise UsageError(
                f"line {places[name][1]} of {file} repeats {name!r} from line {places[name][0]}, so its samples could "
                "be of either class. Give each class its own name."
            )


def _doubtful_lines(lines: Sequence[_Line], names: Collection[str]) -> list[str]:
    """Real lists have such lines too, as placeholders for unused classes, so only a wrong count makes them errors."""
    places, doubts = _line_numbers(lines), []
    for number, name in lines:
        if not name:
            doubts.append(f"line {number} is blank")
        elif number != places[name][0]:
            doubts.append(f"line {number} repeats {name!r} from line {places[name][0]}")
        elif name not in names and HEADING.fullmatch(name) and (number == lines[0].number or name.startswith("#")):
            doubts.append(f"line {number}, {name!r}, looks like a heading or a comment")
    return doubts


def _line_numbers(lines: Sequence[_Line]) -> dict[str, list[int]]:
    places = defaultdict(list)
    for number, name in lines:
        places[name].append(number)
    return dict(places)


def _background_hint(listed: int, model: ModelClasses) -> str:
    if listed == model.total:
        return " Or leave out --label-offset."
    return " If the model's class 0 is the background, give --label-offset 1." * (listed == model.total - 1)


def _some(names: Sequence[str]) -> str:
    return ", ".join([*map(repr, names[:5]), *["..."] * (len(names) > 5)])
