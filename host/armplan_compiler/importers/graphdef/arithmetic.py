"""Elementwise maths, activations, reductions and matrix products."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...ir import builder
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
    return builder.mul(x, x)


def _truncated(x: Node) -> Node:
    if x.dtype.kind != "f":
        return x
    return builder.where(builder.binary("less", x, 0), builder.unary("ceil", x), builder.unary("floor", x))


def _unless_zero(tested: Node, result: Node) -> Node:
    return builder.where(builder.binary("equal", tested, 0), constant(0, result.dtype), result)


UNARY_FORMULAS: dict[str, Callable[[Node], Node]] = {
    "Exp": lambda x: complex_numbers.exponential(x) if x.dtype == COMPLEX64 else builder.unary("exp", x),
    "Relu": activations.relu,
    "Relu6": lambda x: builder.clip(x, 0, 6),
    "Elu": activations.elu,
    "Selu": activations.selu,
    "Softsign": activations.softsign,
    "Softmax": builder.softmax,
    "LogSoftmax": activations.log_softmax,
    "Square": _square,
    "Reciprocal": lambda x: builder.div(1, x),
    "Inv": lambda x: builder.div(1, x),
    "Round": lambda x: builder.unary("round", x) if x.dtype.kind == "f" else x,
    "Erfc": lambda x: builder.sub(1, builder.unary("erf", x)),
    "Expm1": activations.expm1,
    "Log1p": activations.log1p,
    "IsNan": lambda x: builder.unary("not", builder.binary("equal", x, x)),
    "IsInf": lambda x: builder.binary("equal", builder.unary("abs", x), math.inf),
    "IsFinite": lambda x: builder.binary("less", builder.unary("abs", x), math.inf),
    "L2Loss": lambda x: builder.mul(builder.reduce("sum", _square(x), range(x.rank), keep_axes=False), 0.5),
}
BINARY_FORMULAS: dict[str, Callable[[Node, Node], Node]] = {
    "Mul": lambda a, b: complex_numbers.product(a, b) if a.dtype == COMPLEX64 else builder.mul(a, b),
    "Greater": lambda a, b: builder.binary("less", b, a),
    "NotEqual": lambda a, b: builder.unary("not", builder.binary("equal", a, b)),
    "Pow": powers.power,
    "SquaredDifference": lambda a, b: _square(builder.sub(a, b)),
    "DivNoNan": lambda a, b: _unless_zero(b, builder.div(a, b)),
    "MulNoNan": lambda a, b: _unless_zero(b, builder.mul(a, b)),
    "Xdivy": lambda a, b: _unless_zero(a, builder.div(a, b)),
    "Xlogy": lambda a, b: _unless_zero(a, builder.mul(a, builder.unary("log", b))),
    "TruncateDiv": lambda a, b: _truncated(builder.div(a, b)),
}


@OPERATORS.add(*UNARY)
def unary(call: GraphDefCall) -> Node:
    return builder.unary(UNARY[call.kind], call.input(0))


@OPERATORS.add(*BINARY)
def binary(call: GraphDefCall) -> Node:
    return builder.binary(BINARY[call.kind], call.input(0), call.input(1))


@OPERATORS.add(*UNARY_FORMULAS)
def unary_formula(call: GraphDefCall) -> Node:
    return UNARY_FORMULAS[call.kind](*call.exact_inputs(1))


@OPERATORS.add(*BINARY_FORMULAS)
def binary_formula(call: GraphDefCall) -> Node:
    return BINARY_FORMULAS[call.kind](*call.exact_inputs(2))


@OPERATORS.add("AddN")
def add_n(call: GraphDefCall) -> Node:
    return functools.reduce(builder.add, call.inputs)


@OPERATORS.add("ClipByValue")
def clip_by_value(call: GraphDefCall) -> Node:
    x, low, high = call.exact_inputs(3)
    return builder.binary("max", builder.binary("min", x, high), low)


@OPERATORS.add("LeakyRelu")
def leaky_relu(call: GraphDefCall) -> Node:
    return activations.leaky_relu(call.input(0), call.attribute("alpha", float, 0.2))


@OPERATORS.add("Cast")
def cast(call: GraphDefCall) -> Node:
    x, dtype = call.input(0), call.attribute("DstT", np.dtype)
    require(dtype not in (OPAQUE, COMPLEX64), "it casts to a type that is not supported")
    narrows = x.dtype.kind == dtype.kind == "f" and dtype.itemsize < x.dtype.itemsize
    require(not (narrows and call.attribute("Truncate", bool, False)), "casting floats by truncation is not supported")
    return builder.cast(x, dtype)


@OPERATORS.add("Select", "SelectV2", lazy=True)
def select(call: GraphDefCall) -> Node:
    """Select with a constant scalar condition imports only the side that it takes. A vector condition selects rows."""
    condition = call.input(0)
    if call.kind == "Select" and condition.data is not None and not condition.rank:
        return call.input(1 if condition.data else 2)
    _, chosen, otherwise = call.exact_inputs(3)
    if call.kind == "Select":
        condition = builder.reshape(condition, condition.shape + (1,) * (chosen.rank - condition.rank))
    result = builder.where(condition, chosen, otherwise)
    if condition.data is not None and condition.data.all() == condition.data.any():
        return builder.broadcast(chosen if condition.data.all() else otherwise, result.shape)
    return result


@OPERATORS.add(*REDUCTIONS)
def reduction(call: GraphDefCall) -> Node:
    x, axes, keep_axes = call.input(0), call.integers(1, "axes"), call.attribute("keep_dims", bool, False)
    if call.kind == "Mean" and x.dtype.kind != "f":
        total = builder.reduce("sum", builder.cast(x, INT64), axes, keep_axes)
        return builder.cast(builder.div(total, x.size // max(total.size, 1)), x.dtype)
    if x.dtype == BOOL and not x.size:
        chosen, function = tuple({builder.axis_of(x, axis) for axis in axes}), np.all if call.kind == "All" else np.any
        return constant(np.asarray(function(np.empty(x.shape, BOOL), chosen, keepdims=bool(keep_axes))))
    return builder.reduce(REDUCTIONS[call.kind], x, axes, keep_axes)


@OPERATORS.add("EuclideanNorm")
def euclidean_norm(call: GraphDefCall) -> Node:
    total = builder.reduce(
        "sum", _square(call.input(0)), call.integers(1, "axes"), call.attribute("keep_dims", bool, False)
    )
    return builder.unary("sqrt", total)


@OPERATORS.add("ArgMax", "ArgMin")
def arg_max(call: GraphDefCall) -> Node:
    dtype = call.attribute("output_type", np.dtype, INT64)
    return indexing.arg_max(call.input(0), call.integer(1, "axis"), dtype, smallest=call.kind == "ArgMin")


@OPERATORS.add("TopK", "TopKV2")
def top_k(call: GraphDefCall) -> Results:
    x = call.input(0)
    count = counts.one_count(call.input(1), "k", builder.size_of(x, -1)) if call.has(1) else call.attribute("k", int)
    values, indices = indexing.top_k(x, count)
    return [values, builder.cast(indices, call.attribute("index_type", np.dtype, INT32))]


@OPERATORS.add("Cumsum")
def cumsum(call: GraphDefCall) -> Node:
    exclusive, backwards = call.attribute("exclusive", bool, False), call.attribute("reverse", bool, False)
    return indexing.cumulative_sum(call.input(0), call.integer(1, "axis"), exclusive, backwards)


@OPERATORS.add("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def mat_mul(call: GraphDefCall) -> Node:
    keys = ("adj_x", "adj_y") if call.kind.startswith("Batch") else ("transpose_a", "transpose_b")
    a, b = (
        builder.move_axis(call.input(index), -1, -2) if call.attribute(key, bool, False) else call.input(index)
        for index, key in enumerate(keys)
    )
    dtype = call.attribute("Tout", np.dtype, a.dtype)
    return builder.matmul(builder.cast(a, dtype), builder.cast(b, dtype))


@OPERATORS.add("Einsum")
def einsum(call: GraphDefCall) -> Node:
    return contract(call.attribute("equation", str), call.inputs)
