"""All that `import armplan` offers. The commands that need a board are the methods of Job."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from armplan_boards import Board, known_boards
from armplan_compiler.bundle import plan_for, tensors_of, write_bundle
from armplan_compiler.errors import ArmplanError, BoardError, CheckError, ModelError, UsageError
from armplan_compiler.graph import Constant, Input
from armplan_compiler.model_file import write_model
from armplan_compiler.opencl.support import require_opencl
from armplan_compiler.preprocessing import Preprocessing
from armplan_compiler.quantizer import Recipe

from .board_choice import find_board
from .check import Check
from .data import Data, fit_inputs
from .device import Device
from .evaluation import evaluate
from .fleet import Fleet, on_each
from .job import Job
from .labels import LabelledData
from .listener import SILENT, Listener
from .measuring.comparison import compare
from .measuring.files import save_html, save_json, save_trace
from .model import Model, ModelOptions
from .remote import RemoteModel
from .reports import Compilation, Inspection, Operators, Placement, QuantizedModel
from .settings import load_settings
from .target import Target

__all__ = [
    "ArmplanError",
    "BoardError",
    "CheckError",
    "Device",
    "Fleet",
    "Job",
    "LabelledData",
    "Listener",
    "Model",
    "ModelError",
    "ModelOptions",
    "Preprocessing",
    "Recipe",
    "RemoteModel",
    "Target",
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
]  # fmt: skip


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
    inputs = fit_inputs(data, tensors_of(graph, graph.inputs), listener, graph.preprocessing)
    check = Check.of(graph, inputs, listener, model.options.recipe.max_error)
    bundle = write_bundle(graph, board, folder, listener.step, check.as_files())
    sizes = len(bundle.layers), bundle.weights_bytes, bundle.arena_bytes
    return Compilation(str(folder), board.name, *sizes, Placement.of(bundle.backend, bundle.layers))


def quantize(model: Model, file: Path | str, listener: Listener = SILENT) -> QuantizedModel:
    """Writes a model file that serves any board, from the calibration data and recipe in the model's options."""
    path = Path(file)
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"cannot write {path}. Give -o the name of a file in a folder that exists.")
    if path.resolve() in (source.resolve() for source in model.files):
        raise UsageError(f"{path} is the float model, which would be lost. Give -o another name.")
    graph, report = model.quantized(listener)
    write_model(graph, path)
    return QuantizedModel(str(path), path.stat().st_size, report)
