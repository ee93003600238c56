"""The key `sizes` of plan.json: how the inputs' shapes, the state's lengths and the layers follow from the lengths.

A size is a number, a length's name, or a list of a function and its operands, such as ["add", "past", 1].
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from ..codegen.plan import LayerSizes
from ..ir.length_rules import LengthRules
from ..ir.sizes import Factor, Length, SymbolicSize, maximum, minimum

FUNCTIONS: Mapping[str, Callable[..., int]] = {
    "add": lambda *sizes: sum(sizes),
    "mul": lambda *sizes: math.prod(sizes),
    "min": minimum,
    "max": maximum,
    "floor_div": operator.floordiv,
}


def sizes_to_json(rules: LengthRules, layers: Mapping[int, LayerSizes]) -> dict[str, Any]:
    def factor(part: Factor) -> Any:
        if isinstance(part, Length):  # One that only the run itself finds counts at its capacity.
            return part.name if part in rules.given or part in rules.carried else part.high
        return [part.function, size(part.left), size(part.right)]

    def size(value: int) -> Any:
        if not isinstance(value, SymbolicSize):
            return value
        terms = [_call("mul", [k] * (k != 1 or not parts) + [*map(factor, parts)]) for parts, k in value.terms.items()]
        return _call("add", terms)

    return {
        "inputs": {name: [*map(size, shape)] for name, shape in rules.shapes.items()},
        "set_by": {length.name: place for length, place in rules.given.items()},
        "next": {length.name: size(after) for length, after in rules.carried.items()},
        "layers": {str(index): [[*map(size, one.shape)], size(one.macs)] for index, one in layers.items()},
    }


def sizes_from_json(
    stored: Mapping[str, Any], ranges: Mapping[str, tuple[int, int]]
) -> tuple[LengthRules, dict[int, LayerSizes]]:
    lengths = {name: Length(name, low, high) for name, (low, high) in ranges.items()}

    def size(value: Any) -> int:
        if isinstance(value, list):
            function, *operands = value
            return FUNCTIONS[function](*map(size, operands))
        return lengths[value].size if isinstance(value, str) else operator.index(value)

    rules = LengthRules(
        {name: tuple(map(size, shape)) for name, shape in dict(stored["inputs"]).items()},
        {lengths[name]: (tensor, axis) for name, (tensor, axis) in dict(stored["set_by"]).items()},
        {lengths[name]: size(after) for name, after in dict(stored["next"]).items()},
    )
    layers = dict(stored["layers"]).items()
    return rules, {int(index): LayerSizes(tuple(map(size, shape)), size(macs)) for index, (shape, macs) in layers}


def _call(function: str, operands: list[Any]) -> Any:
    return operands[0] if len(operands) == 1 else [function, *operands]
