"""Reports as text for people and as JSON for programs."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from rich.cells import cell_len

from armplan_boards import Board
from armplan_compiler.bundle import Tensor
from armplan_compiler.errors import ArmplanError
from armplan_compiler.graph import Array
from armplan_compiler.importers import Diagnosis

from .check import Agreement
from .data import describe
from .measuring.comparison import Comparison
from .measuring.health import describe_change
from .reports import (
    BackendBenchmarks,
    Benchmark,
    Compilation,
    Conditions,
    Deployment,
    Evaluation,
    Inspection,
    Latency,
    Measurement,
    Placement,
    Profile,
    QuantizedModel,
    Run,
    Tuning,
)
from .spelling import format_shape, format_size, printable
from .storage import shown

SHOWN_VALUES = 12
LISTED_VALUES = 1024


def as_json(report: object) -> str:
    return json.dumps(report, default=_plain, indent=2)


def for_terminal(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def error_as_text(error: ArmplanError) -> str:
    return for_terminal(f"Error: {error}".split("\n"))


def error_as_json(error: ArmplanError) -> str:
    fields: dict[str, object] = {"error": str(error), "exit_status": error.exit_status}
    if isinstance(error, Diagnosis):
        fields |= {"inputs": error.inputs, "outputs": error.outputs, "obstacles": error.obstacles, "cut": error.cut}
    return as_json(fields)


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, np.ndarray):
        fits = value.size <= LISTED_VALUES and np.isfinite(value).all()
        return {"dtype": value.dtype.name, "shape": value.shape, "values": value.tolist() if fits else None}
    return str(value)


@singledispatch
def as_text(report: object) -> Iterable[str]:
    raise NotImplementedError(type(report))


@as_text.register(list)
def _boards(boards: list[Board]) -> Iterable[str]:
    rows = [(b.name, b.core.name, b.core.architecture, str(b.threads), b.description) for b in boards]
    return _table("<<<><", [("board", "core", "code", "threads", "description"), *rows])


@as_text.register
def _inspection(report: Inspection) -> Iterable[str]:
    inputs = [_tensor_row("input", tensor) for tensor in report.inputs]
    yield from _table("<<<<", inputs + [_tensor_row("output", tensor) for tensor in report.outputs])
    yield ""
    rows = [(group.kind, str(group.count), f"{group.macs:,}" if group.macs else "") for group in report.operators]
    yield from _table("<>>", [("operator", "count", "MACs"), *rows])
    yield ""
    yield f"{report.macs:,} MACs in all. Every operator is supported."
    yield from _placement(report.placement)


@as_text.register
def _compilation(report: Compilation) -> Iterable[str]:
    yield (
        f"Wrote {report.folder} for {report.board}: {_count(report.layers, 'layer')}, "
        f"{format_size(report.weights_bytes)} of weights, {format_size(report.arena_bytes)} of arena."
    )
    yield from _placement(report.placement)


@as_text.register
def _quantized_model(report: QuantizedModel) -> Iterable[str]:
    found = report.accuracy
    layers = [(f"{layer.own:.4f}", f"{layer.accumulated:.4f}", layer.kind, layer.name) for layer in found.layers]
    yield from _table(">><<", [("own error", "accumulated", "operator", "layer"), *layers])
    yield ""
    outputs = [(f"{x.error:.4f}", "" if x.same_top1 is None else f"{x.same_top1:.1%}", x.name) for x in found.outputs]
    yield from _table(">><", [("error", "same top-1", "output"), *outputs])
    yield ""
    judges = f"{found.held_out_samples} more" if found.held_out_samples else "the same, which flatters it"
    yield f"Calibrated on {_count(found.calibration_samples, 'sample')}, and compared with float on {judges}."
    if found.kept_float:
        yield f"Kept in float: {', '.join(found.kept_float)}."
    rest = f" Still in float: {', '.join(found.float_operators)}." if found.float_operators else ""
    yield f"{found.integer_macs_share:.1%} of the MACs are in int8.{rest}"
    yield f"Wrote {report.file}: {format_size(report.file_bytes)}."


@as_text.register
def _evaluation(report: Evaluation) -> Iterable[str]:
    rows = [(score.model, f"{score.top1:.2%}", f"{score.top5:.2%}") for score in report.scores]
    yield from _table("<>>", [("model", "top-1", "top-5"), *rows])
    first, *others = report.scores
    yield f"Over {_count(report.samples, 'sample')}."
    for score in others:
        yield f"{score.model} gives the same answer as {first.model} on {score.same_top1:.1%} of them."


@as_text.register
def _run(report: Run) -> Iterable[str]:
    yield from _table("<<<", [(name, describe(array), _glimpse(array)) for name, array in report.outputs.items()])
    yield f"One cold run {_where(report.conditions)}: {report.first_ms:.3f} ms."
    yield from _caveat(report.conditions)


@as_text.register
def _benchmark(report: Benchmark) -> Iterable[str]:
    timings = report.sweep or (report.latency,)
    rows: list[Sequence[str]] = [
        ("threads", "median", "p90", "p99", "fastest", "slowest", "first run", "load", "runs", "memory", "speed-up")
    ]
    for one in timings:
        times = (one.median_ms, one.p90_ms, one.p99_ms, one.min_ms, one.max_ms, one.first_ms, one.load_ms)
        speedup = _times(timings[0].median_ms / one.median_ms if one.median_ms else None)
        rows.append((str(one.threads), *map(_ms, times), str(one.runs), _memory(one.peak_bytes), speedup))
    columns = len(rows[0]) if report.sweep else len(rows[0]) - 1
    yield f"Latency of {report.model} on {_place(report.conditions)}, in ms:"
    yield from _table(">" * columns, [row[:columns] for row in rows])
    yield from _circumstances(report)


@as_text.register
def _backend_benchmarks(report: BackendBenchmarks) -> Iterable[str]:
    both = report.cpu, report.opencl
    rows: list[Sequence[str]] = [("backend", "median", "p90", "p99", "first run", "load", "runs", "memory", "on")]
    for one in both:
        conditions, latency = one.conditions, one.latency
        times = map(_ms, (latency.median_ms, latency.p90_ms, latency.p99_ms, latency.first_ms, latency.load_ms))
        worker = conditions.device.name if conditions.device else _count(conditions.threads, "thread")
        rows.append((conditions.backend, *times, str(latency.runs), _memory(latency.peak_bytes), worker))
    yield f"Latency of {report.cpu.model} on {report.cpu.conditions.target}, in ms:"
    yield from _table("<>>>>>>><", rows)
    if report.faster:
        least, most = sorted(one.latency.median_ms for one in both)
        yield f"--backend {report.faster} is the faster, by {_times(most / least if least else None)}."
    yield from dict.fromkeys(line for one in both for line in _circumstances(one))


@as_text.register
def _tuning(report: Tuning) -> Iterable[str]:
    yield f"Tuned {report.programs_tuned} of {_count(report.programs, 'program')} on {_place(report.conditions)}."
    if report.programs_tuned < report.programs:
        yield "The slowest came first. Give more --seconds to reach the rest."
    yield f"The median went from {report.before.median_ms:.3f} to {report.after.median_ms:.3f} ms."
    yield f"The outputs match the host's reference, and the winners are in {report.file}."
    yield from _caveat(report.conditions)


@as_text.register
def _comparison(report: Comparison) -> Iterable[str]:
    results = report.results
    labels = dict.fromkeys(label for result in results for label in result.details_ms)
    rows = {
        "": [result.file for result in results],
        "model": [result.model for result in results],
        "board": [result.conditions.board for result in results],
        "target": [result.conditions.target for result in results],
        "backend": [result.conditions.backend for result in results],
        "threads": [str(result.conditions.threads) for result in results],
        **{f"ms: {label}": [_ms(result.details_ms.get(label)) for result in results] for label in labels},
    }
    if results[0].kind == "profile":
        rows["ms in all"] = [_ms(result.ms) for result in results]
    else:
        rows["memory"] = [_memory(result.peak_bytes) for result in results]
    rows["speed-up"] = list(map(_times, report.speedups))
    # Labels come last, since a layer's name can be hundreds of characters long.
    yield from _table(">" * len(results) + "<", [(*cells, label) for label, cells in rows.items()])
    yield from (f"Warning: {warning}" for warning in report.warnings)


@as_text.register
def _deployment(report: Deployment) -> Iterable[str]:
    kept = f", in {shown(report.folder)}" if report.folder else " (a trial: nothing is kept)"
    yield f"Deployed to {report.conditions.target}{kept}."
    if report.folder:
        sent = f"Sent {_count(len(report.sent), 'file')}, {format_size(sum(report.sent.values()))}."
        yield sent if report.sent else "The board already had every file."
    yield "The outputs match the host's reference:"
    yield from _table("<<<", [("", check.output, _closeness(check)) for check in report.checks])
    yield from _placement(report.placement)
    yield from _latency(report.conditions, report.latency)
    if (device := report.conditions.device) and not device.is_tuned:
        yield "Its kernels are untuned: `sdk tune`, with the same options, may make them faster."
    if python := report.python:
        if python.obstacle:
            yield from f"Python cannot call it yet: {python.obstacle}".split("\n")
        if python.interpreter:
            yield f"To call it on the board, in {python.interpreter}:"
            yield from python.program.split("\n")


@as_text.register
def _profile(report: Profile) -> Iterable[str]:
    mixed = report.placement is not None
    rows = [("ms", "share", "GMAC/s", *["ran on"] * mixed, "operator", "kernel", "output", "layer")]
    for layer in report.layers:
        rate = f"{layer.gmacs_per_second:.2f}" if layer.macs else ""
        times = (f"{layer.mean_ms:.3f}", f"{layer.share:.1%}", rate)
        rows.append((*times, *[layer.backend] * mixed, layer.kind, layer.kernel, format_shape(layer.shape), layer.name))
    yield from _table(">>><<<<" + "<" * mixed, rows)
    yield f"{report.total_ms:.3f} ms in all, the mean of {_count(report.runs, 'run')} {_where(report.conditions)}."
    if mixed:
        yield "OpenCL layers have the device's own event times, which leave out the gaps between kernels."
        yield from _placement(report.placement)
    if peak := report.peak:
        yield f"At {peak.mhz:g} MHz the peak is about {peak.int8:.3g} GMAC/s in int8, and {peak.float32:.3g} in float."
    yield from _circumstances(report)


def _circumstances(report: Measurement) -> Iterable[str]:
    yield from describe_change(report.before, report.after)
    yield from (f"Warning: {warning}" for warning in report.warnings)
    yield from _caveat(report.conditions)


def _latency(conditions: Conditions, latency: Latency) -> Iterable[str]:
    yield f"Latency {_where(conditions)}, over {_count(latency.runs, 'run')}:"
    yield f"  median {latency.median_ms:.3f} ms, p99 {latency.p99_ms:.3f} ms, first run {latency.first_ms:.3f} ms"
    yield from _caveat(conditions)


def _where(conditions: Conditions) -> str:
    return f"on {_place(conditions)} with {_count(conditions.threads, 'thread')}"


def _place(conditions: Conditions) -> str:
    return f"{conditions.target} ({conditions.device.name})" if conditions.device else conditions.target


def _placement(placement: Placement | None) -> Iterable[str]:
    if placement:
        share = f", with {placement.gpu_macs_share:.1%} of the MACs" if placement.gpu_macs_share else ""
        rest = f" The CPU runs {', '.join(placement.cpu_operators)}." if placement.cpu_operators else ""
        yield f"OpenCL runs {_count(placement.gpu_layers, 'layer')}{share}.{rest}"


def _caveat(conditions: Conditions) -> Iterable[str]:
    if conditions.emulated:
        yield f"These are emulated times: they say nothing about a real {conditions.board}."


def _closeness(check: Agreement) -> str:
    return f"off by {check.error:.2g}, within {check.limit:g}" if check.error else "identical"


def _tensor_row(role: str, tensor: Tensor) -> tuple[str, ...]:
    steps = tensor.quantization
    meaning = f"scale {steps.scale:.9g}, zero point {steps.zero_point}" if steps else ""
    return role, tensor.name, describe(tensor), meaning


def _glimpse(array: Array) -> str:
    if array.size <= SHOWN_VALUES:
        return " ".join(f"{value:.4g}" if isinstance(value, float) else str(value) for value in array.ravel().tolist())
    peak = [int(index) for index in np.unravel_index(array.argmax(), array.shape)]
    return f"from {float(array.min()):.4g} to {float(array.max()):.4g}, largest at {peak}"


def _ms(time: float | None) -> str:
    return "-" if time is None else f"{time:.3f}"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def _memory(peak_bytes: int | None) -> str:
    return "-" if peak_bytes is None else format_size(peak_bytes)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _table(alignments: str, rows: Sequence[Sequence[str]]) -> Iterable[str]:
    """Never wraps or cuts a cell, so that names can be copied and searched for."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        columns = zip(row, gaps, alignments, strict=True)
        yield "  ".join(cell + gap if side == "<" else gap + cell for cell, gap, side in columns).rstrip()
