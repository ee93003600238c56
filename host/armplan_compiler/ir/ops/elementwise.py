"""Operators that work on each element alone. Arithmetic is in float32, int32 or int64."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from ... import limits
from ...errors import ModelError
from ..graph import BOOL, Array, DType, Node, Op, Shape, TensorType, require
from ..sizes import capacities, maximum, minimum, varies

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _divide(a: Array, b: Array) -> Array:
    """Integers truncate, as in C, and give 0 for a divisor of 0."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


UNARY: dict[str, Callable[[Array], Array]] = {
    "abs": np.abs, "neg": np.negative, "sign": np.sign, "not": np.invert,
    "floor": np.floor, "ceil": np.ceil, "round": np.rint,
    "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "erf": _erf,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}  # fmt: skip
INTEGER_UNARY = {"abs", "neg", "sign", "not"}

COMPARISONS: dict[str, Callable[[Array, Array], Array]] = {
    "equal": np.equal, "less": np.less, "less_equal": np.less_equal,
}  # fmt: skip
BITWISE: dict[str, Callable[[Array, Array], Array]] = {
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
}  # fmt: skip
FLOAT_BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "pow": np.power, "atan2": np.arctan2, "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}  # fmt: skip
BINARY: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "max": np.maximum, "min": np.minimum,
    "floor_div": np.floor_divide, "mod": np.mod, "fmod": np.fmod,
    **FLOAT_BINARY, **COMPARISONS, **BITWISE,
}  # fmt: skip


def _equal_sizes(a: int, b: int) -> bool:
    return a == b or not (a < b or a > b)


def _divide_sizes(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a >= 0) == (b > 0) else -1) if b else 0


ON_SIZES: dict[str, Callable[[int, int], object]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": _divide_sizes, "max": maximum, "min": minimum,
    "floor_div": lambda a, b: a // b if b else 0, "mod": lambda a, b: a % b if b else 0,
    "equal": _equal_sizes, "less": operator.lt, "less_equal": operator.le,
}  # fmt: skip
"""The binary functions that take symbolic sizes. Each raises LengthError where the bounds do not decide it."""


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """A bounded axis matches only itself and 1, whatever lengths a run may happen to have."""
    for shape in shapes:
        limits.require_tensor(capacities(shape), itemsize=0)
    axes = [set(sizes) - {1} or {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if clash := next((sizes for sizes in axes if len(sizes) > 1), None):
        advice = ". If those sizes are always equal, say so with --dim" * varies(*clash)
        raise ModelError(f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast{advice}")
    return tuple(sizes.pop() for sizes in reversed(axes))


def broadcast_shape(*inputs: Node) -> Shape:
    return broadcast_shapes(*(node.shape for node in inputs))


@dataclass(frozen=True)
class Unary(Op):
    function: str
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        kinds = "biu" if self.function == "not" else "fiu" if self.function in INTEGER_UNARY else "f"
        require(x.dtype.kind in kinds, f"{self.function} does not take {x.dtype}")
        return x.shape, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return UNARY[self.function](*arrays)

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        return self.evaluate(*arrays) if self.function in ("abs", "neg") else None

    @property
    def kind(self) -> str:
        return self.function


@dataclass(frozen=True)
class Binary(Op):
    function: str
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        a, b = inputs
        require(a.dtype == b.dtype, f"{self.function} of {a.dtype} and {b.dtype}: the types must match")
        kinds = "biu" if self.function in BITWISE else "f" if self.function in FLOAT_BINARY else "fiu"
        require(a.dtype.kind in kinds, f"{self.function} does not take {a.dtype}")
        return broadcast_shape(a, b), BOOL if self.function in COMPARISONS else a.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return BINARY[self.function](*arrays)

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        function = ON_SIZES.get(self.function)
        return None if function is None else np.vectorize(function, otypes=[object])(*arrays)

    @property
    def kind(self) -> str:
        return self.function


@dataclass(frozen=True)
class Clip(Op):
    """ReLU and its bounded forms, on floats."""

    low: float = -math.inf
    high: float = math.inf
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        require(x.dtype.kind == "f", f"clip does not take {x.dtype}")
        return x.shape, x.dtype

    def evaluate(self, *arrays: Array) -> Array:
        return np.clip(arrays[0], self.low, self.high)


@dataclass(frozen=True)
class Where(Op):
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        condition, chosen, otherwise = inputs
        require(condition.dtype == BOOL, f"a condition must be bool, not {condition.dtype}")
        require(chosen.dtype == otherwise.dtype, f"cannot select between {chosen.dtype} and {otherwise.dtype}")
        return broadcast_shape(*inputs), chosen.dtype

    def evaluate(self, *arrays: Array) -> Array:
        condition, chosen, otherwise = arrays
        return np.where(condition, chosen, otherwise)

    evaluate_sizes = evaluate


@dataclass(frozen=True)
class Cast(Op):
    """Floats become integers by truncating to int64 (saturating; NaN gives 0), and integers narrow by wrapping."""

    dtype: DType
    elementwise = True

    def infer(self, *inputs: Node) -> TensorType:
        (x,) = inputs
        require({x.dtype.kind, self.dtype.kind}.isdisjoint("OSUc"), f"cannot convert {x.dtype} to {self.dtype}")
        return x.shape, self.dtype

    def evaluate(self, *arrays: Array) -> Array:
        (x,) = arrays
        if x.dtype.kind == "f" and self.dtype.kind in "iu":
            wide = np.nan_to_num(x.astype(np.float64))
            bounds = np.iinfo(np.int64)
            x = np.where(wide >= 2.0**63, bounds.max, np.clip(wide, bounds.min, 2.0**63 - 1024).astype(np.int64))
        return x.astype(self.dtype)

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        return arrays[0] if self.dtype.kind == "i" and all(abs(size) < 2**31 for size in arrays[0].flat) else None
