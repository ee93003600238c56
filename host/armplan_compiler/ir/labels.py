"""Lists of class names, as people and tools write them, and how they line up with a model's classes."""

import ast
import json
import re
from collections.abc import Mapping
from itertools import pairwise

from ..errors import UsageError

NUMBERED = re.compile(r"(?P<number>[0-9]{1,9})(\s*[.:,;)=]\s*|\s+)(?P<name>.+)")
BACKGROUND = re.compile(r"[\W_]*(background|bg|unlabell?ed|dummy|n/a)?[\W_]*", re.IGNORECASE)
MOST_CLASSES = 1_000_000
IMAGENET_CLASSES = 1000


def parse_labels(text: str) -> tuple[str, ...]:
    """Takes a name a line, with or without its number, or a list or dict in JSON or Python. Raises ValueError."""
    if re.match(r"""\s*(\{|\[\s*["'])""", text):
        return labels_in(parse_literal(text))
    lines = [line.strip() for line in text.rstrip().splitlines()]
    matches = [match for line in lines if (match := NUMBERED.fullmatch(line))]
    numbers = [int(match["number"]) for match in matches]
    # In lists such as "1 star", "2 stars" and "3 stars", the numbers are part of the names.
    are_distinct = len({match["name"] for match in matches}) > 0.7 * sum(map(bool, lines))
    if not (are_distinct and numbers[0] <= 1):
        return tuple(lines)
    if stray := [line for line in lines if line and not NUMBERED.fullmatch(line)]:
        raise ValueError(f"its lines are numbered, but {stray[0]!r:.80} is not")
    if disordered := [second for first, second in pairwise(numbers) if second <= first]:
        raise ValueError(f"its lines are numbered, but {disordered[0]} is out of order")
    return labels_in({match["number"]: match["name"] for match in matches})


def parse_literal(text: str) -> object:
    for parse in json.loads, ast.literal_eval:
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise ValueError("it starts as a list or a dict, but is neither JSON nor Python")


def labels_in(names: object) -> tuple[str, ...]:
    """Takes a list, or names by number. A number that is left out gets an empty name. Raises ValueError."""
    if isinstance(names, Mapping):
        names = names.get("id2label", names)  # Hugging Face's config.json
    by_number = dict(enumerate(names)) if isinstance(names, list) else names
    is_table = isinstance(by_number, Mapping) and all(str(key).isdecimal() for key in by_number)
    if not (isinstance(by_number, Mapping) and is_table and all(isinstance(x, str) for x in by_number.values())):
        raise ValueError("it holds neither a list of names nor names by number")
    labels = {int(key): name.encode(errors="replace").decode().strip() for key, name in by_number.items()}
    if (count := max(labels, default=-1) + 1) > MOST_CLASSES:
        raise ValueError(f"it has a class number above {MOST_CLASSES:,}")
    return tuple(labels.get(number, "") for number in range(count))


def fit_labels(labels: tuple[str, ...], class_count: int | None) -> tuple[str, ...]:
    """One name for each class. A detector that does not show how many it has never counts the background."""
    named = tuple(filter(None, labels))
    if not named:
        return ()
    if class_count is None:
        return _without_background(labels)
    for reading in labels, _without_background(labels), named, _without_background(named):
        if len(reading) == class_count:
            return reading
    if len(named) == IMAGENET_CLASSES == class_count - 1 and named == _without_background(named):
        return ("background", *named)  # as in TensorFlow's ImageNet models
    hint = " If class 0 is the background, add a first line that says so." * (len(named) == class_count - 1)
    raise UsageError(
        f"there are {len(named)} labels, from {named[0]!r:.40} to {named[-1]!r:.40}, but the model has {class_count} "
        f"classes. Give --labels a file with one line for each class, and no others.{hint}"
    )


def _without_background(labels: tuple[str, ...]) -> tuple[str, ...]:
    return labels[1:] if labels and BACKGROUND.fullmatch(labels[0]) else labels
