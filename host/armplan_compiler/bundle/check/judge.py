"""Judges outputs against expected ones, and says whose fault a difference is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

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


Expected: TypeAlias = Mapping[str, Expectation]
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
    inputs: Mapping[str, Array]
    expected: Mapping[Reference, Expected]
    on_noise: bool = False

    def judge(self, outputs: Mapping[str, Array], board: str, withheld: str = "deployed") -> Verdict:
        """Raises CheckError unless every output holds against every reference."""
        verdict = {one: compare(outputs, self.expected[one]) for one in Reference if one in self.expected}
        for reference, agreements in verdict.items():
            if wrong := failures(agreements):
                raise CheckError(
                    f"the results on {board} differ from the host's reference, {DESCRIPTIONS[reference]}: "
                    f"{describe(wrong)}. Nothing was {withheld}.\n{self._advice(reference, wrong)}"
                )
        return verdict

    def _advice(self, reference: Reference, wrong: Sequence[Agreement]) -> str:
        if any(one.rule is Rule.FLOAT16 for one in wrong):
            return HALF_ADVICE
        may_be_ties = self.on_noise and any(one.rule is not Rule.EXACT for one in wrong)
        return f"{NOISE_ADVICE} {ADVICE[reference]}" if may_be_ties else ADVICE[reference]


def compare(outputs: Mapping[str, Array], expected: Expected) -> tuple[Agreement, ...]:
    return tuple(expectation.agreement(name, outputs[name]) for name, expectation in expected.items())


def failures(agreements: Sequence[Agreement]) -> list[Agreement]:
    return [one for one in agreements if not one.error <= one.limit]


def describe(wrong: Sequence[Agreement]) -> str:
    def fault(one: Agreement) -> str:
        cause = " (a NaN, an infinity, or a value where all should be 0)" if math.isinf(one.error) else ""
        return f"{one.output!r} is off by {one.error:.3g}{cause}, past {one.limit:.3g}"

    return "; ".join(map(fault, wrong))
