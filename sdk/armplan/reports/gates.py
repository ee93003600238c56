"""Holds a report to limits, so that a build fails when its model gets slower, larger or less accurate."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import singledispatch
from typing import Any, Generic

from armplan_compiler.errors import CheckError, UsageError

from ..deploy.fleet import Fleet, Report
from .compare import Comparison, Result
from .estimates import Estimate
from .types import BackendBenchmarks, Benchmark, DetectionEvaluation, Evaluation

EMULATED = "emulated runs say nothing about a board"
ROUNDING = 1e-9
"""A figure that equals its limit passes, although shares such as 0.83 - 0.8 are not exact."""


@dataclass(frozen=True)
class Gates:
    """Accuracies, drops and regressions are shares: 0.05 is 5%."""

    max_latency_ms: float | None = None
    max_memory_bytes: float | None = None
    min_accuracy: float | None = None
    max_drop: float | None = None
    max_regression: float | None = None


class State(StrEnum):
    PASSED = "passed"
    MISSED = "missed"
    SKIPPED = "skipped"
    ERROR = "error"
    """A board gave no result."""


@dataclass(frozen=True)
class Verdict:
    gate: str
    subject: str
    state: State
    message: str
    value: float | None = None
    limit: float | None = None


@dataclass(frozen=True)
class Gated(Generic[Report]):
    report: Report
    verdicts: tuple[Verdict, ...]
    exit_status: int


def gate(report: Report, gates: Gates) -> Gated[Report]:
    """The report is a benchmark, an evaluation, a comparison, an estimate, or a Fleet of the first two."""
    verdicts = tuple(dict.fromkeys(_verdicts(report, gates, "")))
    missed = any(verdict.state is State.MISSED for verdict in verdicts)
    return Gated(report, verdicts, max(CheckError.exit_status * missed, getattr(report, "exit_status", 0)))


@singledispatch
def _verdicts(report: object, gates: Gates, where: str) -> Iterator[Verdict]:
    raise UsageError(f"a {type(report).__name__} has no gates")


@_verdicts.register(Fleet)
def _fleet(report: Fleet[Any], gates: Gates, where: str) -> Iterator[Verdict]:
    for board in report.boards:
        if board.error:
            yield Verdict("result", board.host, State.ERROR, board.error)
        else:
            sharing = [other.host for other in report.boards if other.report is board.report]
            yield from _verdicts(board.report, gates, ", ".join(sharing))


@_verdicts.register
def _backends(report: BackendBenchmarks, gates: Gates, where: str) -> Iterator[Verdict]:
    for one in report.cpu, report.opencl:
        yield from _benchmark(one, gates, f"{where or one.conditions.target} ({one.conditions.backend})")


@_verdicts.register
def _benchmark(report: Benchmark, gates: Gates, where: str) -> Iterator[Verdict]:
    subject = f"{report.model} on {where or report.conditions.target}"
    latency, emulated = report.latency, report.conditions.emulated
    if gates.max_latency_ms is not None:
        if emulated:
            yield Verdict("--max-latency", subject, State.SKIPPED, EMULATED)
        else:
            yield _latency(subject, "the median", latency.median_ms, gates.max_latency_ms)
    if gates.max_memory_bytes is not None:
        if latency.peak_bytes is None:
            yield Verdict("--max-memory", subject, State.SKIPPED, EMULATED if emulated else "the board reports no peak")
        else:
            yield _memory(subject, "the peak memory", latency.peak_bytes, gates.max_memory_bytes)


@_verdicts.register
def _estimate(report: Estimate, gates: Gates, where: str) -> Iterator[Verdict]:
    for board in report.boards:
        subject = f"{report.model} on {board.board}"
        if gates.max_latency_ms is not None:
            if board.prediction.ms is None:
                raise UsageError(
                    f"--max-latency needs the clock of {board.board}. Give --mhz, or put mhz in its profile."
                )
            yield _latency(subject, "the modelled latency", board.prediction.ms, gates.max_latency_ms)
        if gates.max_memory_bytes is not None:
            size = board.weights_bytes + board.arena_bytes
            yield _memory(subject, "the size of the weights and arena", size, gates.max_memory_bytes)


@_verdicts.register
def _evaluation(report: Evaluation, gates: Gates, where: str) -> Iterator[Verdict]:
    return _accuracy("top-1 accuracy", [(score.model, score.top1) for score in report.scores], gates, where)


@_verdicts.register
def _detection_evaluation(report: DetectionEvaluation, gates: Gates, where: str) -> Iterator[Verdict]:
    return _accuracy("mAP", [(score.model, score.map) for score in report.scores], gates, where)


def _accuracy(metric: str, scores: list[tuple[str, float]], gates: Gates, where: str) -> Iterator[Verdict]:
    on = f" on {where}" * bool(where)
    if (least := gates.min_accuracy) is not None:
        for model, value in scores:
            is_missed = value < least - ROUNDING
            gap = f"{_points(least - value)} under" if is_missed else "at least"
            message = f"{metric} is {value:.2%}, {gap} the limit of {least * 100:g}%"
            yield Verdict("--min-accuracy", model + on, _state(is_missed), message, value, least)
    if (most := gates.max_drop) is not None:
        (baseline, baseline_value), *others = scores
        if not others:
            raise UsageError("--max-drop needs a second model to score. Add --quantize int8, or --beside MODEL.")
        for model, value in others:
            drop = baseline_value - value
            is_missed = drop > most + ROUNDING
            change = f"{_points(abs(drop))} {'below' if drop > 0 else 'above'} that of {baseline}"
            gap = f"{_points(drop - most)} over" if is_missed else "within"
            message = f"{metric} is {change}, {gap} the limit of {most * 100:g}"
            yield Verdict("--max-drop", model + on, _state(is_missed), message, drop, most)


@_verdicts.register
def _comparison(report: Comparison, gates: Gates, where: str) -> Iterator[Verdict]:
    if gates.max_regression is None:
        return
    if report.results[0].kind == "profile":
        raise UsageError("a profile does not record its noise, so it cannot be gated. Save with `sdk bench --save`.")
    baselines = [result for result in report.results if result.position == 0]
    if len(baselines) == len(report.results):
        raise UsageError("--max-regression needs two files: the baseline, and then the new results")
    for result in report.results[len(baselines) :]:
        yield _regression(result, _baseline_of(result, baselines), gates.max_regression)


def _baseline_of(result: Result, baselines: list[Result]) -> Result | None:
    """A file with several results has one for each board and back end."""
    if len(baselines) == 1:
        return baselines[0]
    new = result.conditions
    alike = [old for old in baselines if (old.conditions.board, old.conditions.backend) == (new.board, new.backend)]
    return min(alike, key=lambda old: old.conditions.target != new.target, default=None)


def _regression(new: Result, old: Result | None, most: float) -> Verdict:
    if old is None or not old.ms:
        return Verdict(
            "--max-regression", new.file, State.SKIPPED, f"the baseline has no time for {new.conditions.board}"
        )
    if old.conditions.emulated or new.conditions.emulated:
        return Verdict("--max-regression", new.file, State.SKIPPED, EMULATED)
    growth, noise = new.ms / old.ms - 1, max(old.noise_ms, new.noise_ms)
    is_over, is_noise = growth > most + ROUNDING, new.ms - old.ms <= noise
    gap = f"{_points(growth - most)} over" if is_over else "within"
    message = (
        f"{new.ms:.3f} ms is {growth:+.1%} against {old.ms:.3f} ms in {old.file}, {gap} the limit of {most * 100:g}%"
    )
    message += f", but within the runs' own noise of {noise:.3f} ms" * (is_over and is_noise)
    return Verdict("--max-regression", new.file, _state(is_over and not is_noise), message, growth, most)


def _latency(subject: str, figure: str, ms: float, most: float) -> Verdict:
    gap = f"{ms - most:.3g} ms over" if ms > most else "within"
    message = f"{figure} is {ms:.3f} ms, {gap} the limit of {most:g} ms"
    return Verdict("--max-latency", subject, _state(ms > most), message, ms, most)


def _memory(subject: str, figure: str, size: int, most: float) -> Verdict:
    gap = f"{size - most:,.0f} over" if size > most else "within"
    message = f"{figure} is {size:,} bytes, {gap} the limit of {most:,.0f}"
    return Verdict("--max-memory", subject, _state(size > most), message, size, most)


def _points(share: float) -> str:
    return f"{share * 100:.3g} points"


def _state(is_missed: bool) -> State:
    return State.MISSED if is_missed else State.PASSED
