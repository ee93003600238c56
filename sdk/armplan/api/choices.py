"""Flags and armplan.toml keys about quantization and images, which share their names, as model options."""

from collections.abc import Mapping
from dataclasses import fields, replace
from fractions import Fraction
from typing import Any

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.quantizer import Recipe

from .model import ModelOptions

RECIPE_KEYS = [field.name for field in fields(Recipe)]
IMAGE_KEYS = ["resize", "crop", "channels", "mean", "scale"]


def with_choices(options: ModelOptions, choices: Mapping[str, Any]) -> ModelOptions:
    if "quantize" in choices:
        if choices["quantize"] not in ("int8", "none"):
            raise UsageError(f"--quantize must be int8 or none, not {choices['quantize']!r}")
        options = replace(options, quantize=choices["quantize"] == "int8")
    if image := {key: choices[key] for key in IMAGE_KEYS if key in choices}:
        image |= {key: _numbers(key, image[key]) for key in ("mean", "scale") if key in image}
        options = replace(options, preprocessing=replace(options.preprocessing or Preprocessing(), **image))
    recipe = replace(options.recipe, **{key: choices[key] for key in RECIPE_KEYS if key in choices})
    return replace(options, recipe=recipe, calibration=choices.get("calibration", options.calibration))


def _numbers(key: str, value: str | float | list[str | float]) -> tuple[float, ...]:
    words = value if isinstance(value, list) else str(value).split(",")
    try:
        ratios = (str(word).partition("/") for word in words)
        return tuple(float(Fraction(above) / Fraction(below if slash else 1)) for above, slash, below in ratios)
    except (ValueError, ArithmeticError):
        raise UsageError(f"--{key} takes numbers such as 127.5, 1/255 or 104,117,123, not {value!r}") from None
