"""Dropout that is not behind a training flag. At a rate of 0 its random mask keeps everything, so it is a constant."""

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import Node, constant, require
from .call import OPERATORS, GraphDefCall

ADDS = ("Add", "AddV2")
UNIFORMS = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")


@OPERATORS.add("GreaterEqual", lazy=True)
def greater_equal(call: GraphDefCall) -> Node:
    """Newer versions of TensorFlow write the mask as uniform >= rate."""
    if uniform := _uniform_source(call, 0):
        return _keep_all_mask(uniform, call.input(1), 0)
    a, b = call.exact_inputs(2)
    return builder.binary("less_equal", b, a)


@OPERATORS.add("Floor", lazy=True)
def floor(call: GraphDefCall) -> Node:
    """Older versions of TensorFlow write the mask as floor(keep_prob + uniform)."""
    if (total := call.produced_by(0, *ADDS)) and (uniform := _uniform_source(total, 1)):
        return builder.cast(_keep_all_mask(uniform, total.input(0), 1), total.input(0).dtype)
    return builder.unary("floor", call.input(0))


def _uniform_source(call: GraphDefCall, index: int) -> GraphDefCall | None:
    """Returns the random operator behind an input that is uniform on [0, 1), perhaps written as uniform * 1 + 0."""
    if (shift := call.produced_by(index, *ADDS)) and (scale := shift.produced_by(0, "Mul")):
        uniform = scale.produced_by(0, *UNIFORMS)
        return uniform if uniform and _all_equal(scale.input(1), 1) and _all_equal(shift.input(1), 0) else None
    return call.produced_by(index, *UNIFORMS)


def _all_equal(x: Node, value: float) -> bool:
    return x.data is not None and bool((x.data == value).all())


def _keep_all_mask(uniform: GraphDefCall, setting: Node, off: float) -> Node:
    advice = "Pin the keep probability to 1 or the rate to 0, with --set NAME=VALUE, or export the model for inference"
    require(_all_equal(setting, off), f"it is dropout that is still on, so its result would be random. {advice}")
    limits.require_tensor(shape := uniform.integers(0, "shape"), itemsize=1)
    return constant(np.broadcast_to(True, shape))
