"""Activations that are not single operators of the graph. Those that are, such as GELU, are in `build.unary`."""

from collections.abc import Iterable

import numpy as np

from ...ir import build
from ...ir.graph import Node

LARGEST_FLOAT = float(np.finfo(np.float32).max)
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(x: Node) -> Node:
    return build.clip(x, 0)


def leaky_relu(x: Node, slope: build.Operand) -> Node:
    """With a tensor as the slope, this is PReLU."""
    return build.binary("prelu", x, slope)


def elu(x: Node, alpha: float = 1) -> Node:
    negative = build.sub(build.unary("exp", build.clip(x, high=0)), 1)
    return build.add(relu(x), negative if alpha == 1 else build.mul(negative, alpha))


def selu(x: Node, alpha: float = SELU_ALPHA, scale: float = SELU_SCALE) -> Node:
    return build.mul(elu(x, alpha), scale)


def hard_sigmoid(x: Node, alpha: float, beta: float) -> Node:
    return build.clip(build.add(build.mul(x, alpha), beta), 0, 1)


def softsign(x: Node) -> Node:
    return build.div(x, build.add(build.unary("abs", x), 1))


def mish(x: Node) -> Node:
    return build.mul(x, build.unary("tanh", build.unary("softplus", x)))


def log_sum_exp(x: Node, axes: Iterable[int]) -> Node:
    """The reduced axes are kept, with size 1."""
    chosen = list(axes)
    # The maximum is kept finite, so that subtracting it cannot give NaN.
    largest = build.clip(build.reduce("max", x, chosen), -LARGEST_FLOAT, LARGEST_FLOAT)
    total = build.reduce("sum", build.unary("exp", build.sub(x, largest)), chosen)
    return build.add(build.unary("log", total), largest)


def log_softmax(x: Node, axis: int = -1) -> Node:
    """The largest element's exponential is 1.

    It is summed separately, so that it does not round the small ones away.
    """
    shifted = build.sub(x, build.reduce("max", x, [axis]))
    ones = build.cast(build.binary("equal", shifted, 0), x.dtype)
    small = build.reduce("sum", build.sub(build.unary("exp", shifted), ones), [axis])
    return build.sub(shifted, log1p(build.add(small, build.sub(build.reduce("sum", ones, [axis]), 1))))


def expm1(x: Node) -> Node:
    """exp(x) - 1, in a form that keeps its precision near 0."""
    return build.mul(build.unary("tanh", build.mul(x, 0.5)), build.add(build.unary("exp", x), 1))


def log1p(x: Node) -> Node:
    """log(1 + x), in a form that keeps its precision near 0."""
    near_zero = build.mul(build.unary("atanh", build.div(x, build.add(x, 2))), 2)
    return build.where(build.binary("less", build.unary("abs", x), 0.5), near_zero, build.unary("log", build.add(x, 1)))
