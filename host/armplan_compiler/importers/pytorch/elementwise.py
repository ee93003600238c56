"""Arithmetic, comparisons and logic."""

import math
from collections.abc import Callable

import numpy as np

from ...ir import builder
from ...ir.graph import BOOL, FLOAT32, INT64, Node, constant, require
from ..core.checks import look_up
from ..lowerings import activations, powers
from .attention import decomposed_safe_softmax
from .call import TorchCall, aten

SAME_NAME = "abs acos acosh asin asinh atan atanh cos cosh erf exp log neg rsqrt sigmoid sin sinh sqrt tan tanh"
UNARY = {name: name for name in SAME_NAME.split()} | {
    "absolute": "abs", "negative": "neg", "arccos": "acos", "arcsin": "asin", "arctan": "atan", "bitwise_not": "not",
    "special_erf": "erf", "special_expit": "sigmoid",
}  # fmt: skip
BINARY = {
    "mul": "mul", "multiply": "mul", "maximum": "max", "minimum": "min", "atan2": "atan2", "arctan2": "atan2",
    "floor_divide": "floor_div", "remainder": "mod", "fmod": "fmod",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "__and__": "and", "__or__": "or", "__xor__": "xor",
}  # fmt: skip
COMPARISONS = {
    "eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge",
    "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge",
}  # fmt: skip


def truncated(x: Node) -> Node:
    return builder.mul(builder.unary("sign", x), builder.unary("floor", builder.unary("abs", x)))


def is_nan(x: Node) -> Node:
    return builder.unary("not", builder.binary("equal", x, x))


FORMULAS: dict[str, Callable[[Node], Node]] = {
    "erfc": lambda x: builder.sub(1, builder.unary("erf", x)),
    "exp2": lambda x: builder.binary("pow", 2, x),
    "expm1": activations.expm1,
    "frac": lambda x: builder.sub(x, truncated(x)),
    "log10": lambda x: builder.div(builder.unary("log", x), math.log(10)),
    "log1p": activations.log1p,
    "log2": lambda x: _log2(x),
    "reciprocal": lambda x: builder.div(1, x),
    "square": lambda x: builder.mul(x, x),
    "deg2rad": lambda x: builder.mul(x, math.pi / 180),
    "rad2deg": lambda x: builder.mul(x, 180 / math.pi),
}
PREDICATES: dict[str, Callable[[Node], Node]] = {
    "isnan": is_nan,
    "isinf": lambda x: builder.binary("equal", builder.unary("abs", x), math.inf),
    "isposinf": lambda x: builder.binary("equal", x, math.inf),
    "isneginf": lambda x: builder.binary("equal", x, -math.inf),
    "isfinite": lambda x: builder.binary("less", builder.unary("abs", x), math.inf),
}


def _log2(x: Node) -> Node:
    """Models round this to choose a level or a bucket, so a power of two must give a whole number."""
    estimate = builder.div(builder.unary("log", x), math.log(2))
    whole = builder.unary("round", estimate)
    exponents = builder.cast(builder.add(builder.clip(whole, -126, 127), 126), INT64)
    power = builder.gather(constant(2.0 ** np.arange(-126, 128), FLOAT32), exponents)
    return builder.where(builder.binary("equal", x, power), whole, estimate)


@aten(*UNARY)
def unary(call: TorchCall, x: Node) -> Node:
    return builder.unary(UNARY[call.name], call.promoted(x))


@aten(*FORMULAS)
def formula(call: TorchCall, x: Node) -> Node:
    return FORMULAS[call.name](call.promoted(x))


@aten(*PREDICATES)
def predicate(call: TorchCall, x: Node) -> Node:
    return PREDICATES[call.name](builder.cast(x, FLOAT32))


@aten("sign", "sgn")
def sign(x: Node) -> Node:
    """NaN gives 0."""
    return builder.where(is_nan(x), constant(0, x.dtype), builder.unary("sign", x)) if x.dtype != BOOL else x


@aten("floor", "ceil", "trunc", "fix", "round")
def rounded(call: TorchCall, x: Node, decimals: int = 0) -> Node:
    if x.dtype.kind != "f":
        return x
    if decimals:
        require(abs(decimals) < 38, f"it cannot round to {decimals} decimals")
        return builder.div(builder.unary("round", builder.mul(x, 10.0**decimals)), 10.0**decimals)
    return truncated(x) if call.name in ("trunc", "fix") else builder.unary(call.name, x)


@aten(*BINARY)
def binary(call: TorchCall, x: Node, other: Node) -> Node:
    return builder.binary(BINARY[call.name], call.promoted(x), call.promoted(other))


def scaled(x: Node, factor: Node | None) -> Node:
    is_one = factor is None or (factor.data is not None and factor.data.tolist() == 1)
    return x if factor is None or is_one else builder.mul(x, builder.cast(factor, x.dtype))


@aten("add", "sub", "subtract", "rsub")
def add(call: TorchCall, x: Node, other: Node, alpha: Node | None = None) -> Node:
    first, second = map(call.promoted, (other, x) if call.name == "rsub" else (x, other))
    return builder.binary("add" if call.name == "add" else "sub", first, scaled(second, alpha))


