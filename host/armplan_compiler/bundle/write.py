"""Writes a bundle: a folder that holds all that a board needs to run a plan, and the sources to rebuild it."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from armplan_boards import Board
from armplan_runtime.manifest import LIBRARY, MANIFEST, RUNNER, SUMS, WEIGHTS, write_sums

from ..backends.source_paths import PACKAGE
from ..codegen.plan import Plan
from ..ir.graph import Graph
from ..progress import Progress, silent
from .check import Check, check_files
from .makefile import makefile
from .manifest import Bundle, manifest_of
from .replace import outdated_entries, swap_in, writing
from .sources import gather_sources, write_files
from .toolchain import build_library, build_runner


def write_bundle(
    graph: Graph, plan: Plan, board: Board, folder: str | Path, check: Check | None, progress: Progress = silent
) -> Bundle:
    """Cross-compiles the graph's plan. Until that has succeeded, a bundle already in the folder stays as it is."""
    with writing(folder):
        destination = Path(folder).resolve()
        outdated = outdated_entries(destination)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".armplan-", dir=destination.parent) as scratch:
            fresh = Path(scratch, "fresh")
            _fill(fresh, graph, board, plan, check_files(check) if check else {}, progress)
            swap_in(fresh, destination, outdated)
    return Bundle.open(folder)


def _fill(
    folder: Path, graph: Graph, board: Board, plan: Plan, extras: Mapping[str, bytes], progress: Progress
) -> None:
    sources = gather_sources(plan)
    binding = {f"{PACKAGE.name}/{path.name}": path.read_bytes() for path in PACKAGE.glob("*.py")}
    files = {**sources.files, **binding, **extras, WEIGHTS: plan.weights, "Makefile": makefile(sources, board.core)}
    manifest = manifest_of(graph, board, plan) | {"files": sorted([*files, MANIFEST, RUNNER, LIBRARY, SUMS])}
    write_files(files | {MANIFEST: f"{json.dumps(manifest, indent=1)}\n".encode()}, folder)
    progress(f"Compiling for {board.name}")
    build_runner(sources, board.core, folder / RUNNER, progress)
    build_library(sources, board.core, folder / LIBRARY, progress)
    write_sums(folder)
