"""What each command returns. `--json` prints these fields as they are."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from armplan_compiler.backends.opencl.transfers import TRANSFER_KERNEL
from armplan_compiler.bundle.check import Agreement
from armplan_compiler.codegen.plan import Layer
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.signature import AxisRange, Tensor
from armplan_compiler.quantizer import Report
from armplan_runtime.meaning import Prediction

from ..board.gpu import OpenclDevice
from ..board.health import Health
from ..board.python import PythonUse
from .estimates import LatencyPrediction
from .peak import Peak

NS_PER_MS = 1e6

NOISE_CAVEAT = (
    "a check on noise shows little: real inputs reach other ranges, branches and detections. "
    "Give a real sample as --data."
)
MEASUREMENT_VERSION = 1


@dataclass(frozen=True)
class Operators:
    kind: str
    count: int
    macs: int


@dataclass(frozen=True)
class Placement:
    """How much of an OpenCL plan is on the GPU."""

    gpu_layers: int
    gpu_macs_share: float
    crossings: int
    """The tensors that are copied to or from the GPU, the model's own inputs and outputs among them."""

    cpu_operators: tuple[str, ...]

    @staticmethod
    def of(backend: str, layers: Sequence[Layer]) -> Placement | None:
        if backend == "cpu":
            return None
        on_cpu = [layer for layer in layers if layer.backend == "cpu"]
        kinds = [layer.kind for layer in on_cpu if layer.kernel != TRANSFER_KERNEL]
        macs = sum(layer.macs for layer in layers)
        share = (macs - sum(layer.macs for layer in on_cpu)) / max(macs, 1)
        return Placement(len(layers) - len(on_cpu), share, len(on_cpu) - len(kinds), tuple(dict.fromkeys(kinds)))


@dataclass(frozen=True)
class Inspection:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operators, ...]
    """After simplification: what will run."""

    macs: int
    notices: tuple[str, ...]
    placement: Placement | None = None
    state: tuple[Tensor, ...] = ()
    axes: dict[str, tuple[AxisRange, ...]] = field(default_factory=dict)
    """The names and ranges of a tensor's axes, for each tensor that has a named or a bounded one."""


@dataclass(frozen=True)
class Compilation:
    folder: str
    board: str
    layers: int
    weights_bytes: int
    arena_bytes: int
    placement: Placement | None = None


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
    shares: dict[str, int] = field(default_factory=dict, hash=False)
    """Where like boards divided the samples, how many each ran for the last model."""


@dataclass(frozen=True)
class DetectionScore:
    model: str
    map: float
    """COCO's mean average precision, over overlaps from 0.5 to 0.95."""

    map50: float
    map75: float


@dataclass(frozen=True)
class DetectionEvaluation:
    samples: int
    boxes: int
    """Those that are truly in the pictures."""

    scores: tuple[DetectionScore, ...]
    shares: dict[str, int] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Conditions:
    """Where times were taken."""

    board: str
    target: str
    threads: int
    emulated: bool
    """The times are QEMU's, and say nothing about the board."""

    backend: str = "cpu"
    device: OpenclDevice | None = None
    precision: str | None = None
    """Of the plan's products, such as "int8" or "fp16 + float32". None for older bundles and saved reports."""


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

    lengths: dict[str, int] = field(default_factory=dict, hash=False)
    """Those of the bounded axes, which every run had."""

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
            lengths=times.get("lengths", {}),
        )


@dataclass(frozen=True)
class Run:
    conditions: Conditions
    outputs: dict[str, Array]
    """For a sequence, stacked by step. An output whose shape differs between steps is NAME[0], NAME[1] and so on."""

    first_ms: float
    steps: int | None = None
    """The number of runs, for a sequence."""

    predictions: tuple[Prediction, ...] | None = None
    """A classifier's top five, or a detector's boxes in the pixels of the picture or frame that it was given."""


@dataclass(frozen=True)
class Measurement:
    version: int = field(default=MEASUREMENT_VERSION, kw_only=True)
    """The version of these fields, which `sdk compare` reads back. It rises when one changes its name or meaning."""

    model: str
    macs: int
    conditions: Conditions
    before: Health
    after: Health
    warnings: tuple[str, ...]
    """Why the times may not be the board's best."""

    lengths: dict[str, int] = field(default_factory=dict, kw_only=True, hash=False)
    """Those of the bounded axes, which every run had. The MACs, and the layers' shapes, are at these lengths."""

    prediction: LatencyPrediction | None = field(default=None, kw_only=True)
    """What the cost model expected. None on this machine, on a GPU, and for older bundles."""


@dataclass(frozen=True)
class Benchmark(Measurement):
    latency: Latency
    sweep: tuple[Latency, ...]
    """At each thread count from one up, if that was asked for."""


@dataclass(frozen=True)
class BackendBenchmarks:
    cpu: Benchmark
    opencl: Benchmark
    faster: str | None
    """By the medians: "cpu" or "opencl". None for emulated times."""

    @staticmethod
    def of(cpu: Benchmark, opencl: Benchmark) -> BackendBenchmarks:
        faster = "opencl" if opencl.latency.median_ms < cpu.latency.median_ms else "cpu"
        return BackendBenchmarks(cpu, opencl, None if cpu.conditions.emulated else faster)


@dataclass(frozen=True)
class Tuning:
    conditions: Conditions
    file: str
    """The file on the board that holds the fastest settings."""

    programs: int
    programs_tuned: int
    """This is less than `programs` if the time ran out."""

    checks: tuple[Agreement, ...]
    before: Latency
    after: Latency


@dataclass(frozen=True)
class Deployment:
    conditions: Conditions
    folder: str | None
    """Absolute, or relative to the board's home folder. This machine and the emulator keep nothing."""

    checks: tuple[Agreement, ...]
    latency: Latency
    sent: Mapping[str, int]
    """The size of each of the bundle's files that the board did not have."""

    python: PythonUse | None
    placement: Placement | None = None

    imported_checks: tuple[Agreement, ...] = ()
    """Against the model as imported, where `checks` is against the optimized graph. Older bundles have none."""

    float_checks: tuple[Agreement, ...] = ()
    """Against the float original, for a model that was quantized on the way and checked on real data."""

    checked_on_noise: bool = False
    checked_steps: int = 1
    """The runs that were checked. Each agreement is that of the run which came nearest to its limit."""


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
    placement: Placement | None = None