@aten("div", "divide", "true_divide")
def div(call: TorchCall, x: Node, other: Node, rounding_mode: str | None = None) -> Node:
    function = look_up({None: "div", "trunc": "div", "floor": "floor_div"}, rounding_mode, "rounding mode")
    quotient = builder.binary(function, call.promoted(x), call.promoted(other))
    return truncated(quotient) if rounding_mode == "trunc" and quotient.dtype.kind == "f" else quotient


@aten("pow")
def power(call: TorchCall, x: Node, exponent: Node) -> Node:
    x = call.promoted(x)
    match exponent.data.item() if exponent.data is not None and not exponent.rank else None:
        case 1:
            return x
        case 2:
            return builder.mul(x, x)
        case 0.5:
            return builder.unary("sqrt", x)
        case -0.5:
            return builder.unary("rsqrt", x)
    return powers.power(x, exponent)


@aten("addcmul", "addcdiv")
def add_product(call: TorchCall, x: Node, tensor1: Node, tensor2: Node, value: Node | None = None) -> Node:
    term = builder.binary(call.name.removeprefix("addc"), scaled(call.promoted(tensor1), value), call.promoted(tensor2))
    return builder.add(call.promoted(x), term)


@aten("lerp")
def lerp(call: TorchCall, x: Node, end: Node, weight: Node) -> Node:
    x, end, weight = map(call.promoted, (x, end, weight))
    return builder.add(x, builder.mul(weight, builder.sub(end, x)))


@aten("hypot")
def hypot(x: Node, other: Node) -> Node:
    return builder.unary("sqrt", builder.add(builder.mul(x, x), builder.mul(other, other)))


@aten("logaddexp")
def log_add_exp(x: Node, other: Node) -> Node:
    gap = builder.where(builder.binary("equal", x, other), constant(0, x.dtype), builder.sub(x, other))
    rest = builder.unary("softplus", builder.unary("neg", builder.unary("abs", gap)))
    return builder.add(builder.binary("max", x, other), rest)


@aten("logit")
def logit(call: TorchCall, x: Node, eps: float | None = None) -> Node:
    x = call.promoted(x) if eps is None else builder.clip(call.promoted(x), eps, 1 - eps)
    return builder.unary("log", builder.div(x, builder.sub(1, x)))


@aten("nan_to_num")
def nan_to_num(x: Node, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Node:
    if x.dtype.kind != "f":
        return x
    result, largest = x, activations.LARGEST_FLOAT
    for name, given, default in ("isnan", nan, 0), ("isposinf", posinf, largest), ("isneginf", neginf, -largest):
        result = builder.where(PREDICATES[name](x), constant(default if given is None else given, x.dtype), result)
    return result


@aten("clamp", "clip", "clamp_min", "clamp_max")
def clamp(call: TorchCall, x: Node, min: Node | None = None, max: Node | None = None) -> Node:
    x = call.promoted(x)
    for function, bound in ("max", min), ("min", max):
        x = x if bound is None else builder.binary(function, x, call.promoted(bound))
    return x


def in_common_type(a: Node, b: Node) -> tuple[Node, Node]:
    dtype = FLOAT32 if "f" in (a.dtype.kind, b.dtype.kind) else np.promote_types(a.dtype, b.dtype)
    for tensor, number in (a, b), (b, a):
        if (
            number.data is not None
            and dtype.kind != "f"
            and np.array_equal(number.data.astype(tensor.dtype), number.data)
        ):
            return builder.cast(a, tensor.dtype), builder.cast(b, tensor.dtype)
    return builder.cast(a, dtype), builder.cast(b, dtype)


def compared(relation: str, a: Node, b: Node) -> Node:
    a, b = in_common_type(b, a) if relation in ("gt", "ge") else in_common_type(a, b)
    result = builder.binary("equal" if relation in ("eq", "ne") else "less" if "t" in relation else "less_equal", a, b)
    return builder.unary("not", result) if relation == "ne" else result


@aten(*COMPARISONS)
def comparison(call: TorchCall, x: Node, other: Node) -> Node:
    return compared(COMPARISONS[call.name], x, other)


@aten("logical_and", "logical_or", "logical_xor")
def logical(call: TorchCall, x: Node, other: Node) -> Node:
    return builder.binary(call.name.removeprefix("logical_"), builder.cast(x, BOOL), builder.cast(other, BOOL))


@aten("logical_not")
def logical_not(x: Node) -> Node:
    return builder.unary("not", builder.cast(x, BOOL))


@aten("bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__rshift__", note="by up to 62 bits")
def shift(call: TorchCall, x: Node, other: Node) -> Node:
    factors = builder.gather(constant(1 << np.arange(63), INT64), builder.clip(builder.cast(other, INT64), 0, 62))
    is_left = call.name in ("bitwise_left_shift", "__lshift__")
    return builder.binary("mul" if is_left else "floor_div", builder.cast(x, INT64), factors)


@aten("where", note="with three arguments; for one, use `nonzero`")
def where(call: TorchCall, condition: Node, x: Node, other: Node) -> Node:
    return decomposed_safe_softmax(condition, x, other) or builder.where(
        builder.cast(condition, BOOL), call.promoted(x), call.promoted(other)
    )


@aten("masked_fill")
def masked_fill(x: Node, mask: Node, value: Node) -> Node:
    return builder.where(builder.cast(mask, BOOL), builder.cast(value, x.dtype), x)
