"""Reports on several boards, and verdicts of gates, as text."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...deploy.fleet import Fleet, Outcome
from ..gates import Gated, State
from ..types import BackendBenchmarks, Benchmark, DetectionEvaluation, Evaluation
from .common import as_text, caveat_lines, table
from .models import score_rows
from .timings import benchmarks_table


@as_text.register(Fleet)
def _fleet(report: Fleet[Any]) -> Iterable[str]:
    listed = report.boards
    done = [board for board in report.boards if board.report]
    if done and (one_table := TABLES.get(type(done[0].report))):
        yield from one_table(done)
        listed = tuple(board for board in report.boards if board.error)
    for board in listed:
        yield f"{board.host}: {'failed' if board.exit_status else 'done'}"
        lines = board.error.split("\n") if board.error else as_text(board.report)
        yield from (f"  {line}".rstrip() for line in lines)
    yield f"{sum(not board.exit_status for board in report.boards)} of {len(report.boards)} boards succeeded."


@as_text.register(Gated)
def _gated(gated: Gated[Any]) -> Iterable[str]:
    yield from as_text(gated.report)
    for one in gated.verdicts:
        if one.state is not State.ERROR:
            yield f"{one.state.capitalize()} {one.gate}, {one.subject}: {one.message}."


def _benchmarks(boards: Sequence[Outcome[Any]]) -> Iterable[str]:
    named: list[tuple[str, Benchmark]] = []
    for board in boards:
        report: Any = board.report
        both = (report.cpu, report.opencl) if isinstance(report, BackendBenchmarks) else (report,)
        named += [(board.host, one) for one in both]
    yield from benchmarks_table(named)
    yield from (f"Warning: {host}: {warning}" for host, one in named for warning in one.warnings)
    yield from dict.fromkeys(line for _, one in named for line in caveat_lines(one.conditions))


def _evaluations(boards: Sequence[Outcome[Any]]) -> Iterable[str]:
    """Like boards share one evaluation."""
    rows = []
    reports: dict[int, Any] = {id(board.report): board.report for board in boards}
    for report in reports.values():
        hosts = ", ".join(f"{host} ({count})" for host, count in report.shares.items())
        heading, *scores = score_rows(report)
        rows += [(*score, str(report.samples), hosts) for score in scores]
    return table("<" + ">" * len(heading) + "<", [(*heading, "samples", "boards"), *rows])


TABLES = {
    Benchmark: _benchmarks,
    BackendBenchmarks: _benchmarks,
    Evaluation: _evaluations,
    DetectionEvaluation: _evaluations,
}
