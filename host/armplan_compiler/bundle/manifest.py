"""The bundle's manifest, plan.json. It is written from a plan, and read back as a Bundle."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from armplan_boards import CORES, Board, Core
from armplan_runtime.manifest import (
    FORMAT,
    MANIFEST,
    RUNNER,
    SUMMED,
    VERSION,
    WEIGHTS,
    BundleError,
    read_manifest,
    require_whole,
)
from armplan_runtime.meaning import Meaning

from ..codegen.plan import Layer, LayerSizes, Plan
from ..errors import UsageError
from ..ir.frames import Frame
from ..ir.graph import Graph, Node, Quantization
from ..ir.length_rules import LengthRules
from ..ir.preprocessing import Preprocessing
from ..ir.signature import Tensor, tensors_of
from ..ir.sizes import substitute
from .sizes_json import sizes_from_json, sizes_to_json

BASIC_RUNNER_MODES = ("run", "tune", "bench", "profile")
"""The modes of a runner whose plan.json lists none."""

RUNNER_MODES = (*BASIC_RUNNER_MODES, "sequence", "stream", "serve")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    board: str
    core: Core
    threads: int
    """The board's default number of threads."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    arena_bytes: int
    scratch_bytes: int
    weights_bytes: int
    files: tuple[str, ...]
    """Every file that the compiler put in the folder."""

    preprocessing: Preprocessing | None = None
    backend: str = "cpu"
    runner_modes: tuple[str, ...] = RUNNER_MODES
    state: tuple[Tensor, ...] = ()
    lengths: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """The range of each named length."""

    rules: LengthRules = field(default_factory=LengthRules)
    varying_layers: Mapping[int, LayerSizes] = field(default_factory=dict)
    labels: tuple[str, ...] = ()
    meaning: Meaning | None = None
    predicted_cycles: int | None = None
    """For one inference on one thread, called from Python. None in OpenCL plans and in older bundles."""

    precision: str | None = None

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

    def layers_at(self, lengths: Mapping[str, int]) -> tuple[Layer, ...]:
        """With the shapes and MACs of a run that has these lengths. Any that the data decides is at its capacity."""
        values = {length: lengths[length.name] for length in (*self.rules.given, *self.rules.carried)}
        layers = list(self.layers)
        for index, sizes in self.varying_layers.items():
            shape = tuple(substitute(size, values) for size in sizes.shape)
            layers[index] = replace(layers[index], shape=shape, macs=substitute(sizes.macs, values))
        return tuple(layers)

    @property
    def runner(self) -> Path:
        return self.folder / RUNNER

    @property
    def weights(self) -> Path:
        return self.folder / WEIGHTS


def manifest_of(graph: Graph, board: Board, plan: Plan) -> dict[str, Any]:
    def describe(nodes: Mapping[str, Node]) -> list[dict[str, Any]]:
        entries = [asdict(tensor) | {"dtype": tensor.dtype.name} for tensor in tensors_of(graph, nodes)]
        return [
            {key: value for key, value in entry.items() if key not in ("axes", "frame") or value} for entry in entries
        ]

    core = board.core
    lengths = {length.name: [length.low, length.high] for length in graph.named_lengths}
    state = describe({name: state.value for name, state in graph.state.items()})
    sizes = sizes_to_json(LengthRules.of(graph), plan.varying_layers)
    # A plan that uses nothing newer keeps version 1, which older bindings can open too.
    since_version_2 = {"version": VERSION, "state": state, "lengths": lengths} if graph.state or graph.lengths else {}
    return {
        "format": FORMAT,
        "version": 1,
        "target": {"board": board.name, "core": core.name, "architecture": core.architecture, "threads": board.threads},
        "backend": plan.backend,
        "precision": plan.precision,
        "runner_modes": list(RUNNER_MODES),
        "inputs": describe(graph.inputs),
        "outputs": describe(graph.outputs),
        "preprocessing": graph.preprocessing and asdict(graph.preprocessing),
        "meaning": graph.meaning and asdict(graph.meaning),
        "labels": list(graph.labels),
        "arena_bytes": plan.arena_bytes,
        "scratch_bytes": plan.scratch_bytes,
        "weights_bytes": len(plan.weights),
        "predicted_cycles": plan.predicted_cycles,
        "borrows_input": plan.borrows_input,
        "layers": [asdict(layer) for layer in plan.layers],
        **since_version_2,
        **({"sizes": sizes} if lengths else {}),
    }


def _from_manifest(folder: Path, manifest: Mapping[str, Any]) -> Bundle:
    def tensor(entry: Mapping[str, Any]) -> Tensor:
        quantization = entry["quantization"] and Quantization(**entry["quantization"])
        axes, frame = tuple(entry.get("axes", ())), Frame(**entry["frame"]) if "frame" in entry else None
        return Tensor(entry["name"], tuple(entry["shape"]), np.dtype(entry["dtype"]), quantization, axes, frame)

    lengths = {name: (low, high) for name, (low, high) in manifest.get("lengths", {}).items()}
    rules, varying_layers = sizes_from_json(manifest["sizes"], lengths) if lengths else (LengthRules(), {})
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
        tuple(manifest.get("runner_modes", BASIC_RUNNER_MODES)),
        state=tuple(map(tensor, manifest.get("state", ()))),
        lengths=lengths,
        rules=rules,
        varying_layers=varying_layers,
        predicted_cycles=manifest.get("predicted_cycles"),
        precision=manifest.get("precision"),
        labels=tuple(map(str, manifest.get("labels", ()))),
        meaning=Meaning.from_json(manifest.get("meaning")),
    )
