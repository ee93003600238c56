"""All that `import armplan` offers. The commands that need a board are the methods of Job."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from armplan_boards import Board, known_boards
from armplan_compiler.backends.opencl.support import require_opencl
from armplan_compiler.bundle.write import plan_for, write_bundle
from armplan_compiler.errors import ArmplanError, BoardError, CheckError, ModelError, UsageError
from armplan_compiler.ir.graph import Constant, Input
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.serialize import write_model
from armplan_compiler.ir.signature import tensors_of
from armplan_compiler.quantizer import Recipe

from ..board.gpu import OpenclDevice
from ..board.health import Health
from ..board.select import find_board
from ..data.inputs import Data
from ..data.labels import LabelledData
from ..deploy.check import Agreement
from ..deploy.check_inputs import Trial
from ..deploy.fleet import Fleet, Outcome, on_each
from ..deploy.versions import Removal, Status
from ..listener import SILENT, Listener
from ..output_files import check_destination
from ..reports.compare import Comparison, compare
from ..reports.files import save_html, save_json, save_trace
from ..reports.types import (
    BackendBenchmarks,
    Benchmark,
    Compilation,
    Conditions,
    Deployment,
    Evaluation,
    Inspection,
    Latency,
    LayerTime,
    Operators,
    Placement,
    Profile,
    QuantizedModel,
    Run,
    Score,
    Tuning,
)
from ..transports.target import Target
from .device import Device, Findings
from .evaluation import evaluate
from .job import Job
from .model import Model, ModelOptions
from .remote_model import RemoteModel
from .settings import load_settings

__all__ = [
    "Agreement",
    "ArmplanError",
    "BackendBenchmarks",
    "Benchmark",
    "Board",
    "BoardError",
    "CheckError",
    "Comparison",
    "Compilation",
    "Conditions",
    "Deployment",
    "Device",
    "Evaluation",
    "Findings",
    "Fleet",
    "Health",
    "Inspection",
    "Job",
    "LabelledData",
    "Latency",
    "LayerTime",
    "Listener",
    "Model",
    "ModelError",
    "ModelOptions",
    "OpenclDevice",
    "Outcome",
    "Placement",
    "Preprocessing",
    "Profile",
    "QuantizedModel",
    "Recipe",
    "RemoteModel",
    "Removal",
    "Run",
    "Score",
    "Status",
    "Target",
    "Tuning",
    "UsageError",
    "boards",
    "compare",
    "compile",
    "evaluate",
    "inspect",
    "load_settings",
    "on_each",
    "quantize",
    "save_html",
    "save_json",
    "save_trace",
]


def boards() -> list[Board]:
    return known_boards()


def inspect(model: Model, listener: Listener = SILENT) -> Inspection:
    """Raises a ModelError that lists all that blocks the model, if anything does."""
    graph = model.graph(listener)
    # Fails on what can be imported but has no kernel.
    plan = plan_for(replace(graph, half_precision=False), find_board("local"))
    macs_by_kind = defaultdict(list)
    for node in graph.nodes:
        if not isinstance(node.op, Input | Constant):
            macs_by_kind[node.op.kind].append(node.op.macs(node))
    operators = [Operators(kind, len(macs), sum(macs)) for kind, macs in macs_by_kind.items()]
    operators.sort(key=lambda group: (-group.macs, -group.count))
    inputs, outputs = tensors_of(graph, graph.inputs), tensors_of(graph, graph.outputs)
    return Inspection(
        inputs, outputs, tuple(operators), graph.macs, graph.notices, Placement.of(plan.backend, plan.layers)
    )


def compile(
    model: Model, board: Board | str | None, folder: Path | str, data: Data = None, listener: Listener = SILENT
) -> Compilation:
    """Writes a bundle, with the host's results for `data` (or for noise) so that a deployment can be checked."""
    board = find_board(board)
    if model.options.backend == "opencl":
        require_opencl(board)
    graph = model.graph(listener)
    trial = Trial(graph, data, listener, model.options.recipe.max_error)
    bundle = write_bundle(graph, board, folder, listener.step, trial.as_files)
    sizes = len(bundle.layers), bundle.weights_bytes, bundle.arena_bytes
    return Compilation(str(folder), board.name, *sizes, Placement.of(bundle.backend, bundle.layers))


def quantize(model: Model, file: Path | str, listener: Listener = SILENT) -> QuantizedModel:
    """Writes a model file that serves any board, from the calibration data and recipe in the model's options."""
    path, calibration = Path(file), model.options.calibration
    check_destination("-o", path, [*model.files, *([Path(calibration)] if isinstance(calibration, Path | str) else [])])
    graph, report = model.quantized(listener)
    write_model(graph, path)
    return QuantizedModel(str(path), path.stat().st_size, report)
