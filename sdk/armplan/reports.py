"""What each command returns. `--json` prints these fields as they are."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from armplan_compiler.backend.plan import Layer
from armplan_compiler.bundle import Tensor
from armplan_compiler.graph import Array, Shape

from .check import Agreement

NS_PER_MS = 1e6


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
class Conditions:
    """Where times were taken."""

    board: str
    target: str
    threads: int
    emulated: bool
    """The times are QEMU's, and say nothing about the board."""


@dataclass(frozen=True)
class Latency:
    load_ms: float
    first_ms: float
    runs: int
    """After the first."""

    min_ms: float
    median_ms: float
    p99_ms: float

    @staticmethod
    def of(load_ns: int, first_ns: int, runs_ns: Sequence[int]) -> Latency:
        runs = sorted(ns / NS_PER_MS for ns in runs_ns)
        p99 = runs[math.ceil(len(runs) * 99 / 100) - 1]
        return Latency(load_ns / NS_PER_MS, first_ns / NS_PER_MS, len(runs), runs[0], statistics.median(runs), p99)


@dataclass(frozen=True)
class Run:
    conditions: Conditions
    outputs: dict[str, Array]
    first_ms: float


@dataclass(frozen=True)
class Benchmark:
    conditions: Conditions
    latency: Latency


@dataclass(frozen=True)
class Deployment:
    conditions: Conditions
    folder: str | None
    """From the board's home folder. This machine and the emulator keep nothing."""

    checks: tuple[Agreement, ...]
    latency: Latency


@dataclass(frozen=True)
class LayerTime:
    name: str
    kind: str
    kernel: str
    shape: Shape
    macs: int
    mean_ms: float
    share: float
    gmacs_per_second: float

    @staticmethod
    def of(layer: Layer, ns: int, total_ns: int) -> LayerTime:
        share, rate = ns / max(total_ns, 1), layer.macs / max(ns, 1)
        return LayerTime(layer.name, layer.kind, layer.kernel, layer.shape, layer.macs, ns / NS_PER_MS, share, rate)


@dataclass(frozen=True)
class Profile:
    conditions: Conditions
    runs: int
    total_ms: float
    layers: tuple[LayerTime, ...]
