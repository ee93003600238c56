"""Reports with times in them, as text."""

from collections.abc import Iterable, Sequence

from armplan_compiler.bundle.check import Agreement

from ...board.folder import display_path
from ...board.health import describe_change
from ...text import counted, format_shape, format_size
from ..compare import Comparison
from ..types import (
    NOISE_CAVEAT,
    BackendBenchmarks,
    Benchmark,
    Conditions,
    Deployment,
    Latency,
    Measurement,
    Profile,
    Tuning,
)
from .common import as_text, at_lengths, caveat_lines, place, placement_lines, table, where
from .estimates import prediction_lines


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
    yield f"Latency of {report.model} on {place(report.conditions)}{at_lengths(report.lengths)}, in ms:"
    yield from table(">" * columns, [row[:columns] for row in rows])
    yield from _prediction(report, timings[0].threads, timings[0].median_ms)
    yield from _health_and_warnings(report)


@as_text.register
def _backend_benchmarks(report: BackendBenchmarks) -> Iterable[str]:
    both = report.cpu, report.opencl
    rows: list[Sequence[str]] = [("backend", "median", "p90", "p99", "first run", "load", "runs", "memory", "on")]
    for one in both:
        device = one.conditions.device
        for latency in one.sweep or (one.latency,):
            times = map(_ms, (latency.median_ms, latency.p90_ms, latency.p99_ms, latency.first_ms, latency.load_ms))
            threads = counted(latency.threads, "thread")
            worker = threads if device is None else f"{device.name} and {threads}" if one.sweep else device.name
            rows.append((one.conditions.backend, *times, str(latency.runs), _memory(latency.peak_bytes), worker))
    yield f"Latency of {report.cpu.model} on {report.cpu.conditions.target}{at_lengths(report.cpu.lengths)}, in ms:"
    yield from table("<>>>>>>><", rows)
    if report.faster:
        least, most = sorted(one.latency.median_ms for one in both)
        yield f"--backend {report.faster} is the faster, by {_times(most / least if least else None)}."
    yield from dict.fromkeys(line for one in both for line in _health_and_warnings(one))


def benchmarks_table(named: Sequence[tuple[str, Benchmark]]) -> Iterable[str]:
    rows = [("target", "board", "backend", "threads", "median", "p90", "p99", "first run", "load", "runs", "memory")]
    for host, one in named:
        for x in one.sweep or (one.latency,):
            times = _ms(x.median_ms), _ms(x.p90_ms), _ms(x.p99_ms), _ms(x.first_ms), _ms(x.load_ms)
            setup = host, one.conditions.board, one.conditions.backend, str(x.threads)
            rows.append((*setup, *times, str(x.runs), _memory(x.peak_bytes)))
    yield f"Latency of {named[0][1].model}{at_lengths(named[0][1].lengths)}, in ms:"
    yield from table("<<<>>>>>>>>", rows)


@as_text.register
def _tuning(report: Tuning) -> Iterable[str]:
    yield f"Tuned {report.programs_tuned} of {counted(report.programs, 'program')} on {place(report.conditions)}."
    if report.programs_tuned < report.programs:
        yield "The slowest came first. Give more --seconds to reach the rest."
    lengths = at_lengths(report.after.lengths)
    yield f"The median{lengths} went from {report.before.median_ms:.3f} to {report.after.median_ms:.3f} ms."
    yield f"The outputs match the host's reference, and the fastest settings are in {report.file}."
    yield from caveat_lines(report.conditions)


@as_text.register
def _comparison(report: Comparison) -> Iterable[str]:
    results = report.results
    lengths = dict.fromkeys(name for result in results for name in result.lengths)
    labels = dict.fromkeys(label for result in results for label in result.details_ms)
    rows = {
        "": [result.file for result in results],
        "model": [result.model for result in results],
        "board": [result.conditions.board for result in results],
        "target": [result.conditions.target for result in results],
        "backend": [result.conditions.backend for result in results],
        "precision": [str(result.conditions.precision or "unknown") for result in results],
        "threads": [str(result.conditions.threads) for result in results],
        **{f"length: {name}": [str(result.lengths.get(name, "-")) for result in results] for name in lengths},
        **{f"ms: {label}": [_ms(result.details_ms.get(label)) for result in results] for label in labels},
    }
    if results[0].kind == "profile":
        rows["ms in all"] = [_ms(result.ms) for result in results]
    else:
        rows["memory"] = [_memory(result.peak_bytes) for result in results]
    rows["speed-up"] = list(map(_times, report.speedups))
    # Labels come last, since a layer's name can be hundreds of characters long.
    yield from table(">" * len(results) + "<", [(*cells, label) for label, cells in rows.items()])
    yield from (f"Warning: {warning}" for warning in report.warnings)


