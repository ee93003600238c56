"""A CSV file of images and their labels, as scripts and spreadsheets write it."""

import csv
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from armplan_compiler.errors import UsageError

from ..listener import Listener
from .folders import PathFinder
from .image_files import is_image

SEPARATORS = ",;\t"
LABEL_HEADING = re.compile("label|class|category", re.IGNORECASE)
NUMBER = re.compile(r"\d+(\.\d+)?([eE]\+?\d{1,2})?")
GROUPED = re.compile(r"\d{1,3}([.,]\d{3})+")
"""1.000 is one, or a thousand, by the spreadsheet's language."""

EXPECTED = "an image's path, a comma, then its label"


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(table: Path, listener: Listener, may_be_numbers: bool) -> list[tuple[Path, str]]:
    """With `may_be_numbers`, labels that are mostly numbers must all be, and come back as plain digits."""
    lines = read_lines(table)
    try:
        rows = max((_rows(lines, separator) for separator in SEPARATORS), key=lambda rows: sum(map(_is_sample, rows)))
    except csv.Error as error:
        raise UsageError(f"{table} is not a CSV file: {error}. Look for a quote that is never closed.") from None
    start = next((index for index, row in enumerate(rows) if _image_column(row) is not None), None)
    if start is None:
        raise UsageError(f"{table} holds no samples. Expected lines of {EXPECTED}.")
    headings, samples = rows[:start], rows[start:]
    finder = PathFinder(table.parent)
    for line, cells in headings:
        if sum(map(bool, cells)) > 1 and (named := [cell for cell in cells if os.path.isfile(finder.find(cell))]):  # noqa: PTH113
            raise UsageError(f"line {line} of {table} names {named[0]}, which lacks an image's suffix. Rename it.")
    if len(headings) > 1:
        listener.notice(f"skipped the lines of {table} before line {samples[0].line}, which name no image")
    image, label = _columns(table, headings, samples[0])
    for line, cells in samples:
        if len(cells) <= max(image, label) or not cells[label] or not is_image(Path(cells[image])):
            raise UsageError(f"line {line} of {table} must be {EXPECTED}, not {cells}")
    labels = [row.cells[label] for row in samples]
    numbers = [text for text in labels if NUMBER.fullmatch(text) or GROUPED.fullmatch(text)]
    if may_be_numbers and len(numbers) > len(labels) / 2:
        labels = [_digits(text, f"line {row.line} of {table}") for row, text in zip(samples, labels, strict=True)]
    files = [finder.find(row.cells[image]) for row in samples]
    return list(zip(files, labels, strict=True))


def read_lines(file: Path) -> list[str]:
    try:
        with file.open(encoding="utf-8-sig") as lines:
            return list(lines)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it again with the UTF-8 encoding.") from None


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in rows if any(row.cells)]


def _image_column(row: _Row) -> int | None:
    return next((column for column, cell in enumerate(row.cells) if is_image(Path(cell))), None)


def _is_sample(row: _Row) -> bool:
    return len(row.cells) > 1 and _image_column(row) is not None


def _columns(table: Path, headings: Sequence[_Row], first: _Row) -> tuple[int, int]:
    """The column of the images, and the column of the labels."""
    image = _image_column(first) or 0
    for row in reversed(headings):
        for column, heading in enumerate(row.cells):
            if column != image and LABEL_HEADING.match(heading) and sum(map(bool, row.cells)) > 1:
                return image, column
    if image and len(first.cells) > 2:
        raise UsageError(f"cannot tell which column of {table} holds the labels. Give it the heading `label`.")
    return image, 0 if image else 1


def _digits(label: str, place: str) -> str:
    if not NUMBER.fullmatch(label) or GROUPED.fullmatch(label) or not float(label).is_integer():
        raise UsageError(
            f"{place} has the label {label!r}, among class numbers. Write it as plain digits or, "
            "if the labels are names, list them in --classes FILE."
        )
    return str(int(float(label)))
