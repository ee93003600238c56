"""A bundle's file names, its plan.json, and the check that its files are undamaged."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any, Iterable, Mapping

FORMAT, VERSION = "armplan-bundle", 2
MANIFEST, WEIGHTS, LIBRARY, RUNNER = "plan.json", "weights.bin", "libplan.so", "runner"
SUMS = "SHA256SUMS"
SUMMED = (MANIFEST, WEIGHTS, LIBRARY, RUNNER)


class BundleError(RuntimeError):
    """The bundle cannot be loaded here."""


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise BundleError(
            f"cannot read {path}: {error.strerror}. Give the folder that `sdk compile` or `sdk deploy` made."
        ) from None
    except (ValueError, RecursionError):
        raise BundleError(f"{path} is damaged. Compile the model again.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise BundleError(f"{folder} is not a bundle. Give the folder that `sdk compile` or `sdk deploy` made.")
    if manifest.get("version") not in range(1, VERSION + 1):
        raise BundleError(
            f"the bundle {folder} has format version {manifest.get('version')}, and this armplan reads version "
            f"{VERSION}. Compile the model again, or use the armplan_runtime inside the bundle."
        )
    return manifest


def write_sums(folder: Path) -> None:
    (folder / SUMS).write_text("".join(f"{_sha256(folder / name)}  {name}\n" for name in SUMMED))


def require_whole(folder: Path, manifest: Mapping[str, Any], names: Iterable[str]) -> None:
    """A flipped bit would give wrong answers, and loading a truncated library would kill the process."""
    if not (folder / SUMS).exists() and SUMS not in str(manifest.get("files")):
        return  # compiled before bundles had sums
    try:
        words = (folder / SUMS).read_bytes().decode(errors="replace").split()
        sums = dict(zip(words[1::2], words[::2]))  # the last line wins: `make` adds one for what it rebuilds
        changed = [name for name in names if sums.get(name) != _sha256(folder / name)]
    except OSError as error:
        raise BundleError(f"cannot read {error.filename}: {error.strerror}. Copy the bundle again.") from None
    if changed:
        raise BundleError(
            f"{folder / changed[0]} does not match {SUMS}: it is cut short or damaged, or the bundle's files come from "
            "different compiles. Copy the bundle again, or compile the model again.\n"
            f"If you changed it on purpose, run this in the bundle: sha256sum {' '.join(changed)} >> {SUMS}"
        )


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:  # in pieces, because a board may have little memory to spare
        for piece in iter(lambda: file.read(1 << 18), b""):
            digest.update(piece)
    return digest.hexdigest()
