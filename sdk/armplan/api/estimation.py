"""Predicts a model's latency and memory on boards that need not exist, by the cost model that plans it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from armplan_boards import Board, Core, known_boards
from armplan_compiler.errors import UsageError
from armplan_compiler.pipeline import SourceModel, backend_for, goal_for
from armplan_compiler.schedule.planner import make_schedule
from armplan_compiler.schedule.prediction import predict

from ..board.select import find_board
from ..listener import SILENT, Listener
from ..reports.estimates import BoardEstimate, Estimate, LatencyPrediction, LayerEstimate
from ..text import check_range
from .model import Model, prepare
from .timing import MAX_MHZ

COSTLIEST_LAYERS = 5


def estimate(
    model: Model, boards: Sequence[Board | str] = (), mhz: float | None = None, listener: Listener = SILENT
) -> Estimate:
    """By default for every known ARM board, at its usual clock. The figures are modelled, and for one thread."""
    if model.options.backend == "opencl":
        raise UsageError("there is no cost model of a GPU. Give --backend cpu, or time it with `sdk bench`.")
    if mhz is not None:
        check_range("--mhz", mhz, 1, MAX_MHZ)
    chosen = list(map(_arm_board, boards)) or _known_boards(model.options.precision == "fp16", listener)
    source = prepare(model, listener)
    # Boards that differ only in their clock get the same plan.
    planned: dict[tuple[Core, int], BoardEstimate] = {}
    estimates = []
    for board in chosen:
        if (key := (board.core, board.threads)) not in planned:
            listener.step(f"Planning for {board.name}")
            planned[key] = _plan(source, board)
        prediction = LatencyPrediction.of(planned[key].prediction.cycles, board.core, mhz or board.mhz)
        estimates.append(replace(planned[key], board=board.name, prediction=prediction))
    graph = source.optimized.graph
    return Estimate(model.name, graph.macs, {x.name: x.high for x in graph.named_lengths}, tuple(estimates))


def _arm_board(name: Board | str) -> Board:
    board = find_board(name)
    if not board.core.modelled_as:
        raise UsageError(f"the cost model is of ARM cores, and {board.name} is this machine. Time it with `sdk bench`.")
    return board


def _known_boards(needs_fp16: bool, listener: Listener) -> list[Board]:
    if needs_fp16:
        listener.notice("the boards whose cores have no fp16 are left out")
    return [board for board in known_boards() if board.core.modelled_as and (board.core.fp16 or not needs_fp16)]


def _plan(source: SourceModel, board: Board) -> BoardEstimate:
    options = source.options
    schedule = make_schedule(source.optimized.graph, backend_for(board, options), goal_for(board, options))
    predicted = predict(schedule)
    assert predicted
    by_layer: dict[tuple[str, str], float] = defaultdict(float)
    for step, cycles in zip(schedule.program.steps, predicted.step_cycles, strict=True):
        by_layer[step.node.name, step.node.op.kind] += cycles
    costliest = sorted(by_layer.items(), key=lambda item: -item[1])[:COSTLIEST_LAYERS]
    return BoardEstimate(
        board=board.name,
        core=board.core.name,
        prediction=LatencyPrediction.of(round(predicted.cycles), board.core, board.mhz),
        weights_bytes=schedule.weight_bytes,
        threads=board.threads,
        arena_bytes=schedule.arena_bytes + (board.threads - 1) * schedule.scratch_bytes,
        costliest=tuple(LayerEstimate(*layer, round(n), n / predicted.cycles) for layer, n in costliest),
    )
