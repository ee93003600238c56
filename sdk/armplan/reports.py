"""What each command returns. `--json` prints these fields as they are."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from armplan_compiler.backend.plan import Layer
from armplan_compiler.bundle import Tensor
from armplan_compiler.graph import Array
from armplan_compiler.quantizer import Report

from .board_python import PythonUse
from .check import Agreement
from .measuring.health import Health
from .measuring.peak import Peak

NS_PER_MS = 1e6
MEASUREMENT_VERSION = 1


@dataclass(frozen=True)
class Operators:
    kind: str
    count: int
    macs: int


@dataclass(frozen=True)
class Inspection:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operators, ...]
    """After simplification: what will run."""

    macs: int
    notices: tuple[str, ...]


@dataclass(frozen=True)
class Compilation:
    folder: str
    board: str
    layers: int
    weights_bytes: int
    arena_bytes: int


@dataclass(frozen=True)
class QuantizedModel:
    file: str
    file_bytes: int
    accuracy: Report


@dataclass(frozen=True)
class Score:
    model: str
    top1: float
    top5: float
    same_top1: float
    """The share of samples on which it answers as the first model does."""


@dataclass(frozen=True)
class Evaluation:
    samples: int
    scores: tuple[Score, ...]


@dataclass(frozen=True)
class Conditions:
    """Where times were taken."""

    board: str
    target: str
    threads: int
    emulated: bool
    """The times are QEMU's, and say nothing about the board."""


@dataclass(frozen=True)
class Latency:
    threads: int
    load_ms: float
    first_ms: float
    warmups: int
    runs: int
    """After the first and the warm-up."""

    min_ms: float
    median_ms: float
    p90_ms: float
    p99_ms: float
    max_ms: float
    peak_bytes: int | None
    """Resident in the whole process: code, weights, arena and stacks."""

    @staticmethod
    def of(threads: int, times: Mapping[str, Any]) -> Latency:
        """`times` is the runner's answer."""
        runs = sorted(ns / NS_PER_MS for ns in times["runs_ns"])
        p90, p99 = (runs[math.ceil(len(runs) * percent / 100) - 1] for percent in (90, 99))
        return Latency(
            threads=threads,
            load_ms=times["open_ns"] / NS_PER_MS,
            first_ms=times["first_ns"] / NS_PER_MS,
            warmups=times["warmups"],
            runs=len(runs),
            min_ms=runs[0],
            median_ms=statistics.median(runs),
            p90_ms=p90,
            p99_ms=p99,
            max_ms=runs[-1],
            peak_bytes=times["peak_bytes"] or None,
        )


@dataclass(frozen=True)
class Run:
    conditions: Conditions
    outputs: dict[str, Array]
    first_ms: float


@dataclass(frozen=True)
class Measurement:
    version: int = field(default=MEASUREMENT_VERSION, kw_only=True)
    """Of these fields, which `sdk compare` reads back. It rises when one changes its name or meaning."""

    model: str
    macs: int
    conditions: Conditions
    before: Health
    after: Health
    warnings: tuple[str, ...]
    """Why the times may not be the board's best."""


@dataclass(frozen=True)
class Benchmark(Measurement):
    latency: Latency
    sweep: tuple[Latency, ...]
    """At each thread count from one up, if that was asked for."""


@dataclass(frozen=True)
class Deployment:
    conditions: Conditions
    folder: str | None
    """Absolute, or from the board's home folder. This machine and the emulator keep nothing."""

    checks: tuple[Agreement, ...]
    latency: Latency
    sent: Mapping[str, int]
    """The size of each of the bundle's files that the board did not have."""

    python: PythonUse | None


@dataclass(frozen=True)
class LayerTime(Layer):
    mean_ms: float
    share: float
    gmacs_per_second: float

    @staticmethod
    def of(layer: Layer, ns: int, total_ns: int) -> LayerTime:
        share, rate = ns / max(total_ns, 1), layer.macs / max(ns, 1)
        return LayerTime(**vars(layer), mean_ms=ns / NS_PER_MS, share=share, gmacs_per_second=rate)


@dataclass(frozen=True)
class Profile(Measurement):
    runs: int
    total_ms: float
    layers: tuple[LayerTime, ...]
    arena_bytes: int
    peak: Peak | None
