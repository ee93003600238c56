"""A bundle's file names, and its plan.json."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

FORMAT, VERSION = "armplan-bundle", 1
MANIFEST, WEIGHTS, LIBRARY, RUNNER = "plan.json", "weights.bin", "libplan.so", "runner"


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
    except ValueError:
        raise BundleError(f"{path} is damaged. Compile the model again.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise BundleError(f"{folder} is not a bundle. Give the folder that `sdk compile` or `sdk deploy` made.")
    if manifest.get("version") != VERSION:
        raise BundleError(
            f"the bundle {folder} has format version {manifest.get('version')}, and this armplan reads version "
            f"{VERSION}. Compile the model again, or use the armplan_runtime inside the bundle."
        )
    return manifest
