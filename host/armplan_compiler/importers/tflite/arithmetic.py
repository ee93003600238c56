"""Elementwise mathematics, conversions and reductions."""

import functools
import math

import numpy as np

from ...ir import builder
from ...ir.graph import BOOL, FLOAT32, INT32, Node, require
from ..lowerings import activations, indexing, powers
from ..lowerings.movement import unsqueeze
from .call import OPERATORS, TfliteCall, activate
from .tensors import vector

UNARY = {
    "ABS": "abs", "NEG": "neg", "SIGN": "sign", "FLOOR": "floor", "CEIL": "ceil", "ROUND": "round",
    "EXP": "exp", "LOG": "log", "SQRT": "sqrt", "RSQRT": "rsqrt", "SIN": "sin", "COS": "cos",
    "TANH": "tanh", "LOGISTIC": "sigmoid", "HARD_SWISH": "hard_swish", "LOGICAL_NOT": "not",
}  # fmt: skip
BINARY = {
    "MAXIMUM": "max", "MINIMUM": "min", "FLOOR_DIV": "floor_div", "FLOOR_MOD": "mod", "ATAN2": "atan2",
    "PRELU": "prelu", "LOGICAL_AND": "and", "LOGICAL_OR": "or", "BITWISE_XOR": "xor",
    "EQUAL": "equal", "LESS": "less", "LESS_EQUAL": "less_equal",
}  # fmt: skip
BOUNDS = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
REDUCTIONS = {
    "SUM": "sum", "REDUCE_PROD": "prod", "REDUCE_MAX": "max", "REDUCE_MIN": "min",
    "REDUCE_ANY": "max", "REDUCE_ALL": "min",
}  # fmt: skip


@OPERATORS.add(*UNARY)
def unary(call: TfliteCall) -> Node:
    return builder.unary(UNARY[call.operation.kind], call.dequantized(0))


@OPERATORS.add(*BINARY)
def binary(call: TfliteCall) -> Node:
    return builder.binary(BINARY[call.operation.kind], call.dequantized(0), call.dequantized(1))


@OPERATORS.add("ADD", "SUB", "MUL", "DIV")
def binary_with_activation(call: TfliteCall) -> Node:
    kind = call.operation.kind
    return activate(builder.binary(kind.lower(), call.dequantized(0), call.dequantized(1)), call.options(kind.title()))


@OPERATORS.add("GREATER", "GREATER_EQUAL")
def greater(call: TfliteCall) -> Node:
    return builder.binary(
        "less" if call.operation.kind == "GREATER" else "less_equal", call.dequantized(1), call.dequantized(0)
    )


@OPERATORS.add("NOT_EQUAL")
def not_equal(call: TfliteCall) -> Node:
    return builder.unary("not", builder.binary("equal", call.dequantized(0), call.dequantized(1)))


@OPERATORS.add("POW")
def power(call: TfliteCall) -> Node:
    return powers.power(call.dequantized(0), call.dequantized(1))


@OPERATORS.add("RIGHT_SHIFT", note="constant shift")
def right_shift(call: TfliteCall) -> Node:
    x = call.input(0)
    bits = np.clip(call.constant(1, "shift").astype(np.int64), 0, 8 * x.dtype.itemsize - 1)
    return builder.cast(builder.binary("floor_div", builder.cast(x, np.int64), 1 << bits), x.dtype)


@OPERATORS.add("SQUARE")
def square(call: TfliteCall) -> Node:
    x = call.dequantized(0)
    return builder.mul(x, x)


@OPERATORS.add("SQUARED_DIFFERENCE")
def squared_difference(call: TfliteCall) -> Node:
    difference = builder.sub(call.dequantized(0), call.dequantized(1))
    return builder.mul(difference, difference)


@OPERATORS.add("ADD_N")
def add_n(call: TfliteCall) -> Node:
    return functools.reduce(builder.add, map(call.dequantized, range(len(call.inputs))))


