"""The compiler's product: a folder that holds all that a board needs, and all that built it."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from armplan_boards import Board
from armplan_runtime.manifest import LIBRARY, MANIFEST, RUNNER, SUMS, WEIGHTS, write_sums

from ..backends.opencl.planner import make_opencl_plan
from ..backends.opencl.support import require_opencl
from ..backends.source_paths import PACKAGE
from ..codegen.plan import Plan
from ..errors import UsageError
from ..ir.graph import Graph
from ..ir.signature import Tensor, pack_tensors, tensors_of, unpack_tensors
from ..progress import Progress, silent
from ..schedule.planner import make_plan
from .makefile import makefile
from .manifest import Bundle, manifest_of
from .replace import outdated_entries, swap_in
from .sources import gather_sources, write_files
from .toolchain import build_library, build_runner

__all__ = ["Bundle", "Tensor", "pack_tensors", "plan_for", "tensors_of", "unpack_tensors", "write_bundle"]


def write_bundle(
    graph: Graph,
    board: Board,
    folder: str | Path,
    progress: Progress = silent,
    extras: Mapping[str, bytes] | Callable[[], Mapping[str, bytes]] | None = None,
) -> Bundle:
    """Compiles a simplified graph. Until that has succeeded, a bundle already in the folder stays as it is.

    `extras` are further files for the bundle, by name, or a function that makes them once the planner has agreed.
    """
    try:
        destination = Path(folder).resolve()
        outdated = outdated_entries(destination)
        progress(f"Planning for {board.name}")
        plan = plan_for(graph, board)
        extras = extras() if callable(extras) else extras
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".armplan-", dir=destination.parent) as scratch:
            fresh = Path(scratch, "fresh")
            _fill(fresh, graph, board, plan, extras or {}, progress)
            swap_in(fresh, destination, outdated)
    except OSError as error:
        raise UsageError(f"cannot write the bundle {folder}: {error.strerror}. Choose another place.") from None
    return Bundle.open(folder)


def plan_for(graph: Graph, board: Board) -> Plan:
    if graph.backend == "cpu":
        return make_plan(graph, board.core)
    require_opencl(board)
    return make_opencl_plan(graph, board.core)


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
