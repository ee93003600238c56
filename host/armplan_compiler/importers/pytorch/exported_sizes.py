"""The input sizes that a program was exported for.

Tracing turns Python's arithmetic and branches on sizes into constants, so at other sizes a program may still run, and
be wrong. PyTorch refuses those sizes, and so does this.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ir.graph import Shape
from ...ir.sizes import capacity, least, lengths_in, substitute
from ..core.open_axes import USUAL_CAPACITY
from .schema import Json, TensorType, checked, member

ALWAYS_ALLOWED = 2
"""Tracing assumes that no size is 0 or 1, so PyTorch does not enforce a lower bound up to this."""

_LINEAR = re.compile(
    r"(Add\()?(Mul\(Integer\((?P<factor>[1-9]\d{0,9})\), )?Symbol\('(?P<symbol>\w+)'[^()]*\)\)?"
    r"(, Integer\((?P<offset>-?\d{1,10})\)\))?"
)
_FUNCTIONS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.USub: operator.neg, ast.Not: operator.not_,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.And: all, ast.Or: any,
    "min": min, "max": max, "floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "sym_float": float,
}  # fmt: skip
_AGAIN = "or export the model again with other dynamic_shapes"


@dataclass(frozen=True)
class Axis:
    """A size of factor * symbol + offset, which is all that `torch.export.Dim` can express."""

    symbol: str
    factor: int
    offset: int

    @staticmethod
    def of(size: int | str) -> "Axis | None":
        match = _LINEAR.fullmatch(size) if isinstance(size, str) else None
        return Axis(match["symbol"], int(match["factor"] or 1), int(match["offset"] or 0)) if match else None

    def __str__(self) -> str:
        offset = f" {'+' if self.offset > 0 else '-'} {abs(self.offset)}" if self.offset else ""
        return f"{self.factor}*" * (self.factor != 1) + self.symbol + offset


class ExportedSizes:
    def __init__(self, program: Json, inputs: Mapping[str, TensorType]) -> None:
        self._inputs = inputs
        self._guards = [checked(guard, str) for guard in member(program, "guards_code", list, [])]
        self._ranges: dict[str, tuple[int, int | None]] = {
            symbol: (member(bounds, "min_val", int, 0), member(bounds, "max_val", int, None))
            for symbol, bounds in member(program, "range_constraints", dict).items()
        }

    def suggestions(self) -> list[dict[str, str]]:
        """Values for --dim: the exported ranges, and then the sizes of the export's example."""
        ranges: dict[str, str] = {}
        examples: dict[str, str] = {}
        for tensor in self._inputs.values():
            for axis, example in zip(map(Axis.of, tensor.shape), tensor.example_shape, strict=True):
                if axis:
                    low, high = self._range(axis.symbol)
                    examples.setdefault(axis.symbol, str((example - axis.offset) // axis.factor))
                    examples[str(axis)] = str(example)
                    ranges[axis.symbol] = f"{max(low, 1)}..{high or max(USUAL_CAPACITY, example)}"
        return [examples | ranges, examples]

    def faults(self, shapes: Mapping[str, Shape]) -> dict[str, str]:
        """For each input that the program does not take at this shape, the reason."""
        symbols: dict[str, int] = {}
        found = {name: next(self._axis_faults(name, shape, symbols), "") for name, shape in shapes.items()}
        if shapes and not any(found.values()) and (guard := _broken_guard(self._guards, shapes)):
            name = next((name for name in shapes if repr(name) in guard), next(iter(shapes)))
            found[name] = f"the program holds only where {guard}. Give such sizes with --dim, {_AGAIN}"
        return {name: fault for name, fault in found.items() if fault}

    def _range(self, symbol: str) -> tuple[int, int | None]:
        low, high = self._ranges.get(symbol, (0, None))
        return low if low > ALWAYS_ALLOWED else 0, high

    def _axis_faults(self, name: str, shape: Shape, symbols: dict[str, int]) -> Iterator[str]:
        exported_shape = self._inputs[name].shape if name in self._inputs else ()
        for index, (size, exported) in enumerate(zip(shape, exported_shape, strict=False)):
            problem = f"its axis {index} cannot be {size}, since the program was exported for"
            if isinstance(exported, int) and size != exported:
                yield f"{problem} {exported}. Export the model again at that size, or with dynamic_shapes"
            if axis := Axis.of(exported):
                value, (low, high) = (size - axis.offset) // axis.factor, self._range(axis.symbol)
                if symbols.setdefault(axis.symbol, value) * axis.factor + axis.offset != size:
                    yield f"{problem} {axis}, and {axis.symbol} is {symbols[axis.symbol]}. Give such a size, {_AGAIN}"
                if least(value) < low or (high is not None and capacity(value) > high):
                    bounds = f"from {low} up" if high is None else f"from {low} to {high}"
                    yield f"{problem} {axis.symbol} {bounds}. Keep within that with --dim, {_AGAIN}"


def _broken_guard(guards: Sequence[str], shapes: Mapping[str, Shape]) -> str | None:
    """Guards are Python expressions over the inputs' sizes. They are tried at the ends of the bounded axes."""
    lengths = set(lengths_in(*(size for shape in shapes.values() for size in shape)))
    lowest = {x: min(max(x.low, ALWAYS_ALLOWED), x.high) for x in lengths}
    for values in lowest, {x: min(low + 1, x.high) for x, low in lowest.items()}, {x: x.high for x in lengths}:
        fixed = {name: [substitute(size, values) for size in shape] for name, shape in shapes.items()}
        for guard in guards:
            # A guard may be about what has no bearing here, such as a pinned input or a stride.
            with suppress(
                SyntaxError, ValueError, LookupError, TypeError, ArithmeticError, RecursionError, MemoryError
            ):
                if not _value(ast.parse(guard, mode="eval").body, fixed):
                    return guard
    return None


def _value(expression: ast.expr, shapes: Mapping[str, Sequence[int]]) -> Any:
    value = partial(_value, shapes=shapes)
    match expression:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Subscript(ast.Call(ast.Attribute(ast.Subscript(_, ast.Constant(str(name))), "size")), axis):
            return shapes[name][value(axis)]
        case ast.BinOp(left, function, right) | ast.Compare(left, [function], [right]):
            return _FUNCTIONS[type(function)](value(left), value(right))
        case ast.UnaryOp(unary, operand):
            return _FUNCTIONS[type(unary)](value(operand))
        case ast.BoolOp(connective, operands):
            return _FUNCTIONS[type(connective)](map(value, operands))
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
            return _FUNCTIONS[name](*map(value, operands))
    raise ValueError("the guard is not about sizes")