@OPERATORS.add(*BOUNDS)
def relu(call: TfliteCall) -> Node:
    return builder.clip(call.dequantized(0), *BOUNDS[call.operation.kind])


@OPERATORS.add("LEAKY_RELU")
def leaky_relu(call: TfliteCall) -> Node:
    return activations.leaky_relu(call.dequantized(0), call.options("LeakyRelu").Alpha())


@OPERATORS.add("ELU")
def elu(call: TfliteCall) -> Node:
    return activations.elu(call.dequantized(0))


@OPERATORS.add("GELU")
def gelu(call: TfliteCall) -> Node:
    return builder.unary("gelu_tanh" if call.options("Gelu").Approximate() else "gelu", call.dequantized(0))


@OPERATORS.add("SELECT", "SELECT_V2")
def select(call: TfliteCall) -> Node:
    condition, chosen = call.input(0), call.requantized(1)
    if call.operation.kind == "SELECT" and condition.rank == 1:  # The first version selects whole rows.
        condition = unsqueeze(condition, range(1, chosen.rank))
    return builder.where(condition, chosen, call.requantized(2))


@OPERATORS.add("CAST")
def cast(call: TfliteCall) -> Node:
    require(call.output_dtype.kind in "biuf", f"a cast to {call.output_dtype} is not supported")
    return builder.cast(call.input(0), call.output_dtype)


@OPERATORS.add("QUANTIZE", "DEQUANTIZE")
def convert(call: TfliteCall) -> Node:
    return call.dequantized(0)


@OPERATORS.add("FAKE_QUANT")
def fake_quant(call: TfliteCall) -> Node:
    """The range is nudged so that zero is one of its steps."""
    options = call.options("FakeQuant")
    require(not options.NarrowRange(), "a narrow range is not supported")
    require(2 <= options.NumBits() <= 16, f"it cannot have {options.NumBits()} bits")
    top = 2 ** options.NumBits() - 1
    step = float((np.float32(options.Max()) - np.float32(options.Min())) / top)
    require(0 < step < math.inf, "its range must be finite and not empty")
    zero = min(max(math.floor(0.5 - np.float32(options.Min()) / step), 0), top)
    steps = builder.mul(builder.clip(call.dequantized(0), -zero * step, (top - zero) * step), 1 / step)
    return builder.mul(builder.sub(builder.unary("floor", builder.add(steps, zero + 0.5)), zero), step)


@OPERATORS.add("BUCKETIZE")
def bucketize(call: TfliteCall) -> Node:
    boundaries = vector(call.options("Bucketize").BoundariesAsNumpy())
    passed = builder.binary("less_equal", boundaries, unsqueeze(builder.cast(call.input(0), FLOAT32), [-1]))
    return builder.reduce("sum", builder.cast(passed, INT32), [-1], keep_axes=False)


def _reduce(call: TfliteCall, function: str, x: Node) -> Node:
    axes = call.integers(1, "axes") if x.rank else []
    return builder.reduce(function, x, axes, call.options("Reducer").KeepDims())


@OPERATORS.add(*REDUCTIONS)
def reduce(call: TfliteCall) -> Node:
    return _reduce(call, REDUCTIONS[call.operation.kind], call.dequantized(0))


@OPERATORS.add("MEAN")
def mean(call: TfliteCall) -> Node:
    x = call.dequantized(0)
    if x.dtype.kind == "f":
        return _reduce(call, "mean", x)
    require(x.dtype != BOOL and x.dtype.itemsize >= 4, f"a mean of unquantized {x.dtype} is not supported")
    total = _reduce(call, "sum", builder.cast(x, np.int64))
    return builder.cast(builder.div(total, x.size // max(total.size, 1)), x.dtype)


@OPERATORS.add("CUMSUM")
def cumsum(call: TfliteCall) -> Node:
    options = call.options("Cumsum")
    return indexing.cumulative_sum(call.dequantized(0), call.integer(1, "axis"), options.Exclusive(), options.Reverse())
