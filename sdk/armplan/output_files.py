"""The files that commands write for the user."""

from collections.abc import Iterable
from pathlib import Path

from armplan_compiler.errors import UsageError


def check_destination(flag: str, file: Path, sources: Iterable[Path] = ()) -> None:
    """Called before the work, so that a mistyped path neither wastes a run nor overwrites one of the `sources`."""
    if file.is_dir() or not file.parent.is_dir():
        raise UsageError(f"cannot write {file}. Give {flag} the name of a file in a folder that exists.")
    if file.exists() and any(source.exists() and file.samefile(source) for source in sources):
        raise UsageError(f"this command reads {file}, which would be lost. Give {flag} another name.")


def write_file(file: Path | str, data: bytes) -> None:
    try:
        Path(file).write_bytes(data)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}. Choose another path.") from None
