"""Times a plan that is on a board, between two readings of the board's health."""

from dataclasses import dataclass, replace
from typing import Any

from armplan_compiler.bundle.manifest import Bundle

from ..board.health import Health, timing_warnings
from ..deploy.check_inputs import RunInputs
from ..deploy.runner import MAX_SECONDS, BoardState, Runner
from ..listener import Listener
from ..reports.estimates import LatencyPrediction
from ..reports.peak import peak_rate
from ..reports.types import NS_PER_MS, Benchmark, Conditions, Latency, LayerTime, Measurement, Placement, Profile
from ..text import check_range, counted

MAX_RUNS = 1_000_000
MAX_MHZ = 10_000
WARMUPS = 5


@dataclass(frozen=True)
class Repeats:
    runs: int
    seconds: float
    warmups: int = WARMUPS

    def __post_init__(self) -> None:
        check_range("--runs", self.runs, 1, MAX_RUNS)
        check_range("--seconds", self.seconds, 0, MAX_SECONDS)
        check_range("--warmups", self.warmups, 0, MAX_RUNS)


@dataclass(frozen=True)
class Timer:
    model: str
    bundle: Bundle
    runner: Runner
    inputs: RunInputs | None
    initial_conditions: Conditions
    listener: Listener
    usual_mhz: int | None = None
    """The clock in the board's profile, for a board that reports none."""

    @property
    def conditions(self) -> Conditions:
        """With the OpenCL device, once the runner has named it."""
        return replace(self.initial_conditions, device=self.runner.device_reporter.device)

    def on_threads(self, threads: int) -> "Timer":
        return replace(self, initial_conditions=replace(self.initial_conditions, threads=threads))

    def latency(self, repeats: Repeats, threads: int | None = None) -> Latency:
        threads = threads or self.initial_conditions.threads
        self.listener.step(f"Timing {counted(threads, 'thread')}")
        return Latency.of(threads, self._repeat("bench", repeats, threads))

    def bench(self, repeats: Repeats, sweep: bool) -> Benchmark:
        most, before = self.conditions.threads, self.runner.health()
        latencies = tuple(self.latency(repeats, threads) for threads in range(1 if sweep else most, most + 1))
        measured = self._since(before, latencies[-1].lengths)
        return Benchmark(**vars(measured), latency=latencies[-1], sweep=latencies if sweep else ())

    def profile(self, repeats: Repeats, mhz: float | None) -> Profile:
        self.listener.step("Profiling")
        before = self.runner.health()
        times = self._repeat("profile", repeats, self.conditions.threads)
        measured, total_ns = self._since(before, times.get("lengths", {}), mhz), sum(times["layers_ns"])
        layers = zip(self.bundle.layers_at(measured.lengths), times["layers_ns"], strict=True)
        cores = min(self.conditions.threads, len(before.clocks) or self.bundle.threads)
        has_peak = not self.conditions.emulated and self.bundle.backend == "cpu"
        return Profile(
            **vars(measured),
            runs=len(times["runs_ns"]),
            total_ms=total_ns / NS_PER_MS,
            layers=tuple(LayerTime.of(layer, ns, total_ns) for layer, ns in layers),
            arena_bytes=self.bundle.arena_bytes,
            peak=peak_rate(self.bundle.core, mhz or before.full_speed_mhz, cores) if has_peak else None,
            placement=Placement.of(self.bundle.backend, self.bundle.layers),
        )

    def _repeat(self, mode: str, repeats: Repeats, threads: int) -> dict[str, Any]:
        assert self.inputs
        run = self.inputs.timed
        self.runner.send_inputs(run.inputs)
        return self.runner.with_threads(threads).repeat(mode, BoardState(None, run.state_lengths), **vars(repeats))

    def _since(self, before: Health, lengths: dict[str, int], mhz: float | None = None) -> Measurement:
        after = self.runner.health()
        warnings = tuple(timing_warnings(before, after, self.conditions.threads))
        macs = sum(layer.macs for layer in self.bundle.layers_at(lengths))
        prediction = self._prediction(mhz or (None if self.conditions.emulated else before.full_speed_mhz))
        return Measurement(
            self.model, macs, self.conditions, before, after, warnings, lengths=lengths, prediction=prediction
        )

    def _prediction(self, mhz: float | None) -> LatencyPrediction | None:
        cycles, core = self.bundle.predicted_cycles, self.bundle.core
        return LatencyPrediction.of(cycles, core, mhz or self.usual_mhz) if cycles and core.modelled_as else None
