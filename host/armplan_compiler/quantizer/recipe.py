"""The choices that a user can make about quantization."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import UsageError

RANGE_METHODS = ("error", "minmax", "percentile")
ACTIVATION_SCALES = ("auto", "static", "dynamic")
INTERFACE_TYPES = ("float", "int8", "uint8")


@dataclass(frozen=True)
class Recipe:
    ranges: str = "error"
    percentile: float | None = None
    """The share of values, in percent, that each end of a range keeps. 99.99 by default."""

    keep_float: Sequence[str] = ()
    """Layer names, in which * stands for any text."""

    max_error: float | None = None
    auto_float: bool = False
    """Keeps further layers in float until no output's error is above `max_error`."""

    input_type: str = "float"
    output_type: str = "float"

    activations: str = "auto"
    """Whether dense layers' inputs have calibrated scales ("static"), or one for each row of each run ("dynamic")."""

    def __post_init__(self) -> None:
        for flag, value, choices in (
            ("--ranges", self.ranges, RANGE_METHODS),
            ("--input-type", self.input_type, INTERFACE_TYPES),
            ("--output-type", self.output_type, INTERFACE_TYPES),
            ("--activations", self.activations, ACTIVATION_SCALES),
        ):
            if value not in choices:
                raise UsageError(f"{flag} must be one of {', '.join(choices)}, not {value!r}")
        if self.percentile is not None and self.ranges != "percentile":
            raise UsageError("--percentile has no effect without --ranges percentile. Add that, or leave it out.")
        if self.percentile is not None and not 50 < self.percentile <= 100:
            raise UsageError(f"--percentile must be above 50 and at most 100, not {self.percentile}")
        if self.max_error is not None and not 0 < self.max_error < math.inf:
            raise UsageError(f"--max-error must be a number above 0, such as 0.05, not {self.max_error}")
        if self.auto_float and self.max_error is None:
            raise UsageError("--auto-float needs the error to aim for. Add --max-error, such as 0.05.")
