"""Elementwise maths, activations, reductions and matrix products."""

import functools
import math
from collections.abc import Callable

from ...ir import builder
from ...ir.graph import INT64, Node, require
from ..core.values import Results
from ..lowerings import activations, indexing, normalization
from ..lowerings.movement import align_to_axis, aligned_from, as_matrix
from .call import OPERATORS, Caffe2Call

UNARY = {
    "Abs": "abs", "Negative": "neg", "Sign": "sign", "Not": "not", "Floor": "floor", "Ceil": "ceil", "Exp": "exp",
    "Log": "log", "Sqrt": "sqrt", "Rsqrt": "rsqrt", "Erf": "erf", "Sin": "sin", "Cos": "cos", "Tan": "tan",
    "Asin": "asin", "Acos": "acos", "Atan": "atan", "Sinh": "sinh", "Cosh": "cosh", "Tanh": "tanh",
    "Sigmoid": "sigmoid", "Softplus": "softplus", "Swish": "silu",
}  # fmt: skip
BINARY = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "Pow": "pow", "And": "and", "Or": "or", "Xor": "xor",
    "EQ": "equal", "NE": "equal", "LT": "less", "LE": "less_equal", "GT": "less", "GE": "less_equal",
}  # fmt: skip
VARIADIC = {"Sum": "add", "Mean": "add", "Max": "max", "Min": "min"}
ACTIVATIONS: dict[str, Callable[[Caffe2Call, Node], Node]] = {
    "Relu": lambda call, x: activations.relu(x),
    "ReluN": lambda call, x: builder.clip(x, 0, call.argument("n", float, 6)),
    "Clip": lambda call, x: builder.clip(
        x, call.argument("min", float, -math.inf), call.argument("max", float, math.inf)
    ),
    "LeakyRelu": lambda call, x: activations.leaky_relu(x, call.argument("alpha", float, 0.01)),
    "PRelu": lambda call, x: activations.leaky_relu(x, align_to_axis(call.input(1), call.channel_axis, x)),
    "Elu": lambda call, x: activations.elu(x, call.argument("alpha", float, 1)),
    "Selu": lambda call, x: activations.selu(
        x, call.argument("alpha", float, activations.SELU_ALPHA), call.argument("scale", float, activations.SELU_SCALE)
    ),
    "HardSigmoid": lambda call, x: activations.hard_sigmoid(
        x, call.argument("alpha", float, 0.2), call.argument("beta", float, 0.5)
    ),
    "Gelu": lambda call, x: builder.unary("gelu_tanh" if call.argument("fast_gelu", bool) else "gelu", x),
    "Softsign": lambda call, x: activations.softsign(x),
    "Mish": lambda call, x: activations.mish(x),
    "Scale": lambda call, x: builder.mul(x, call.argument("scale", float, 1)),
    "Sqr": lambda call, x: builder.mul(x, x),
    "Reciprocal": lambda call, x: builder.div(1, x),
    "Softmax": lambda call, x: builder.reshape(builder.softmax(as_matrix(x, call.argument("axis", int, 1))), x.shape),
    "Normalize": lambda call, x: normalization.l2_norm(x, [call.argument("axis", int, -1)], 1e-24),
}


@OPERATORS.add(*UNARY)
def unary(call: Caffe2Call) -> Node:
    return builder.unary(UNARY[call.kind], call.input(0))


@OPERATORS.add(*ACTIVATIONS)
def activation(call: Caffe2Call) -> Node:
    return ACTIVATIONS[call.kind](call, call.input(0))


@OPERATORS.add(*BINARY)
def binary(call: Caffe2Call) -> Node:
    if call.kind == "Pow" and not call.has(1):
        return builder.binary("pow", call.input(0), call.required("exponent", float))
    a, b = call.input(0), _aligned(call) if call.argument("broadcast", bool) else call.input(1)
    result = builder.binary(BINARY[call.kind], *((b, a) if call.kind in ("GT", "GE") else (a, b)))
    return builder.unary("not", result) if call.kind == "NE" else result


