"""Layers of int8 images, which are exact, for the tests of the planner."""

import numpy as np

from armplan_compiler.ir import ops
from armplan_compiler.ir.graph import INT8, apply
from armplan_compiler.ir.ops.rounding import Rescale

SAME_3X3 = ops.Window((3, 3), pads=((1, 1), (1, 1)))


def int_conv(x, channels, window=SAME_3X3, groups=1, input_zero=3, seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-127, 128, (channels, *window.size, x.shape[3] // groups), np.int16)
    rescale = Rescale.by(np.full(channels, 1 / (80 * np.sqrt(weights[0].size))), 0)
    return apply(
        ops.IntConv(weights, rng.integers(-99, 99, channels, np.int32), window, groups, input_zero, rescale), x
    )


def lookup(x, seed=0):
    return apply(ops.Lookup(np.random.default_rng(seed).permutation(256).astype(INT8)), x)


def int_add(a, b):
    return apply(ops.IntAdd((1, -2), (170, -150), 8, 0), a, b)


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.integers(-128, 128, node.shape).astype(node.dtype) for name, node in graph.inputs.items()}
