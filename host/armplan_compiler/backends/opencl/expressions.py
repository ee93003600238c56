"""Elementwise operators as OpenCL C over vectors. Floats are float4, and bool and narrow integers are int4."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ...ir import ops
from ...ir.graph import BOOL, FLOAT16, INT32, UINT8, Array, DType, Node
from ...ir.ops.rounding import Rescale
from .values import number, stored_type, vector_type

Namer: TypeAlias = Callable[[str, Array], str]
"""Makes an array one of the kernel's operands, and returns the name that it got."""

BUILT_IN = (
    "floor ceil exp log sqrt rsqrt erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh pow atan2 fmod"
)
COMPARISONS = {"equal": "as_flags({0} == {1})", "less": "as_flags({0} < {1})", "less_equal": "as_flags({0} <= {1})"}
ON_FLOATS = {
    **{name: f"{name}({{all}})" for name in BUILT_IN.split()},
    **COMPARISONS,
    "abs": "fabs({0})",
    "neg": "-{0}",
    "sign": "isnan({0}) ? {0} : sign({0})",
    "round": "rint({0})",
    "sigmoid": "1 / (1 + exp(-{0}))",
    "silu": "{0} / (1 + exp(-{0}))",
    "softplus": "fmax({0}, 0) + log1p(exp(-fabs({0})))",
    "hard_swish": "{0} * clamp({0} + 3, 0.0f, 6.0f) * (1.0f / 6)",
    "gelu": "{0} * 0.5f * (1 + erf({0} * M_SQRT1_2_F))",
    "gelu_tanh": "{0} * 0.5f * (1 + tanh(0.7978846f * ({0} + 0.044715f * {0} * {0} * {0})))",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "max": "larger({0}, {1})",
    "min": "smaller({0}, {1})",
    "prelu": "{0} < 0 ? {0} * {1} : {0}",
}
ON_INTEGERS = {
    **COMPARISONS,
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
}
FUNCTIONS = {
    BOOL: ON_INTEGERS | {"not": "{0} ^ 1"},
    INT32: ON_INTEGERS | {name: f"wrapping_{name}({{all}})" for name in ("add", "sub", "mul")},
}


def has_expression(node: Node) -> bool:
    if not node.op.elementwise:
        return False
    narrows = isinstance(node.op, ops.Cast) and node.dtype.kind != "f"
    if not narrows and any(vector_type(x.dtype) == "long4" for x in node.inputs):
        return False
    return expression(node, ["x"] * len(node.inputs), lambda name, array: name) is not None


def expression(node: Node, inputs: Sequence[str], name_of: Namer) -> str | None:
    """`inputs` are the names of variables. Returns None if the GPU does not support the operator."""
    dtype = node.inputs[0].dtype
    if dtype == BOOL and isinstance(node.op, ops.Unary | ops.Binary | ops.Cast):
        inputs = [f"min({flag}, (int4)1)" for flag in inputs]  # Any byte but 0 is true.
    x = inputs[0]
    match node.op:
        case ops.Unary(function) | ops.Binary(function):
            form = (ON_FLOATS if dtype.kind == "f" else FUNCTIONS.get(dtype, ON_INTEGERS)).get(function)
            return form and form.format(*inputs, all=", ".join(inputs))
        case ops.Clip(low, high):
            return f"clip({x}, {number(float(low))}, {number(float(high))})"
        case ops.Where():
            return f"{x} != 0 ? {inputs[1]} : {inputs[2]}"
        case ops.Cast():
            return _cast(x, dtype, node.dtype)
        case ops.Quantize(quantization) as op:
            zero, limits = quantization.zero_point, np.iinfo(node.dtype)
            steps = f"fmax(rint({x} * {number(op.reciprocal)}), {number(float(limits.min - zero))})"
            return f"convert_int4(fmin({steps}, {number(float(limits.max - zero))})) + {number(zero)}"
        case ops.Dequantize(quantization):
            return f"convert_float4({x} - {number(quantization.zero_point)}) * {number(float(quantization.scale))}"
        case ops.Lookup(table):
            return _wrapped(f"look_up(at->{name_of('table', table.view(UINT8))}, {x})", node.dtype)
        case ops.IntAdd(zeros, factors, shift, zero_point, low, high):
            terms = (f"({y} - {number(z)}) * {number(k)}" for y, z, k in zip(inputs, zeros, factors, strict=True))
            rounded = f"({' + '.join(terms)} + {1 << (shift - 1)}) >> {shift}"
            return f"within(({rounded}) + {number(zero_point)}, {number(low)}, {number(high)})"
        case ops.IntMul(zeros, rescale) if rescale.multipliers.size == 1:
            product = " * ".join(f"({y} - {number(zero)})" for y, zero in zip(inputs, zeros, strict=True))
            return rescaled(product, number(rescale.multipliers.item()), rescale)
        case ops.IntPRelu(zeros, slope_step, one, rescale) if rescale.multipliers.size == 1:
            value, slope = (f"({y} - {number(zero)})" for y, zero in zip(inputs, zeros, strict=True))
            product = f"max({value}, (int4)(0)) * {one} + min({value}, (int4)(0)) * {slope} * {slope_step}"
            return rescaled(product, number(rescale.multipliers.item()), rescale)
    return None


def rescaled(sums: str, multiplier: str, rescale: Rescale) -> str:
    numbers = ", ".join(map(number, (rescale.shift, rescale.zero_point, rescale.low, rescale.high)))
    return f"rescale({sums}, (int4)({multiplier}), {numbers})"


def _cast(x: str, source: DType, target: DType) -> str:
    if target == BOOL:
        return f"as_flags(convert_int4({x} != 0))"
    if target.kind == "f":
        return f"round_to_half(convert_float4({x}))" if target == FLOAT16 else f"convert_float4({x})"
    if source.kind == "f":  # Not every driver saturates NaN to 0.
        x = f"convert_long4_sat(isnan({x}) ? (float4)0 : {x})"
    return _wrapped(x, target)


def _wrapped(value: str, dtype: DType) -> str:
    return f"convert_{vector_type(dtype)}(convert_{stored_type(dtype)}4({value}))"
