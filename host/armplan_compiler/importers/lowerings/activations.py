"""Activations that are not single operators of the graph. Those that are, such as GELU, are in `builder.unary`."""

from collections.abc import Iterable

import numpy as np

from ...ir import builder
from ...ir.graph import Node

LARGEST_FLOAT = float(np.finfo(np.float32).max)
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(x: Node) -> Node:
    return builder.clip(x, 0)


def leaky_relu(x: Node, slope: builder.Operand) -> Node:
    """With a tensor as the slope, this is PReLU."""
    return builder.binary("prelu", x, slope)


def elu(x: Node, alpha: float = 1) -> Node:
    negative = builder.sub(builder.unary("exp", builder.clip(x, high=0)), 1)
    return builder.add(relu(x), negative if alpha == 1 else builder.mul(negative, alpha))


def selu(x: Node, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Node:
    return builder.mul(elu(x, alpha), scale)


def hard_sigmoid(x: Node, alpha: float, beta: float) -> Node:
    return builder.clip(builder.add(builder.mul(x, alpha), beta), 0, 1)


def softsign(x: Node) -> Node:
    return builder.div(x, builder.add(builder.unary("abs", x), 1))


def mish(x: Node) -> Node:
    return builder.mul(x, builder.unary("tanh", builder.unary("softplus", x)))


def log_sum_exp(x: Node, axes: Iterable[int]) -> Node:
    """The reduced axes are kept, with size 1."""
    chosen = list(axes)
    # The maximum is kept finite, so that subtracting it cannot give NaN.
    largest = builder.clip(builder.reduce("max", x, chosen), -LARGEST_FLOAT, LARGEST_FLOAT)
    total = builder.reduce("sum", builder.unary("exp", builder.sub(x, largest)), chosen)
    return builder.add(builder.unary("log", total), largest)


def log_softmax(x: Node, axis: int = -1) -> Node:
    """The largest element's exponential is 1.

    It is summed separately, so that it does not round the small ones away.
    """
    shifted = builder.sub(x, builder.reduce("max", x, [axis]))
    ones = builder.cast(builder.binary("equal", shifted, 0), x.dtype)
    small = builder.reduce("sum", builder.sub(builder.unary("exp", shifted), ones), [axis])
    return builder.sub(shifted, log1p(builder.add(small, builder.sub(builder.reduce("sum", ones, [axis]), 1))))


def expm1(x: Node) -> Node:
    """exp(x) - 1, in a form that keeps its precision near 0."""
    return builder.mul(builder.unary("tanh", builder.mul(x, 0.5)), builder.add(builder.unary("exp", x), 1))


def log1p(x: Node) -> Node:
    """log(1 + x), in a form that keeps its precision near 0."""
    near_zero = builder.mul(builder.unary("atanh", builder.div(x, builder.add(x, 2))), 2)
    return builder.where(
        builder.binary("less", builder.unary("abs", x), 0.5), near_zero, builder.unary("log", builder.add(x, 1))
    )
