"""The compiler's product: a folder that holds all that a board needs, and all that built it."""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from armplan_boards import CORES, Board, Core
from armplan_runtime.manifest import (
    FORMAT,
    LIBRARY,
    MANIFEST,
    RUNNER,
    SUMMED,
    SUMS,
    VERSION,
    WEIGHTS,
    BundleError,
    read_manifest,
    require_whole,
    write_sums,
)

from .backend.plan import Layer, Plan
from .backend.planner import make_plan
from .errors import UsageError
from .graph import Array, DType, Graph, Node, Quantization, Shape
from .makefile import makefile
from .native import PACKAGE
from .opencl.planner import make_opencl_plan
from .opencl.support import require_opencl
from .preprocessing import Preprocessing
from .progress import Progress, silent
from .sources import gather_sources, write_files
from .toolchain import build_library, build_runner


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    dtype: DType
    quantization: Quantization | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Bundle:
    folder: Path
    board: str
    core: Core
    threads: int
    """The board's default."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    arena_bytes: int
    scratch_bytes: int
    weights_bytes: int
    files: tuple[str, ...]
    """All that the compiler put in the folder."""

    preprocessing: Preprocessing | None = None
    backend: str = "cpu"

    @staticmethod
    def open(folder: str | Path) -> Bundle:
        try:
            manifest = read_manifest(Path(folder))
            bundle = _from_manifest(Path(folder), manifest)
            present = {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}
            if missing := [name for name in bundle.files if name not in present]:
                raise UsageError(f"the bundle {folder} has lost {', '.join(missing)}. Compile the model again.")
            require_whole(Path(folder), manifest, SUMMED)
        except BundleError as error:
            raise UsageError(str(error)) from None
        except (KeyError, TypeError, ValueError):
            raise UsageError(f"{Path(folder, MANIFEST)} is damaged. Compile the model again.") from None
        return bundle

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def runner(self) -> Path:
        return self.folder / RUNNER

    @property
    def weights(self) -> Path:
        return self.folder / WEIGHTS


def write_bundle(
    graph: Graph,
    board: Board,
    folder: str | Path,
    progress: Progress = silent,
    extras: Mapping[str, bytes] | None = None,
) -> Bundle:
    """Compiles a simplified graph. Until that has succeeded, a bundle already in the folder stays as it is.

    `extras` are further files for the bundle, by name.
    """
    try:
        destination = Path(folder).resolve()
        outdated = _outdated_entries(destination)
        progress(f"Planning for {board.name}")
        plan = plan_for(graph, board)
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".armplan-", dir=destination.parent) as scratch:
            fresh = Path(scratch, "fresh")
            _fill(fresh, graph, board, plan, extras or {}, progress)
            _swap_in(fresh, destination, outdated)
    except OSError as error:
        raise UsageError(f"cannot write the bundle {folder}: {error.strerror}. Choose another place.") from None
    return Bundle.open(folder)


def plan_for(graph: Graph, board: Board) -> Plan:
    if graph.backend == "cpu":
        return make_plan(graph, board.core)
    require_opencl(board)
    return make_opencl_plan(graph, board.core)


def pack_tensors(tensors: Sequence[Tensor], arrays: Mapping[str, Array]) -> bytes:
    """As the runner reads its inputs. The arrays must have the tensors' shapes and dtypes."""
    return b"".join(arrays[tensor.name].astype(tensor.dtype, casting="equiv").tobytes() for tensor in tensors)


def unpack_tensors(tensors: Sequence[Tensor], data: bytes) -> dict[str, Array]:
    """As the runner writes its outputs."""
    arrays, start = {}, 0
    for tensor in tensors:
        arrays[tensor.name] = (
            np.frombuffer(data[start : start + tensor.nbytes], tensor.dtype).reshape(tensor.shape).copy()
        )
        start += tensor.nbytes
    return arrays


def tensors_of(graph: Graph, nodes: Mapping[str, Node]) -> tuple[Tensor, ...]:
    return tuple(Tensor(name, node.shape, node.dtype, graph.quantization.get(name)) for name, node in nodes.items())


def _fill(
    folder: Path, graph: Graph, board: Board, plan: Plan, extras: Mapping[str, bytes], progress: Progress
) -> None:
    sources = gather_sources(plan)
    binding = {f"{PACKAGE.name}/{path.name}": path.read_bytes() for path in PACKAGE.glob("*.py")}
    files = {**sources.files, **binding, **extras, WEIGHTS: plan.weights, "Makefile": makefile(sources, board.core)}
    manifest = _manifest(graph, board, plan) | {"files": sorted([*files, MANIFEST, RUNNER, LIBRARY, SUMS])}
    write_files(files | {MANIFEST: f"{json.dumps(manifest, indent=1)}\n".encode()}, folder)
    progress(f"Compiling for {board.name}")
    build_runner(sources, board.core, folder / RUNNER, progress)
    build_library(sources, board.core, folder / LIBRARY, progress)
    write_sums(folder)


def _manifest(graph: Graph, board: Board, plan: Plan) -> dict[str, Any]:
    def describe(nodes: Mapping[str, Node]) -> list[dict[str, Any]]:
        return [asdict(tensor) | {"dtype": tensor.dtype.name} for tensor in tensors_of(graph, nodes)]

    core = board.core
    return {
        "format": FORMAT,
        "version": VERSION,
        "target": {"board": board.name, "core": core.name, "architecture": core.architecture, "threads": board.threads},
        "backend": plan.backend,
        "inputs": describe(graph.inputs),
        "outputs": describe(graph.outputs),
        "preprocessing": graph.preprocessing and asdict(graph.preprocessing),
        "arena_bytes": plan.arena_bytes,
        "scratch_bytes": plan.scratch_bytes,
        "weights_bytes": len(plan.weights),
        "layers": [asdict(layer) for layer in plan.layers],
    }


def _from_manifest(folder: Path, manifest: Mapping[str, Any]) -> Bundle:
    def tensor(entry: Mapping[str, Any]) -> Tensor:
        quantization = entry["quantization"] and Quantization(**entry["quantization"])
        return Tensor(entry["name"], tuple(entry["shape"]), np.dtype(entry["dtype"]), quantization)

    return Bundle(
        folder,
        manifest["target"]["board"],
        CORES[manifest["target"]["core"]],
        manifest["target"]["threads"],
        tuple(map(tensor, manifest["inputs"])),
        tuple(map(tensor, manifest["outputs"])),
        tuple(Layer(**entry | {"shape": tuple(entry["shape"])}) for entry in manifest["layers"]),
        manifest["arena_bytes"],
        manifest["scratch_bytes"],
        manifest["weights_bytes"],
        tuple(map(str, manifest["files"])),
        Preprocessing.from_json(manifest.get("preprocessing")),
        manifest.get("backend", "cpu"),
    )


def _outdated_entries(folder: Path) -> set[str]:
    """What an earlier compile, of any version, put in the folder. Refuses a folder that must not be replaced."""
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


def _swap_in(fresh: Path, destination: Path, outdated: set[str]) -> None:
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
