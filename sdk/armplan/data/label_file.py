"""The file that --labels names."""

from collections.abc import Sequence
from pathlib import Path

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.labels import labels_in, parse_labels

from .label_table import read_lines

OTHER_FORMATS = (".yaml", ".yml", ".pbtxt", ".csv", ".tsv")
ADVICE = "Give a text file with one name a line, in the model's order."


def read_labels(source: Path | str | Sequence[str]) -> tuple[str, ...]:
    """A path is read. Any other sequence holds the names themselves."""
    is_file = isinstance(source, Path | str)
    origin = str(source) if is_file else "the list"
    if is_file and Path(origin).suffix.lower() in OTHER_FORMATS:
        raise UsageError(f"--labels does not read {Path(origin).suffix} files such as {origin}. {ADVICE}")
    try:
        labels = parse_labels("".join(read_lines(Path(origin)))) if is_file else labels_in(list(source))  # type: ignore[arg-type]
    except ValueError as error:
        raise UsageError(f"cannot take labels from {origin}: {error}. {ADVICE}") from None
    if not any(labels) or any("\0" in label for label in labels):
        raise UsageError(f"{origin} {'is not plain text' if any(labels) else 'holds no labels'}. {ADVICE}")
    return labels