def _aligned(call: Caffe2Call) -> Node:
    """Applies legacy broadcasting, which aligns the second operand with the first at `axis`, or else at the end."""
    a, b = call.exact_inputs(2)
    letter = call.argument("axis_str", str)
    order = call.argument("order", str, "NCHW")
    require(not letter or letter in order, f"the order {order} has no axis {letter!r}")
    axis = order.index(letter) if letter else call.argument("axis", int, -1)
    return aligned_from(b, axis, a)


@OPERATORS.add(*VARIADIC)
def join(call: Caffe2Call) -> Node:
    result = functools.reduce(functools.partial(builder.binary, VARIADIC[call.kind]), call.inputs)
    return builder.div(result, len(call.inputs)) if call.kind == "Mean" else result


@OPERATORS.add("WeightedSum")
def weighted_sum(call: Caffe2Call) -> Node:
    require(len(call.inputs) % 2 == 0, "each of its tensors needs a weight")
    return functools.reduce(builder.add, map(builder.mul, call.inputs[::2], call.inputs[1::2]))


@OPERATORS.add("ElementwiseLinear")
def elementwise_linear(call: Caffe2Call) -> Node:
    x, scale, shift = call.exact_inputs(3)
    return builder.reshape(normalization.affine(as_matrix(x, call.argument("axis", int, 1)), scale, shift, 1), x.shape)


@OPERATORS.add("Where")
def where(call: Caffe2Call) -> Node:
    condition, chosen, otherwise = call.exact_inputs(3)
    return builder.where(
        align_to_axis(condition, 0, chosen) if call.argument("broadcast_on_rows", bool) else condition,
        chosen,
        otherwise,
    )


@OPERATORS.add("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin")
def reduce(call: Caffe2Call) -> Node:
    x, function = call.input(0), call.kind.removeprefix("Reduce").lower()
    return builder.reduce(
        function, x, call.argument("axes", list[int]) or range(x.rank), bool(call.argument("keepdims", bool, 1))
    )


@OPERATORS.add(*(f"Reduce{end}{function}" for end in ("Front", "Back") for function in ("Sum", "Mean", "Max")))
def reduce_end(call: Caffe2Call) -> Node:
    require(not call.has(1), "an input of lengths is not supported")
    count = call.argument("num_reduce_dim", int, 1)
    function = call.kind.removeprefix("ReduceFront").removeprefix("ReduceBack").lower()
    return builder.reduce(function, call.input(0), range(count) if "Front" in call.kind else range(-count, 0), False)


@OPERATORS.add("ArgMax", "ArgMin")
def arg_max(call: Caffe2Call) -> Node:
    axis, keep_axis = call.argument("axis", int, -1), bool(call.argument("keepdims", bool, 1))
    return indexing.arg_max(call.input(0), axis, INT64, call.kind == "ArgMin", keep_axis)


@OPERATORS.add("TopK")
def top_k(call: Caffe2Call) -> Results:
    count = call.integer(1, "k") if call.has(1) else call.required("k", int)
    values, indices = indexing.top_k(call.input(0), count, call.argument("axis", int, -1))
    return [values, builder.cast(indices, INT64)]


@OPERATORS.add("FC", "FCTransposed")
def fully_connected(call: Caffe2Call) -> Node:
    x, weights, bias = call.exact_inputs(3)
    axis, weights = call.argument("axis", int, 1), as_matrix(weights, call.argument("axis_w", int, 1))
    product = builder.matmul(
        as_matrix(x, axis), weights if call.kind == "FCTransposed" else builder.transpose(weights, (1, 0))
    )
    return builder.reshape(builder.add(product, builder.reshape(bias, [-1])), (*x.shape[:axis], -1))


@OPERATORS.add("MatMul", "BatchMatMul")
def mat_mul(call: Caffe2Call) -> Node:
    operands = []
    for x, side in zip(call.exact_inputs(2), "ab", strict=True):
        matrix = as_matrix(x, call.argument(f"axis_{side}", int, 1)) if call.kind == "MatMul" else x
        flipped = call.argument(f"trans_{side}", bool) and matrix.rank > 1
        operands.append(builder.move_axis(matrix, -1, -2) if flipped else matrix)
    product = builder.matmul(*operands)
    return product if product.rank else builder.reshape(product, [1])