@as_text.register
def _deployment(report: Deployment) -> Iterable[str]:
    kept = f", in {display_path(report.folder)}" if report.folder else " (a test run: nothing is kept)"
    yield f"Deployed to {report.conditions.target}{kept}."
    if report.folder:
        sent = f"Sent {counted(len(report.sent), 'file')}, {format_size(sum(report.sent.values()))}."
        yield sent if report.sent else "The board already had every file."
    steps = f" in each of {report.checked_steps} steps" if report.checked_steps > 1 else ""
    yield f"The outputs match the host's reference{steps}:"
    yield from _checks(report)
    yield from placement_lines(report.placement)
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
    mhz = report.prediction.mhz if report.prediction else None
    headings = "ms", *["modelled"] * bool(mhz), "share", "GMAC/s"
    rows = [(*headings, *["ran on"] * mixed, "operator", "kernel", "output", "layer")]
    for layer in report.layers:
        rate = f"{layer.gmacs_per_second:.2f}" if layer.macs else ""
        modelled = [_ms((layer.predicted_cycles or 0) / mhz / 1000)] if mhz else []
        times = (f"{layer.mean_ms:.3f}", *modelled, f"{layer.share:.1%}", rate)
        rows.append((*times, *[layer.backend] * mixed, layer.kind, layer.kernel, format_shape(layer.shape), layer.name))
    yield from table(">" * len(headings) + "<" * (4 + mixed), rows)
    runs = counted(report.runs, "run") + at_lengths(report.lengths)
    yield f"{report.total_ms:.3f} ms in all, the mean of {runs} {where(report.conditions)}."
    yield from _prediction(report, report.conditions.threads, report.total_ms)
    if mixed:
        yield "OpenCL layers are timed by the device, without the gaps between kernels, or else by the host."
        yield from placement_lines(report.placement)
    if peak := report.peak:
        yield f"At {peak.mhz:g} MHz the peak is about {peak.int8:.3g} GMAC/s in int8, and {peak.float32:.3g} in float."
    yield from _health_and_warnings(report)


def _prediction(report: Measurement, threads: int, ms: float) -> Iterable[str]:
    is_comparable = threads == 1 and not report.conditions.emulated
    return prediction_lines(report.prediction, ms if is_comparable else None, bool(report.lengths))


def _health_and_warnings(report: Measurement) -> Iterable[str]:
    yield from describe_change(report.before, report.after)
    yield from (f"Warning: {warning}" for warning in report.warnings)
    yield from caveat_lines(report.conditions)


def _latency(conditions: Conditions, latency: Latency) -> Iterable[str]:
    yield f"Latency {where(conditions)}, over {counted(latency.runs, 'run')}{at_lengths(latency.lengths)}:"
    yield f"  median {latency.median_ms:.3f} ms, p99 {latency.p99_ms:.3f} ms, first run {latency.first_ms:.3f} ms"
    yield from caveat_lines(conditions)


def _checks(report: Deployment) -> Iterable[str]:
    columns = {
        "optimized graph": report.checks,
        "model as imported": report.imported_checks,
        "float original": report.float_checks,
    }
    columns = {heading: checks for heading, checks in columns.items() if checks}
    rows = [("", checks[0].output, *map(_agreement, checks)) for checks in zip(*columns.values(), strict=True)]
    yield from table("<" * (2 + len(columns)), [("", "output", *columns), *rows])
    if report.checked_on_noise:
        yield f"Note: {NOISE_CAVEAT}"


def _agreement(check: Agreement) -> str:
    return f"off by {check.error:.2g}, within {check.limit:.2g}" if check.error else "identical"


def _ms(time: float | None) -> str:
    return "-" if time is None else f"{time:.3f}"


def _times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def _memory(peak_bytes: int | None) -> str:
    return "-" if peak_bytes is None else format_size(peak_bytes)
