"""Saved benchmarks, profiles or estimates, side by side."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.length_rules import spell_lengths

from ..board.gpu import OpenclDevice
from .types import MEASUREMENT_VERSION, Conditions

TIMES = {
    "median_ms": "median",
    "p90_ms": "p90",
    "p99_ms": "p99",
    "min_ms": "fastest",
    "max_ms": "slowest",
    "first_ms": "first run",
    "load_ms": "load",
}


@dataclass(frozen=True)
class Result:
    file: str
    kind: str
    model: str
    macs: int
    conditions: Conditions
    ms: float
    """A benchmark's median, or a profile's total."""

    details_ms: dict[str, float]
    """A benchmark's other times, or a profile's layers."""

    peak_bytes: int | None
    warnings: tuple[str, ...]
    lengths: dict[str, int] = field(default_factory=dict)
    noise_ms: float = 0
    """How far a benchmark's p90 lies above its median."""

    position: int = 0
    """Which of the files holds it. One file may hold several boards or back ends."""


@dataclass(frozen=True)
class Comparison:
    results: tuple[Result, ...]
    speedups: tuple[float | None, ...]
    """Relative to the first result. None where either is emulated."""

    warnings: tuple[str, ...]


def compare(files: Sequence[Path | str]) -> Comparison:
    """The files come from `--save` or `--json` of `sdk bench`, `sdk profile` or `sdk estimate`."""
    results = tuple(replace(one, position=index) for index, file in enumerate(files) for one in _read(Path(file)))
    if len(results) < 2:
        raise UsageError("give two or more files from `sdk bench --save` or `sdk profile --save`")
    first = results[0]
    if other := next((result for result in results if result.kind != first.kind), None):
        raise UsageError(
            f"{first.file} is {_named(first.kind)} and {other.file} is {_named(other.kind)}. Give files of one kind."
        )
    speedups = tuple(
        None if first.conditions.emulated or result.conditions.emulated or not result.ms else first.ms / result.ms
        for result in results
    )
    return Comparison(results, speedups, tuple(_warnings(results)))


def _read(file: Path) -> list[Result]:
    try:
        results = _results(str(file), json.loads(file.read_bytes()))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}. Check the path.") from None
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        raise UsageError(
            f"{file} is not a whole benchmark or profile. Write one with `sdk bench --save` or `sdk profile --save`."
        ) from None
    if not results:
        raise UsageError(f"{file} holds no result, since every board failed. Measure again.")
    return results


def _named(kind: str) -> str:
    return f"an {kind}" if kind == "estimate" else f"a {kind}"


def _results(file: str, saved: Mapping[str, Any]) -> list[Result]:
    if "modelled" in saved:
        return [_estimated(file, saved, board) for board in saved["boards"]]
    if "boards" in saved:
        return [one for x in saved["boards"] if x["report"] for one in _results(f"{file} ({x['host']})", x["report"])]
    if "faster" in saved:
        return [_result(f"{file} ({backend})", saved[backend]) for backend in ("cpu", "opencl")]
    return [_result(file, saved)]


def _estimated(file: str, saved: Mapping[str, Any], board: Mapping[str, Any]) -> Result:
    name, ms = str(board["board"]), board["prediction"]["ms"]
    if ms is None:
        raise UsageError(f"{file} has no clock for {name}, and so no time. Give `sdk estimate` --mhz.")
    model, conditions = str(saved["model"]), Conditions(name, "modelled", 1, False)
    memory, lengths = int(board["weights_bytes"] + board["arena_bytes"]), _lengths(saved)
    times = float(ms), {"modelled": float(ms)}
    return Result(f"{file} ({name})", "estimate", model, int(saved["macs"]), conditions, *times, memory, (), lengths)


def _lengths(saved: Mapping[str, Any]) -> dict[str, int]:
    return {str(name): int(value) for name, value in dict(saved.get("lengths", {})).items()}


def _result(file: str, saved: Mapping[str, Any]) -> Result:
    if "version" in saved and saved["version"] > MEASUREMENT_VERSION:
        raise UsageError(
            f"{file} has format version {saved['version']}, and this armplan reads version {MEASUREMENT_VERSION}. "
            "Upgrade armplan, or measure again with this one."
        )
    details: dict[str, float] = defaultdict(float)
    if "layers" in saved:
        kind, ms, peak_bytes = "profile", float(saved["total_ms"]), None
        for layer in saved["layers"]:  # one layer of the model may be several kernel calls
            details[str(layer["name"])] += layer["mean_ms"]
    else:
        latency = saved["latency"]
        kind, ms, peak_bytes = "benchmark", float(latency["median_ms"]), int(latency["peak_bytes"] or 0) or None
        details |= {label: float(latency[key]) for key, label in TIMES.items()}
        details |= {f"median, --threads {one['threads']}": float(one["median_ms"]) for one in saved["sweep"]}
    model, conditions, warnings = str(saved["model"]), _conditions(saved["conditions"]), tuple(saved["warnings"])
    macs, noise = int(saved["macs"]), max(details["p90"] - ms, 0) if kind == "benchmark" else 0
    return Result(file, kind, model, macs, conditions, ms, dict(details), peak_bytes, warnings, _lengths(saved), noise)


def _conditions(saved: Mapping[str, Any]) -> Conditions:
    place = str(saved["board"]), str(saved["target"]), int(saved["threads"]), bool(saved["emulated"])
    device = OpenclDevice.of(saved["device"]) if saved.get("device") else None
    return Conditions(*place, str(saved.get("backend", "cpu")), device, saved.get("precision"))


def _warnings(results: Sequence[Result]) -> Iterator[str]:
    first = results[0]
    for result in results:
        if result.lengths != first.lengths and result.lengths and first.lengths:
            yield (
                f"{result.file} was timed at other lengths: {spell_lengths(result.lengths)}, "
                f"where {first.file} has {spell_lengths(first.lengths)}."
            )
        elif result.macs != first.macs:
            yield f"{result.file} is of another model: {result.macs:,} MACs, where {first.file} has {first.macs:,}."
        precisions = result.conditions.precision, first.conditions.precision
        if all(precisions) and precisions[0] != precisions[1]:
            yield f"{result.file} has another precision: {precisions[0]}, where {first.file} has {precisions[1]}."
        if result.conditions.emulated:
            yield f"{result.file} has emulated times: they say nothing about a real {result.conditions.board}."
        if (device := result.conditions.device) and device.warning:
            yield f"{result.file}: {device.warning}."
        yield from (f"{result.file}: {warning}" for warning in result.warnings)
