"""Dropout that no flag guards. Its random mask keeps everything once the rate is 0, and then needs no randomness."""

import numpy as np

from ... import limits
from ...ir import build
from ...ir.graph import Node, constant, require
from .call import OPERATORS, GraphCall

ADDS = ("Add", "AddV2")
UNIFORMS = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")


@OPERATORS.add("GreaterEqual", lazy=True)
def greater_equal(call: GraphCall) -> Node:
    """Newer masks are uniform >= rate."""
    if noise := _unit_noise(call, 0):
        return _full_mask(noise, call.input(1), 0)
    a, b = call.exact_inputs(2)
    return build.binary("less_equal", b, a)


@OPERATORS.add("Floor", lazy=True)
def floor(call: GraphCall) -> Node:
    """Older masks are floor(keep_prob + uniform)."""
    if (total := call.made_by(0, *ADDS)) and (noise := _unit_noise(total, 1)):
        return build.cast(_full_mask(noise, total.input(0), 1), total.input(0).dtype)
    return build.unary("floor", call.input(0))


def _unit_noise(call: GraphCall, index: int) -> GraphCall | None:
    """The generator behind an input that is uniform from 0 to 1, perhaps written as uniform * 1 + 0."""
    if (shift := call.made_by(index, *ADDS)) and (scale := shift.made_by(0, "Mul")):
        noise = scale.made_by(0, *UNIFORMS)
        return noise if noise and _is(scale.input(1), 1) and _is(shift.input(1), 0) else None
    return call.made_by(index, *UNIFORMS)


def _is(x: Node, value: float) -> bool:
    return x.data is not None and bool((x.data == value).all())


def _full_mask(noise: GraphCall, setting: Node, off: float) -> Node:
    advice = "Pin the keep probability to 1 or the rate to 0, with --set NAME=VALUE, or export the model for inference"
    require(_is(setting, off), f"it is dropout that is still on, so its result would be random. {advice}")
    limits.require_tensor(shape := noise.integers(0, "shape"), itemsize=1)
    return constant(np.broadcast_to(True, shape))
