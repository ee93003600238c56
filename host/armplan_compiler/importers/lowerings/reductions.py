"""Reductions and scans that are not single operators of the graph. Reduced axes are kept, with size 1."""

import math
from collections.abc import Sequence

import numpy as np

from ...ir import builder
from ...ir.graph import BOOL, DType, Node, constant
from ...ir.sizes import capacity
from .movement import reverse


def identity_element(function: str, dtype: DType) -> Node:
    """Returns the result of reducing an empty tensor."""
    if function in ("sum", "prod"):
        return constant(function == "prod", dtype)
    if dtype.kind in "iu":
        return constant(np.iinfo(dtype).min if function == "max" else np.iinfo(dtype).max, dtype)
    return constant(function == "min" if dtype == BOOL else math.inf if function == "min" else -math.inf, dtype)


def reduce_any_size(function: str, x: Node, axes: Sequence[int]) -> Node:
    """Unlike `builder.reduce`, it takes an empty tensor too. The axes must not be negative."""
    if x.size:
        return builder.reduce(function, x, axes)
    shape = (1 if axis in axes else size for axis, size in enumerate(x.shape))
    return builder.broadcast(identity_element(function, x.dtype), shape)


def p_norm(x: Node, axes: Sequence[int], order: float) -> Node:
    if order == 2:
        return builder.unary("sqrt", reduce_any_size("sum", builder.mul(x, x), axes))
    magnitudes = builder.unary("abs", x)
    if order == 0:
        return reduce_any_size("sum", builder.unary("sign", magnitudes), axes)
    if order in (1, math.inf, -math.inf):
        return reduce_any_size("sum" if order == 1 else "max" if order > 0 else "min", magnitudes, axes)
    return builder.binary("pow", reduce_any_size("sum", builder.binary("pow", magnitudes, order), axes), 1 / order)


def cumulative_product(x: Node, axis: int, exclusive: bool = False, backwards: bool = False) -> Node:
    """A parallel prefix product: each round multiplies by the partial products a power of two earlier."""
    axis = builder.axis_of(x, axis)
    flipped = [axis] if backwards else []

    def shifted(part: Node, steps: int) -> Node:
        return builder.pad(part, [(steps, -steps) if i == axis else (0, 0) for i in range(x.rank)], 1)

    products = shifted(reverse(x, flipped), exclusive)
    for power in range((capacity(x.shape[axis]) - 1).bit_length()):
        products = builder.mul(products, shifted(products, 1 << power))
    return reverse(products, flipped)
