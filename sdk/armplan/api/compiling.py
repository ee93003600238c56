"""The commands that need no connection to a board."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from armplan_boards import Board, known_boards
from armplan_compiler.backends.opencl.support import require_opencl
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.importers import Diagnosis
from armplan_compiler.ir.graph import Constant, Input
from armplan_compiler.ir.serialize import write_model
from armplan_compiler.ir.signature import axis_ranges, tensors_of
from armplan_compiler.ir.sizes import varies
from armplan_compiler.pipeline import backend_for, compile_model
from armplan_compiler.schedule.planner import make_schedule

from ..board.select import find_board
from ..data.sequences import SequenceData
from ..deploy.check_inputs import Interface, RunInputs
from ..listener import SILENT, Listener
from ..output_files import check_destination
from ..reports.types import NOISE_CAVEAT, Compilation, Inspection, Operators, Placement, QuantizedModel
from .model import Model, prepare


def boards() -> list[Board]:
    return known_boards()


def inspect(model: Model, listener: Listener = SILENT) -> Inspection:
    """Raises a ModelError that lists all that blocks the model, if anything does."""
    try:
        source = prepare(model, listener)
    except Diagnosis as diagnosis:
        diagnosis.shows_axes = True
        raise
    graph = source.optimized.graph
    # Planning fails on a node that can be imported but has no kernel.
    backend = backend_for(find_board("local"), replace(source.options, half_precision=False))
    plan = generate_plan(make_schedule(graph, backend))
    macs_by_kind = defaultdict(list)
    for node in graph.nodes:
        if not isinstance(node.op, Input | Constant):
            macs_by_kind[node.op.kind].append(node.macs)
    operators = [Operators(kind, len(macs), sum(macs)) for kind, macs in macs_by_kind.items()]
    operators.sort(key=lambda group: (-group.macs, -group.count))
    names = graph.axis_names
    return Inspection(
        tensors_of(graph, graph.inputs),
        tensors_of(graph, graph.outputs),
        tuple(operators),
        graph.macs,
        tuple(source.notices),
        Placement.of(plan.backend, plan.layers),
        state=tensors_of(graph, {name: state.value for name, state in graph.state.items()}),
        axes={
            name: axis_ranges(node.shape, names.get(name, ()))
            for name, node in {**graph.sources, **graph.outputs}.items()
            if name in names or varies(*node.shape)
        },
    )


def compile(
    model: Model,
    board: Board | str | None,
    folder: Path | str,
    data: SequenceData = None,
    listener: Listener = SILENT,
    sequence: bool = False,
) -> Compilation:
    """Writes a bundle, with the host's results for `data` (or for noise) so that a deployment can be checked."""
    board = find_board(board)
    if model.options.backend == "opencl":
        require_opencl(board)
    source = prepare(model, listener)
    inputs = RunInputs(data, Interface.of(source.optimized.graph), listener, sequence)
    bundle, _ = compile_model(source, board, folder, inputs, listener, checked=True)
    if inputs.is_noise:
        listener.notice(NOISE_CAVEAT)
    sizes = len(bundle.layers), bundle.weights_bytes, bundle.arena_bytes
    return Compilation(str(folder), board.name, *sizes, Placement.of(bundle.backend, bundle.layers))


def quantize(model: Model, file: Path | str, listener: Listener = SILENT) -> QuantizedModel:
    """Writes a model file that serves any board, from the calibration data and recipe in the model's options."""
    path, calibration = Path(file), model.options.calibration
    check_destination("-o", path, [*model.files, *([Path(calibration)] if isinstance(calibration, Path | str) else [])])
    graph, report = model.quantized(listener)
    write_model(graph, path)
    return QuantizedModel(str(path), path.stat().st_size, report)
