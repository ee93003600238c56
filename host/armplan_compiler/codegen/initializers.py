"""Writes the values of C structs, and collects the weights, routines and strings that they refer to."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..ir.sizes import Length, Operation, SymbolicSize, spell
from ..schedule.kernel import Field, InlineArray, Routine, StringConstant
from . import c_text
from .routines import Routines
from .strings import StringTable
from .weights import WeightsFile


class Initializers:
    def __init__(self, lengths: Sequence[Length]) -> None:
        self.weights, self.routines, self.strings = WeightsFile(), Routines(), StringTable()
        self.symbolic_sizes = 0
        """How many have been written. Such text is valid only in a function that has the array `length`."""

        self._indices = {length: index for index, length in enumerate(lengths)}

    def of(self, value: Field) -> str:
        if isinstance(value, SymbolicSize):
            self.symbolic_sizes += 1
            return spell(value, lambda length: f"length[{self._indices[length]}]", _call)
        if isinstance(value, np.generic):
            return c_text.number(value.item())
        if isinstance(value, int | float):
            return c_text.number(value)
        if isinstance(value, str):
            return value
        if isinstance(value, np.ndarray):
            return str(self.weights.add(value))
        if isinstance(value, Routine):
            return self.routines.add(value)
        if isinstance(value, StringConstant):
            return self.strings.add(value)
        if isinstance(value, InlineArray):
            return f"(const {value.element_type}[]){self.of(value.elements)}"
        if isinstance(value, Mapping):
            return c_text.braces(f".{name} = {self.of(member)}" for name, member in value.items())
        return c_text.braces(map(self.of, value))


def _call(operation: Operation, left: str, right: str) -> str:
    return f"ap_{operation.function}({left}, {right})"
