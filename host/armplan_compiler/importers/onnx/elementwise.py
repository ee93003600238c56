"""Elementwise operators."""

import functools
import math

import numpy as np
from onnx import TensorProto

from ...ir import builder
from ...ir.graph import FLOAT32, INT64, Node, constant, require
from ..core.checks import look_up
from ..lowerings import activations, movement, powers
from .call import OPERATORS, OnnxCall
from .tensors import BFLOAT16, dtype_of, require_numpy_dtype

SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log Neg Not Round Sigmoid Sign Sin Sinh"
UNARY = {name: name.lower() for name in [*SAME_NAME.split(), "Softplus", "Sqrt", "Tan", "Tanh"]}
UNARY |= {"BitwiseNot": "not", "HardSwish": "hard_swish"}
BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Sum": "add", "Max": "max", "Min": "min",
    "And": "and", "Or": "or", "Xor": "xor", "BitwiseAnd": "and", "BitwiseOr": "or", "BitwiseXor": "xor",
    "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal",
}  # fmt: skip


@OPERATORS.add(*UNARY)
def unary(call: OnnxCall) -> Node:
    return builder.unary(UNARY[call.kind], call.input(0))


def _operands(call: OnnxCall) -> list[Node]:
    """Before opset 7, `axis` says where the second operand lines up with the first."""
    operands, axis = call.inputs, call.attribute("axis")
    if axis is not None and call.attribute("broadcast"):
        operands[1] = movement.aligned_from(operands[1], axis, operands[0])
    return operands


@OPERATORS.add(*BINARY)
def binary(call: OnnxCall) -> Node:
    return functools.reduce(functools.partial(builder.binary, BINARY[call.kind]), _operands(call))


@OPERATORS.add("Greater", "GreaterOrEqual")
def greater(call: OnnxCall) -> Node:
    return builder.binary("less" if call.kind == "Greater" else "less_equal", *reversed(_operands(call)))


@OPERATORS.add("PRelu")
def prelu(call: OnnxCall) -> Node:
    """Before opset 7, a vector of slopes is for the channels."""
    x, slopes = call.inputs
    is_by_channel = call.opset < 7 and slopes.rank == 1 and x.rank > 1
    return builder.binary("prelu", x, movement.align_to_axis(slopes, 1, x) if is_by_channel else slopes)


@OPERATORS.add("Mean")
def mean(call: OnnxCall) -> Node:
    return builder.div(functools.reduce(builder.add, call.inputs), len(call.inputs))


@OPERATORS.add("Mod")
def mod(call: OnnxCall) -> Node:
    return builder.binary("fmod" if call.attribute("fmod") else "mod", call.input(0), call.input(1))


@OPERATORS.add("Pow")
def pow_(call: OnnxCall) -> Node:
    base, exponent = _operands(call)
    if exponent.data is not None and exponent.rank <= base.rank and exponent.data.reshape(-1).tolist() == [2]:
        return builder.mul(base, base)
    return powers.power(base, exponent)


@OPERATORS.add("BitShift", note="up to 32 bits")
def bit_shift(call: OnnxCall) -> Node:
    x, shifts = call.input(0), builder.cast(call.input(1), INT64)
    require(x.dtype.itemsize <= 4, f"shifting {x.dtype} is not supported")
    shifts = builder.where(builder.binary("less", shifts, 0), constant(32, INT64), builder.clip(shifts, high=32))
    factors = builder.gather(constant(1 << np.arange(33), INT64), shifts)
    function = "mul" if call.enum_attribute("direction", "LEFT", "RIGHT") == "LEFT" else "floor_div"
    return builder.cast(builder.binary(function, builder.cast(x, INT64), factors), x.dtype)


@OPERATORS.add("Reciprocal")
def reciprocal(call: OnnxCall) -> Node:
    return builder.div(1, call.input(0))


@OPERATORS.add("Expm1")
def expm1(call: OnnxCall) -> Node:
    return activations.expm1(call.input(0))


@OPERATORS.add("Log1p")
def log1p(call: OnnxCall) -> Node:
    require(call.raw_input(0).dtype.name != "float64", "float32 cannot tell float64 values near -1 apart; use float32")
    return activations.log1p(call.input(0))


@OPERATORS.add("IsNaN")
def is_nan(call: OnnxCall) -> Node:
    x = call.input(0)
    return builder.unary("not", builder.binary("equal", x, x))


