"""Modelled times, as text."""

import textwrap
from collections.abc import Iterable

from ...text import format_size
from ..estimates import BoardEstimate, Estimate, LatencyPrediction
from .common import as_text, at_lengths, table

SHOWN_LAYERS_OF_EACH = 3


@as_text.register
def _estimate(report: Estimate) -> Iterable[str]:
    boards = sorted(report.boards, key=lambda board: (board.prediction.ms or float("inf"), board.prediction.cycles))
    yield f"Modelled latency of {report.model} on one thread{at_lengths(report.lengths)}:"
    heading = "board", "core", "MHz", "M cycles", "ms", "weights", "arena", ""
    yield from table("<<>>>>><", [heading, *map(_board_row, boards)])
    yield ""
    by_model = {board.prediction.stand_in or board.core: board for board in reversed(boards)}
    yield f"The costliest layers{', on one board for each kind of core' * (len(by_model) < len(boards))}:"
    shown = slice(SHOWN_LAYERS_OF_EACH if len(by_model) > 1 else None)
    rows = [
        ("" if index else board.board, f"{layer.share:.1%}", layer.kind, layer.name)
        for board in reversed(by_model.values())
        for index, layer in enumerate(board.costliest[shown])
    ]
    yield from table("<><<", rows)
    yield ""
    if any(board.prediction.ms is None for board in boards):
        yield "For a time in ms, give --mhz or put mhz in the board's profile."
    yield from textwrap.wrap(report.modelled, 110)


def _board_row(board: BoardEstimate) -> tuple[str, ...]:
    prediction = board.prediction
    return (
        board.board,
        board.core,
        f"{prediction.mhz:g}" if prediction.mhz else "-",
        _three_digits(prediction.cycles / 1e6),
        _three_digits(prediction.ms) if prediction.ms else "-",
        format_size(board.weights_bytes),
        format_size(board.arena_bytes),
        f"rough: modelled as a {prediction.stand_in}" if prediction.stand_in else "",
    )


def prediction_lines(
    prediction: LatencyPrediction | None, one_thread_ms: float | None, is_bounded: bool
) -> Iterable[str]:
    """Sets the prediction beside a time that was measured on one thread, if there is one."""
    if prediction is None:
        return
    time = f", or {prediction.ms:.3f} ms at {prediction.mhz:g} MHz" if prediction.ms else ""
    core = f" of a {prediction.stand_in}, the nearest core that has a model" if prediction.stand_in else ""
    cycles = f"{_three_digits(prediction.cycles / 1e6)} M cycles{time}"
    yield f"Modelled for one thread{core}{' at the greatest lengths' * is_bounded}: {cycles}."
    if prediction.ms and one_thread_ms and not is_bounded:
        yield f"One thread took {one_thread_ms / prediction.ms:.2f} times that."


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}"
