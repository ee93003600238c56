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
from .reports import Benchmark, Compilation, Conditions, Deployment, Inspection, Latency, Profile, Run
from .spelling import format_shape, printable

SHOWN_VALUES = 12
LISTED_VALUES = 1024


def as_json(report: object) -> str:
    return json.dumps(report, default=_plain, indent=2)


def error_as_text(error: ArmplanError) -> str:
    return "\n".join(map(printable, f"Error: {error}".split("\n")))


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


@as_text.register
def _compilation(report: Compilation) -> Iterable[str]:
    yield (
        f"Wrote {report.folder} for {report.board}: {_count(report.layers, 'layer')}, "
        f"{_size(report.weights_bytes)} of weights, {_size(report.arena_bytes)} of arena."
    )


@as_text.register
def _run(report: Run) -> Iterable[str]:
    yield from _table("<<<", [(name, describe(array), _glimpse(array)) for name, array in report.outputs.items()])
    yield f"One cold run {_where(report.conditions)}: {report.first_ms:.3f} ms."
    yield from _caveat(report.conditions)


@as_text.register
def _benchmark(report: Benchmark) -> Iterable[str]:
    return _latency(report.conditions, report.latency)


@as_text.register
def _deployment(report: Deployment) -> Iterable[str]:
    kept = f", in ~/{report.folder}" if report.folder else " (a trial: nothing is kept)"
    yield f"Deployed to {report.conditions.target}{kept}."
    yield "The outputs match the host's reference:"
    yield from _table("<<<", [("", check.output, _closeness(check)) for check in report.checks])
    yield from _latency(report.conditions, report.latency)


@as_text.register
def _profile(report: Profile) -> Iterable[str]:
    rows = [("ms", "share", "GMAC/s", "operator", "kernel", "output", "layer")]
    for layer in report.layers:
        rate = f"{layer.gmacs_per_second:.2f}" if layer.macs else ""
        times = (f"{layer.mean_ms:.3f}", f"{layer.share:.1%}", rate)
        rows.append((*times, layer.kind, layer.kernel, format_shape(layer.shape), layer.name))
    yield from _table(">>><<<<", rows)
    yield f"{report.total_ms:.3f} ms in all, the mean of {_count(report.runs, 'run')} {_where(report.conditions)}."
    yield from _caveat(report.conditions)


def _latency(conditions: Conditions, latency: Latency) -> Iterable[str]:
    yield f"Latency {_where(conditions)}, over {_count(latency.runs, 'run')}:"
    yield f"  median {latency.median_ms:.3f} ms, p99 {latency.p99_ms:.3f} ms, first run {latency.first_ms:.3f} ms"
    yield from _caveat(conditions)


def _where(conditions: Conditions) -> str:
    return f"on {conditions.target} with {_count(conditions.threads, 'thread')}"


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


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} KB"


def _table(alignments: str, rows: Sequence[Sequence[str]]) -> Iterable[str]:
    """Never wraps or cuts a cell, so that names can be copied and searched for."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        columns = zip(row, gaps, alignments, strict=True)
        yield "  ".join(cell + gap if side == "<" else gap + cell for cell, gap, side in columns).rstrip()
