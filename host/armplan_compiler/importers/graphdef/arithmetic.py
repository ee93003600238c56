"""Elementwise maths, activations, reductions and matrix products."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...ir import build
from ...ir.graph import BOOL, INT32, INT64, Node, constant, require
from ..core.values import Results
from ..lowerings import activations, counts, indexing, powers
from ..lowerings.einsum import einsum as contract
from . import complex_numbers
from .attributes import COMPLEX64, OPAQUE
from .call import OPERATORS, GraphDefCall

UNARY = {
    "Abs": "abs", "Neg": "neg", "Sign": "sign", "LogicalNot": "not", "Invert": "not", "Ceil": "ceil", "Rint": "round",
    "Log": "log", "Sqrt": "sqrt", "Rsqrt": "rsqrt", "Erf": "erf", "Sin": "sin", "Cos": "cos",
    "Tan": "tan", "Asin": "asin", "Acos": "acos", "Atan": "atan", "Sinh": "sinh", "Cosh": "cosh", "Tanh": "tanh",
    "Asinh": "asinh", "Acosh": "acosh", "Atanh": "atanh", "Sigmoid": "sigmoid", "Softplus": "softplus",
}  # fmt: skip
BINARY = {
    "Add": "add", "AddV2": "add", "Sub": "sub", "Div": "div", "RealDiv": "div", "FloorDiv": "floor_div",
    "FloorMod": "mod", "Mod": "fmod", "TruncateMod": "fmod", "Maximum": "max", "Minimum": "min", "Atan2": "atan2",
    "Equal": "equal", "Less": "less", "LessEqual": "less_equal", "LogicalAnd": "and", "LogicalOr": "or",
    "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor", "Prelu": "prelu",
}  # fmt: skip
REDUCTIONS = {"Sum": "sum", "Prod": "prod", "Max": "max", "Min": "min", "Any": "max", "All": "min", "Mean": "mean"}


def _square(x: Node) -> Node:
    return build.mul(x, x)


def _truncated(x: Node) -> Node:
    if x.dtype.kind != "f":
        return x
    return build.where(build.binary("less", x, 0), build.unary("ceil", x), build.unary("floor", x))


def _unless_zero(tested: Node, result: Node) -> Node:
    return build.where(build.binary("equal", tested, 0), constant(0, result.dtype), result)


UNARY_FORMULAS: dict[str, Callable[[Node], Node]] = {
    "Exp": lambda x: complex_numbers.exponential(x) if x.dtype == COMPLEX64 else build.unary("exp", x),
    "Relu": activations.relu,
    "Relu6": lambda x: build.clip(x, 0, 6),
    "Elu": activations.elu,
    "Selu": activations.selu,
    "Softsign": activations.softsign,
    "Softmax": build.softmax,
    "LogSoftmax": activations.log_softmax,
    "Square": _square,
    "Reciprocal": lambda x: build.div(1, x),
    "Inv": lambda x: build.div(1, x),
    "Round": lambda x: build.unary("round", x) if x.dtype.kind == "f" else x,
    "Erfc": lambda x: build.sub(1, build.unary("erf", x)),
    "Expm1": activations.expm1,
    "Log1p": activations.log1p,
    "IsNan": lambda x: build.unary("not", build.binary("equal", x, x)),
    "IsInf": lambda x: build.binary("equal", build.unary("abs", x), math.inf),
    "IsFinite": lambda x: build.binary("less", build.unary("abs", x), math.inf),
    "L2Loss": lambda x: build.mul(build.reduce("sum", _square(x), range(x.rank), keep_axes=False), 0.5),
}
BINARY_FORMULAS: dict[str, Callable[[Node, Node], Node]] = {
    "Mul": lambda a, b: complex_numbers.product(a, b) if a.dtype == COMPLEX64 else build.mul(a, b),
    "Greater": lambda a, b: build.binary("less", b, a),
    "NotEqual": lambda a, b: build.unary("not", build.binary("equal", a, b)),
    "Pow": powers.power,
    "SquaredDifference": lambda a, b: _square(build.sub(a, b)),
    "DivNoNan": lambda a, b: _unless_zero(b, build.div(a, b)),
    "MulNoNan": lambda a, b: _unless_zero(b, build.mul(a, b)),
    "Xdivy": lambda a, b: _unless_zero(a, build.div(a, b)),
    "Xlogy": lambda a, b: _unless_zero(a, build.mul(a, build.unary("log", b))),
    "TruncateDiv": lambda a, b: _truncated(build.div(a, b)),
}


@OPERATORS.add(*UNARY)
def unary(call: GraphDefCall) -> Node:
    return build.unary(UNARY[call.kind], call.input(0))


@OPERATORS.add(*BINARY)
def binary(call: GraphDefCall) -> Node:
    return build.binary(BINARY[call.kind], call.input(0), call.input(1))


@OPERATORS.add(*UNARY_FORMULAS)
def unary_formula(call: GraphDefCall) -> Node:
    return UNARY_FORMULAS[call.kind](*call.exact_inputs(1))


@OPERATORS.add(*BINARY_FORMULAS)
def binary_formula(call: GraphDefCall) -> Node:
    return BINARY_FORMULAS[call.kind](*call.exact_inputs(2))


@OPERATORS.add("AddN")
def add_n(call: GraphDefCall) -> Node:
    return functools.reduce(build.add, call.inputs)


@OPERATORS.add("ClipByValue")
def clip_by_value(call: GraphDefCall) -> Node:
    x, low, high = call.exact_inputs(3)
    return build.binary("max", build.binary("min", x, high), low)


@OPERATORS.add("LeakyRelu")
def leaky_relu(call: GraphDefCall) -> Node:
    return activations.leaky_relu(call.input(0), call.attribute("alpha", float, 0.2))


@OPERATORS.add("Cast")
def cast(call: GraphDefCall) -> Node:
    x, dtype = call.input(0), call.attribute("DstT", np.dtype)
    require(dtype not in (OPAQUE, COMPLEX64), "it casts to a type that is not supported")
    narrows = x.dtype.kind == dtype.kind == "f" and dtype.itemsize < x.dtype.itemsize
    require(not (narrows and call.attribute("Truncate", bool, False)), "casting floats by truncation is not supported")
    return build.cast(x, dtype)


@OPERATORS.add("Select", "SelectV2", lazy=True)
def select(call: GraphDefCall) -> Node:
    """Select with a constant scalar condition imports only the side that it takes. A vector condition selects rows."""
    condition = call.input(0)
    if call.kind == "Select" and condition.data is not None and not condition.rank:
        return call.input(1 if condition.data else 2)
    _, chosen, otherwise = call.exact_inputs(3)
    if call.kind == "Select":
        condition = build.reshape(condition, condition.shape + (1,) * (chosen.rank - condition.rank))
    result = build.where(condition, chosen, otherwise)
    if condition.data is not None and condition.data.all() == condition.data.any():
        return build.broadcast(chosen if condition.data.all() else otherwise, result.shape)
    return result


@OPERATORS.add(*REDUCTIONS)
def reduction(call: GraphDefCall) -> Node:
    x, axes, keep_axes = call.input(0), call.integers(1, "axes"), call.attribute("keep_dims", bool, False)
    if call.kind == "Mean" and x.dtype.kind != "f":
        total = build.reduce("sum", build.cast(x, INT64), axes, keep_axes)
        return build.cast(build.div(total, x.size // max(total.size, 1)), x.dtype)
    if x.dtype == BOOL and not x.size:
        chosen, function = tuple({build.axis_of(x, axis) for axis in axes}), np.all if call.kind == "All" else np.any
        return constant(np.asarray(function(np.empty(x.shape, BOOL), chosen, keepdims=bool(keep_axes))))
    return build.reduce(REDUCTIONS[call.kind], x, axes, keep_axes)


@OPERATORS.add("EuclideanNorm")
def euclidean_norm(call: GraphDefCall) -> Node:
    total = build.reduce(
        "sum", _square(call.input(0)), call.integers(1, "axes"), call.attribute("keep_dims", bool, False)
    )
    return build.unary("sqrt", total)


@OPERATORS.add("ArgMax", "ArgMin")
def arg_max(call: GraphDefCall) -> Node:
    dtype = call.attribute("output_type", np.dtype, INT64)
    return indexing.arg_max(call.input(0), call.integer(1, "axis"), dtype, smallest=call.kind == "ArgMin")


@OPERATORS.add("TopK", "TopKV2")
def top_k(call: GraphDefCall) -> Results:
    x = call.input(0)
    count = counts.one_count(call.input(1), "k", build.size_of(x, -1)) if call.has(1) else call.attribute("k", int)
    values, indices = indexing.top_k(x, count)
    return [values, build.cast(indices, call.attribute("index_type", np.dtype, INT32))]


@OPERATORS.add("Cumsum")
def cumsum(call: GraphDefCall) -> Node:
    exclusive, backwards = call.attribute("exclusive", bool, False), call.attribute("reverse", bool, False)
    return indexing.cumulative_sum(call.input(0), call.integer(1, "axis"), exclusive, backwards)


@OPERATORS.add("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def mat_mul(call: GraphDefCall) -> Node:
    keys = ("adj_x", "adj_y") if call.kind.startswith("Batch") else ("transpose_a", "transpose_b")
    a, b = (
        build.move_axis(call.input(index), -1, -2) if call.attribute(key, bool, False) else call.input(index)
        for index, key in enumerate(keys)
    )
    dtype = call.attribute("Tout", np.dtype, a.dtype)
    return build.matmul(build.cast(a, dtype), build.cast(b, dtype))


@OPERATORS.add("Einsum")
def einsum(call: GraphDefCall) -> Node:
    return contract(call.attribute("equation", str), call.inputs)