@OPERATORS.add("IsInf")
def is_inf(call: OnnxCall) -> Node:
    x = call.rounded_input(0)
    above = builder.binary("equal", x, math.inf if call.attribute("detect_positive") else math.nan)
    below = builder.binary("equal", x, -math.inf if call.attribute("detect_negative") else math.nan)
    return builder.binary("or", above, below)


@OPERATORS.add("Where")
def where(call: OnnxCall) -> Node:
    return builder.where(*call.inputs)


@OPERATORS.add("Cast", "CastLike", note="between NumPy's own types, and bfloat16")
def cast(call: OnnxCall) -> Node:
    """Before opset 6, the type is given by its name."""
    x, code = call.raw_input(0), call.attribute("to")
    code = look_up(dict(TensorProto.DataType.items()), code.upper(), "type") if isinstance(code, str) else code
    if code == TensorProto.BFLOAT16 and x.data is not None:
        return constant(call.constant(0, "input").astype(BFLOAT16).astype(FLOAT32))
    if code == TensorProto.BFLOAT16:
        call.notice("The model has bfloat16 tensors, which are computed in float32.")
    dtype = dtype_of(code) if call.kind == "Cast" else require_numpy_dtype(call.raw_input(1).dtype)
    return builder.cast(x if x.dtype.name == "float64" else call.rounded_input(0), dtype)


@OPERATORS.add("Clip")
def clip(call: OnnxCall) -> Node:
    """A bound that is left out is the type's largest finite number, so infinities do not pass."""
    x, bounds = call.input(0), (call.optional(1), call.optional(2))
    largest = activations.LARGEST_FLOAT if call.raw_input(0).dtype == FLOAT32 else math.inf
    if all(bound is None or bound.data is not None for bound in bounds):
        low = call.scalar(1, "minimum") if call.has(1) else call.attribute("min", -largest)
        high = call.scalar(2, "maximum") if call.has(2) else call.attribute("max", largest)
        return builder.clip(x, min(low, high), high)
    x = builder.clip(x, -math.inf if bounds[0] else -largest, math.inf if bounds[1] else largest)
    for function, bound in zip(("max", "min"), bounds, strict=True):
        x = x if bound is None else builder.binary(function, x, builder.reshape(bound, ()))
    return x


@OPERATORS.add("Relu")
def relu(call: OnnxCall) -> Node:
    return activations.relu(call.input(0))


@OPERATORS.add("LeakyRelu")
def leaky_relu(call: OnnxCall) -> Node:
    return activations.leaky_relu(call.input(0), call.attribute("alpha"))


@OPERATORS.add("Elu")
def elu(call: OnnxCall) -> Node:
    return activations.elu(call.input(0), call.attribute("alpha"))


@OPERATORS.add("Celu")
def celu(call: OnnxCall) -> Node:
    x, alpha = call.input(0), call.attribute("alpha")
    negative = builder.mul(builder.sub(builder.unary("exp", builder.div(builder.clip(x, high=0), alpha)), 1), alpha)
    return builder.add(activations.relu(x), negative)


@OPERATORS.add("Selu")
def selu(call: OnnxCall) -> Node:
    return activations.selu(call.input(0), call.attribute("alpha"), call.attribute("gamma"))


@OPERATORS.add("HardSigmoid")
def hard_sigmoid(call: OnnxCall) -> Node:
    return activations.hard_sigmoid(call.input(0), call.attribute("alpha"), call.attribute("beta"))


@OPERATORS.add("Softsign")
def softsign(call: OnnxCall) -> Node:
    return activations.softsign(call.input(0))


@OPERATORS.add("Mish")
def mish(call: OnnxCall) -> Node:
    return activations.mish(call.input(0))


@OPERATORS.add("Swish", "com.microsoft.QuickGelu")
def swish(call: OnnxCall) -> Node:
    x, alpha = call.input(0), call.attribute("alpha", 1.702)
    return builder.unary("silu", x) if alpha == 1 else builder.mul(x, builder.unary("sigmoid", builder.mul(x, alpha)))


@OPERATORS.add("Gelu", "com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(call: OnnxCall) -> Node:
    approximate = call.kind == "FastGelu" or call.enum_attribute("approximate", "none", "tanh") == "tanh"
    x = builder.add(call.input(0), call.input(1)) if call.has(1) else call.input(0)
    return builder.unary("gelu_tanh" if approximate else "gelu", x)
