"""Judges outputs against expected ones, and says whose fault a difference is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, TypeAlias, TypeVar

from ...errors import CheckError
from ...ir.graph import Array
from .tolerance import Agreement, Expectation, Rule


class Reference(StrEnum):
    """The graph that the host ran."""

    OPTIMIZED = "optimized"
    """After the passes: what the plan was made from."""

    IMPORTED = "imported"
    """Before any pass. For a model that armplan quantized, the QDQ graph before it was lowered to integers."""

    FLOAT = "float"
    """The original of a model that armplan quantized."""


class Output(NamedTuple):
    name: str
    step: int | None
    """None where the check has only one."""


T = TypeVar("T")
Expected: TypeAlias = Mapping[Output, Expectation]
Verdict: TypeAlias = Mapping[Reference, tuple[Agreement, ...]]

DESCRIPTIONS = {
    Reference.OPTIMIZED: "the optimized graph",
    Reference.IMPORTED: "the model as imported",
    Reference.FLOAT: "the float original",
}
PASS_ADVICE = "That is a fault of armplan's optimizer, not of the model or the board. Please report it, with the model."
ADVICE = {
    Reference.OPTIMIZED: (
        "The fault lies in armplan's kernels or packed weights, or in the board. "
        "Compare with --emulate: if that passes, suspect the board."
    ),
    Reference.IMPORTED: f"They do match the optimized graph. {PASS_ADVICE}",
    Reference.FLOAT: (
        "Quantizing costs far more on this sample than on the calibration data. "
        "Check that both have the same mean and scale, or calibrate on more samples like this one."
    ),
}
HALF_ADVICE = (
    "Half precision can cost a deep network 1 to 2%. If it comes from --precision fp16, leave that out, "
    "or say what you can accept with --max-error."
)
NOISE_ADVICE = "Noise can leave near ties in a detector, so check with a real sample (--data) first."


@dataclass(frozen=True)
class Check:
    """What one run, from the first state, takes and must give."""

    inputs: Mapping[str, Array]
    expected: Mapping[Reference, Mapping[str, Expectation]]
    on_noise: bool = False
    later_steps: tuple["Check", ...] = ()
    """The runs that follow it, for a model with state or bounded axes."""

    @property
    def steps(self) -> tuple["Check", ...]:
        return self, *self.later_steps

    def judge(self, outputs: Mapping[str, Array], board: str, withheld: str = "deployed") -> Verdict:
        """Raises CheckError unless every output of the first run holds against every reference."""
        return replace(self, later_steps=()).judge_steps([outputs], board, withheld)

    def judge_steps(self, results: Sequence[Mapping[str, Array]], board: str, withheld: str = "deployed") -> Verdict:
        """Likewise for all the runs. Each output's agreement is that of the run which comes nearest to its limit."""
        outputs, verdict = by_step(results), {}
        for reference in (one for one in Reference if one in self.expected):
            expected = by_step([step.expected[reference] for step in self.steps])
            agreements = compare(outputs, expected)
            if wrong := failures(agreements):
                advice = self._advice(reference, [*wrong.values()])
                raise CheckError(
                    f"the results on {board} differ from the host's reference, {DESCRIPTIONS[reference]}: "
                    f"{describe(wrong, outputs, expected)}. Nothing was {withheld}.\n{advice}"
                )
            worst = {
                one.output: one for one in sorted(agreements.values(), key=lambda one: one.error / (one.limit or 1))
            }
            verdict[reference] = tuple(worst[name] for name in self.expected[reference])
        return verdict

    def _advice(self, reference: Reference, wrong: Sequence[Agreement]) -> str:
        if any(one.rule is Rule.FLOAT16 for one in wrong):
            return HALF_ADVICE
        may_be_ties = self.on_noise and any(one.rule is not Rule.EXACT for one in wrong)
        return f"{NOISE_ADVICE} {ADVICE[reference]}" if may_be_ties else ADVICE[reference]


def by_step(steps: Sequence[Mapping[str, T]]) -> dict[Output, T]:
    numbers = range(len(steps)) if len(steps) > 1 else [None]
    return {Output(name, n): value for n, step in zip(numbers, steps, strict=True) for name, value in step.items()}


def compare(outputs: Mapping[Output, Array], expected: Expected) -> dict[Output, Agreement]:
    return {key: expectation.agreement(key.name, outputs[key]) for key, expectation in expected.items()}


def failures(agreements: Mapping[Output, Agreement]) -> dict[Output, Agreement]:
    return {key: one for key, one in agreements.items() if not one.error <= one.limit}


def describe(wrong: Mapping[Output, Agreement], outputs: Mapping[Output, Array], expected: Expected) -> str:
    """Of the first step that is wrong, since the state may carry its fault on."""

    def fault(key: Output, one: Agreement) -> str:
        if not expected[key].allows_shape(outputs[key].shape):
            return f"{one.output!r} has the shape {list(outputs[key].shape)}, not {list(expected[key].values.shape)}"
        cause = " (a NaN, an infinity, or a value where all should be 0)" if math.isinf(one.error) else ""
        return f"{one.output!r} is off by {one.error:.3g}{cause}, past {one.limit:.3g}"

    step = next(iter(wrong)).step
    faults = "; ".join(fault(key, one) for key, one in wrong.items() if key.step == step)
    return faults if step is None else f"in step {step}, {faults}"
