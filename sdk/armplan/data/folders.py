"""Finds images in folders, whichever way their names are composed in Unicode and wherever their links lead."""

import stat
import unicodedata
from collections import deque
from collections.abc import Container, Iterator
from functools import cache
from pathlib import Path

from armplan_compiler.errors import UsageError

from ..listener import Listener
from .image_files import is_image, is_readable, unreadable_format


def nfc(name: str) -> str:
    """macOS stores an accented letter as a letter and an accent, and most editors as one character."""
    return unicodedata.normalize("NFC", name)


def images_in(folder: Path, listener: Listener, expected: Container[str] = ()) -> list[Path]:
    """The images at any depth. Hidden files, such as the ._ files that macOS adds, are skipped.

    Other files get a notice, unless they have one of the `expected` suffixes.
    """
    try:
        files = sorted(_files_in(folder, listener), key=lambda path: [nfc(part) for part in path.parts])
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}. Make it readable, or move it.") from None
    images = [file for file in files if is_image(file) and is_readable(file)]
    unreadable = [file for file in files if not is_readable(file)]
    if not images:
        advice = "Expected images with suffixes such as .jpg, .png or .tif, or name an .npz or .npy."
        raise UsageError(f"{folder} holds no samples. {unreadable_format(unreadable[0]) if unreadable else advice}")
    if unreadable:
        first = unreadable[0]
        listener.warn(f"skipped {len(unreadable)} of the images, such as {first}: {unreadable_format(first)}")
    if others := [file for file in files if not is_image(file) and file.suffix not in expected]:
        listener.notice(f"skipped {len(others)} of the files in {folder} for lack of an image's suffix: {others[0]}")
    return images


def _files_in(root: Path, listener: Listener) -> Iterator[Path]:
    """Reads each folder once. Links wait until the real folders are read, so a folder keeps its own name."""
    waiting = deque([root])
    visited: dict[Path, Path] = {}
    while waiting:
        folder = waiting.popleft()
        target = folder.resolve()
        if target in visited:
            listener.notice(f"skipped {folder}, which is the same folder as {visited[target]}")
        elif folder.is_symlink() and any(real.is_relative_to(target) for real in _parents(folder, root)):
            listener.notice(f"skipped {folder}, which is a link to a folder that contains it")
        else:
            visited[target] = folder
            for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
                mode = _mode(path)
                if stat.S_ISREG(mode):
                    yield path
                elif stat.S_ISDIR(mode):
                    (waiting.append if path.is_symlink() else waiting.appendleft)(path)


def _parents(folder: Path, root: Path) -> list[Path]:
    """The real folders on the way from the root to this one."""
    return [(root / parent).resolve() for parent in folder.relative_to(root).parents]


def _mode(path: Path) -> int:
    try:
        return path.stat().st_mode
    except OSError as error:
        if not path.is_symlink():
            raise
        raise UsageError(
            f"{path} is a broken link to {path.readlink()}: {error.strerror}. Restore its target, or remove it."
        ) from None


class PathFinder:
    """Finds the files that a table names, where the table and the disk compose accented letters differently."""

    def __init__(self, base: Path) -> None:
        self._base = base
        self._entries = cache(_entries_by_nfc)

    def find(self, text: str) -> Path:
        """An exact match comes first. A path that matches nothing is returned as it was written."""
        path = self._base
        for part in Path(text.replace("\\", "/")).parts:
            matches = self._entries(path).get(nfc(part), [])
            if len(matches) > 1 and part not in matches:
                raise UsageError(f"{path} has both {matches[0]!a} and {matches[1]!a}, which read alike. Rename one.")
            path /= matches[0] if len(matches) == 1 else part
        return path


def _entries_by_nfc(folder: Path) -> dict[str, list[str]]:
    entries: dict[str, list[str]] = {}
    try:
        for path in sorted(folder.iterdir()):
            entries.setdefault(nfc(path.name), []).append(path.name)
    except (OSError, ValueError):  # Reading the image will name the cause.
        return {}
    return entries
