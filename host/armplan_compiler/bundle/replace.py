"""Replaces an old bundle with a new one. A failure changes nothing, and the user's own files stay."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from armplan_runtime.manifest import FORMAT, MANIFEST

from ..errors import UsageError


def require_replaceable(folder: str | Path) -> None:
    """Refuses a wrong destination before any work is spent on its bundle."""
    with writing(folder):
        outdated_entries(Path(folder).resolve())


@contextmanager
def writing(folder: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write the bundle {folder}: {error.strerror}. Choose another place.") from None


def outdated_entries(folder: Path) -> set[str]:
    """Lists what an earlier compile, of any version, put in the folder. Raises if it must not be replaced."""
    if Path.cwd().is_relative_to(folder):
        raise UsageError(f"a bundle cannot replace {folder}, which you are working in. Name a folder inside it.")
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return set()
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] == FORMAT:
            return {name.partition("/")[0] for name in manifest["files"]}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise UsageError(f"{folder} exists and is not a bundle, so it was left alone. Remove it, or choose another place.")


def swap_in(fresh: Path, destination: Path, outdated: set[str]) -> None:
    """Whole folders are renamed, so a running program keeps its mapped files. The user's own files are kept."""
    previous = fresh.with_name("previous")
    renames = [(fresh, destination)]
    if destination.exists():
        own = {path.name for path in destination.iterdir()} - {path.name for path in fresh.iterdir()} - outdated
        renames = [(destination, previous), *((previous / name, fresh / name) for name in own), *renames]
    with ExitStack() as undo:
        for source, target in renames:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
