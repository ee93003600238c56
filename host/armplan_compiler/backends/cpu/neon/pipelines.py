"""What instructions cost on each core family, from Arm's optimisation guides and published measurements."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from armplan_boards.cores import Tuning

from .instructions import Instruction, Kind


@dataclass(frozen=True)
class Timing:
    vector: float = 0
    """The cycles for which the instruction occupies the whole NEON unit."""

    memory: float = 0
    latency: float = 1
    accumulate_latency: float | None = None
    """The latency into an instruction that accumulates onto its result, where that is shorter."""

    multiplier: float = 0
    """The cycles for which it occupies the integer multiplier, which only one of the two NEON pipes has.

    An instruction that can use either pipe is sent to that one about half of the time.
    """


@dataclass(frozen=True, eq=False)
class Pipeline:
    in_order: bool
    width: int
    timings: Mapping[Kind, Timing]
    split_loads: bool = False
    """Whether to load half of a vector through a scalar register, since a 128-bit load blocks NEON for two cycles."""

    contention: float = 0
    """The share of the second busiest unit's cycles that does not overlap with the busiest's."""

    def cycles(self, code: Iterable[Instruction]) -> float:
        """Returns the cycles that the execution units need, ignoring latencies."""
        timings = [self.timings[instruction.kind] for instruction in code if instruction.kind != Kind.PREFETCH]
        *_, second, busiest = sorted(
            [
                len(timings) / self.width,
                sum(timing.vector for timing in timings),
                sum(timing.memory for timing in timings),
                sum(timing.multiplier for timing in timings),
            ]
        )
        return busiest + self.contention * second


_SCALAR = {Kind.SCALAR: Timing(), Kind.SCALAR_LOAD: Timing(0, 1, 3), Kind.PREFETCH: Timing()}

_A9 = _SCALAR | {
    Kind.LOAD_64: Timing(1, 1, 2),
    Kind.LOAD_128: Timing(2, 2, 3),
    Kind.LOAD_SPLAT: Timing(2, 2, 3),
    Kind.STORE_64: Timing(1, 1),
    Kind.STORE_128: Timing(2, 2),
    Kind.SIMPLE: Timing(1, 0, 3),
    Kind.SHIFT: Timing(1, 0, 3),
    Kind.NARROW: Timing(1, 0, 3, 1),
    Kind.MULTIPLY: Timing(1, 0, 6, 1),
    Kind.MULTIPLY_32: Timing(4, 0, 9),
    Kind.ADD_PAIRS: Timing(2, 0, 7, 2),
    Kind.FLOAT_MULTIPLY: Timing(2, 0, 10),
    Kind.FLOAT: Timing(2, 0, 6),
    Kind.CONVERT: Timing(2, 0, 6),
}

_A53 = _SCALAR | {
    Kind.LOAD_64: Timing(1, 1, 3),
    Kind.LOAD_128: Timing(2, 2, 4),
    Kind.LOAD_SPLAT: Timing(1, 1, 3),
    Kind.INSERT: Timing(0, 0, 2),
    Kind.STORE_64: Timing(1, 1),
    Kind.STORE_128: Timing(1, 1),
    Kind.SIMPLE: Timing(1, 0, 2),
    Kind.SHIFT: Timing(1, 0, 2),
    Kind.NARROW: Timing(1, 0, 4, 1),
    Kind.MULTIPLY: Timing(1, 0, 4, 1),
    Kind.MULTIPLY_32: Timing(1, 0, 4),
    Kind.ADD_PAIRS: Timing(1, 0, 4, 1),
    Kind.DOT: Timing(1, 0, 4, 1),
    Kind.FLOAT_MULTIPLY: Timing(1, 0, 8, 4),
    Kind.FLOAT: Timing(1, 0, 4),
    Kind.CONVERT: Timing(1, 0, 4),
}

_A72 = _SCALAR | {
    Kind.LOAD_64: Timing(0, 1),
    Kind.LOAD_128: Timing(0, 1),
    Kind.LOAD_SPLAT: Timing(0.5, 1, multiplier=0.4),
    Kind.STORE_64: Timing(0, 1),
    Kind.STORE_128: Timing(0, 2),
    Kind.SIMPLE: Timing(0.5, multiplier=0.5),
    Kind.SHIFT: Timing(0.5),
    Kind.NARROW: Timing(0.5),
    Kind.MULTIPLY: Timing(0.5, multiplier=1),
    Kind.MULTIPLY_32: Timing(1, multiplier=2),
    Kind.ADD_PAIRS: Timing(0.5),
    Kind.FLOAT_MULTIPLY: Timing(1),
    Kind.FLOAT: Timing(1),
    Kind.CONVERT: Timing(1, multiplier=2),
}

_A76 = _A72 | {
    Kind.SIMPLE: Timing(0.5),
    Kind.SCALAR_LOAD: Timing(0, 0.5),
    Kind.LOAD_64: Timing(0, 0.5),
    Kind.LOAD_128: Timing(0, 0.5),
    Kind.LOAD_SPLAT: Timing(0.5, 0.5),
    Kind.STORE_64: Timing(0.5, 0.5),
    Kind.STORE_128: Timing(0.5, 0.5),
    Kind.DOT: Timing(0.5),
    Kind.FLOAT_MULTIPLY: Timing(0.5),
    Kind.FLOAT: Timing(0.5),
}

PIPELINES: Mapping[Tuning, Pipeline] = {
    "a9": Pipeline(True, 2, _A9),
    "a53": Pipeline(True, 2, _A53, split_loads=True, contention=0.04),
    "a55": Pipeline(True, 2, _A53, split_loads=True, contention=0.04),
    "a72": Pipeline(False, 3, _A72),
    "a76": Pipeline(False, 4, _A76, contention=0.09),
}
