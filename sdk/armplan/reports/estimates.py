"""Reports of modelled time, which no board measured."""

from __future__ import annotations

from dataclasses import dataclass, field

from armplan_boards import Core

MODEL_ERROR = (
    "Predictions are modelled, not measured. On the benchmark networks they are within 15% of an instruction-level "
    "simulation, which differs from published board timings by 7% at the median and 25% at worst."
)


@dataclass(frozen=True)
class LatencyPrediction:
    """For one inference on one thread, with bounded axes at their capacity."""

    cycles: int
    mhz: float | None
    ms: float | None
    """None if the clock is unknown."""

    stand_in: str | None
    """The core whose model was used, where this one has none. The error is then unknown."""

    @staticmethod
    def of(cycles: int, core: Core, mhz: float | None) -> LatencyPrediction:
        stand_in = None if core.modelled_as == core.name else core.modelled_as
        return LatencyPrediction(cycles, mhz, cycles / mhz / 1000 if mhz else None, stand_in)


@dataclass(frozen=True)
class LayerEstimate:
    name: str
    kind: str
    cycles: int
    share: float


@dataclass(frozen=True)
class BoardEstimate:
    board: str
    core: str
    prediction: LatencyPrediction
    weights_bytes: int
    threads: int
    arena_bytes: int
    """The activations, and the scratch memory of all the board's threads."""

    costliest: tuple[LayerEstimate, ...]


@dataclass(frozen=True)
class Estimate:
    model: str
    macs: int
    lengths: dict[str, int] = field(hash=False)
    """The capacities of the bounded axes, at which the figures hold."""

    boards: tuple[BoardEstimate, ...]
    modelled: str = MODEL_ERROR
