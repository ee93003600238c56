"""Seeded convolutions of any shape, for tests of their kernels."""

from dataclasses import replace

import numpy as np

from armplan_compiler.ir import ops
from armplan_compiler.ir.graph import apply
from armplan_compiler.ir.ops.rounding import Rescale


def window(size=1, stride=1, dilation=1, pads=None):
    size, stride, dilation = (tuple(np.broadcast_to(pair, 2).tolist()) for pair in (size, stride, dilation))
    spans = [(taps - 1) * gap for taps, gap in zip(size, dilation, strict=True)]
    return ops.Window(size, stride, dilation, pads or tuple((span // 2, span - span // 2) for span in spans))


def float_conv(rng, x, outputs, window, groups=1):
    shape = (outputs, *window.size, x.shape[3] // groups)
    weights = (rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
    low, high = [(-np.inf, np.inf), (0, np.inf), (-0.5, 1.5)][rng.integers(3)]
    return apply(ops.Conv(weights, rng.normal(size=outputs).astype(np.float32), window, groups, low, high), x)


def int_conv(rng, x, outputs, window, groups=1, limits=(-127, 127), gain=1.0):
    """Weights are bell-shaped, as trained ones are, and reach both limits."""
    shape = (outputs, *window.size, x.shape[3] // groups)
    weights = np.clip(np.rint(rng.normal(0, 40, shape)), *limits).astype(np.int16)
    weights.flat[[0, -1]] = limits
    factors = gain * rng.uniform(0.5, 1.5, outputs) / (70 * np.sqrt(weights[0].size))
    low, high = [(-128, 127), (-100, 127), (-90, 111)][rng.integers(3)]
    rescale = Rescale.by(factors, int(rng.choice([0, -128, -17, 40])), low, high)
    if window.size != (3, 3) or groups > 1:
        leaks = (rescale.multipliers * rng.uniform(-1, 1, outputs)).astype(np.int32)
        rescale = replace(rescale, leaks=leaks if rng.integers(3) == 0 else None)
    bias = rng.integers(-3000, 3000, outputs).astype(np.int32)
    return apply(ops.IntConv(weights, bias, window, groups, int(rng.integers(-60, 60)), rescale), x)
