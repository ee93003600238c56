"""How far from the reference a right answer may lie, element by element.

A bound of 0 asks for the same value, and is what integer, table and moving operators get from exact operands. Float
arithmetic adds its rounding and passes on its operands'. A bound is infinite where rounding may decide the result,
as in the arg-max of a near tie, or where NaN and infinity may spread.
"""

from itertools import product

import numpy as np

from armplan_compiler.ir import ops, reference
from armplan_compiler.ir.ops.spatial import convolve

ROUNDING = 2.0**-20
"""Eight units in the last place of float32."""

FLUSHED = 2.0**-125
"""NEON on ARMv7 takes subnormal numbers for 0."""

EXACT = {"abs", "neg", "sign", "floor", "ceil", "round", "max", "min", "Clip", "Cast", "Dequantize"}
CANCELLING = {"add", "sub", "gelu", "gelu_tanh", "hard_swish", "silu"}
ERRATIC = {"equal", "mod", "fmod", "floor_div", "tan", "pow"}
"""Their values at the ends of a range say nothing about those inside it."""


def bounded_outputs(graph, inputs, before_lowering=False):
    """Each output's value and bound. Before lowering, a quantized layer may be one step from its integer form."""
    values, bounds = {}, {}
    for node, value in reference.trace(graph, inputs):
        arrays, errors = [values[x] for x in node.inputs], [bounds[x] for x in node.inputs]
        with np.errstate(all="ignore"):
            bound = _bound(node, value, arrays, errors) if node.inputs else 0
        if before_lowering and isinstance(node.op, ops.Quantize):
            bound = np.where(np.isnan(arrays[0]), np.inf, bound + errors[0].any())
        bound = np.where(np.isnan(bound) | ((bound > 0) & ~np.isfinite(value)), np.inf, bound)
        values[node], bounds[node] = value, np.broadcast_to(bound, node.shape)
    return {name: (values[node], bounds[node]) for name, node in graph.outputs.items()}


def differences(results, bounded):
    """A line for each output that is out of its bounds."""
    for name, (value, bound) in bounded.items():
        actual = results[name]
        if (actual.shape, actual.dtype) != (value.shape, value.dtype):
            yield f"{name}: {actual.dtype}{actual.shape} is not {value.dtype}{value.shape}"
        elif (wrong := _outside(actual, value, bound)).any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            example = f"at {first}, {actual[first]} is not {value[first]} ± {bound[first]:.2g}"
            yield f"{name}: {wrong.sum()} of {wrong.size} elements differ; {example}"


def _outside(actual, expected, bound):
    with np.errstate(invalid="ignore"):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        close = (bound > 0) & (np.abs(actual.astype(float) - expected.astype(float)) <= bound)
    return ~(same | close | np.isinf(bound))


def _unknown(where):
    return np.where(where, np.inf, 0)


def _bound(node, value, arrays, errors):
    op, x, error = node.op, arrays[0], errors[0]
    match op:
        case ops.Gather():
            return op.evaluate(error, arrays[1]) + _unknown(errors[1].any())
        case ops.Scatter(accumulate=True) if node.dtype.kind == "f":
            first, updates = (errors[i] + ROUNDING * np.abs(arrays[i]) + FLUSHED for i in (0, 2))
            return op.evaluate(first, arrays[1], updates) + _unknown(errors[1].any())
        case ops.Scatter():
            return op.evaluate(error, arrays[1], errors[2]) + _unknown(errors[1].any())
        case ops.PackDetections():
            return _unknown(any(error.any() for error in errors))
        case ops.DecodeBoxes():
            reach = np.abs(op.evaluate(*map(np.abs, arrays))).max(1, keepdims=True)
            return _unknown(sum(errors).any(1, keepdims=True)) + 16 * ROUNDING * reach + FLUSHED
        case ops.Pad(pads):
            return np.pad(error, pads)
        case _ if op.moves_data or isinstance(op, ops.Concat):
            return op.evaluate(*errors)
        case ops.MaxPool():
            return np.maximum(op.evaluate(error), 0)
        case ops.Reduce("max" | "min", axes):
            return error.max(axes, keepdims=True)
        case ops.Where():
            return op.evaluate(x, *errors[1:]) + _unknown(error > 0)
        case ops.Dequantize(quantization):
            return error * quantization.scale * (1 + ROUNDING) + (error > 0) * ROUNDING * np.abs(value)
        case ops.ArgMax(axis):
            return _unknown(_order_is_open(x, error, axis))
        case ops.TopK():
            return _unknown(_order_is_open(x, error, -1))
        case _ if op.elementwise and x.dtype.kind == "f":
            return _elementwise(node, value, arrays, errors)
        case _ if op.elementwise:
            return _unknown(sum(errors) > 0)
        case ops.IntConv(window=window) | ops.IntAveragePool(window):
            return _unknown(ops.MaxPool(window).evaluate(error.max(-1, keepdims=True)) > 0)
        case _ if node.dtype.kind == "f":
            return _combining(op, np.abs(value), [np.abs(array.astype(float)) for array in arrays], errors, x) + FLUSHED
    return _unknown(any(error.any() for error in errors))


def _order_is_open(x, error, axis):
    order = np.argsort(x, axis)
    x, error = (np.moveaxis(np.take_along_axis(array, order, axis), axis, -1).astype(float) for array in (x, error))
    reach = error.max(-1, keepdims=True)
    return np.moveaxis((reach > 0) & ~(np.diff(x) > 2 * reach).all(-1, keepdims=True) | np.isinf(reach), -1, axis)


def _elementwise(node, value, arrays, errors):
    """From the results at the ends of the operands' ranges."""
    kind, inexact = node.op.kind, sum(errors) > 0
    ends = [
        [np.where(error > 0, np.nextafter((x + side * error).astype(x.dtype), side * np.inf), x) for side in (-1, 1)]
        for x, error in zip(arrays, errors, strict=True)
    ]
    results = [np.asarray(node.op.evaluate(*corner), node.dtype).astype(float) for corner in product(*ends)]
    bound = np.where(inexact, np.abs(np.array(results) - value.astype(float)).max(0), 0) + _unknown(
        np.isinf(sum(errors))
    )
    if kind in ERRATIC or (node.dtype.kind != "f" and kind == "Cast"):
        bound = bound + _unknown(bound > 0 if kind == "Cast" and node.dtype.kind != "b" else inexact)
    if kind in ("div", "floor_div", "rsqrt", "atan2", "pow"):  # They have poles, and tell 0 from -0.
        near_zero = [np.abs(x) <= 2 * error for x, error in zip(arrays, errors, strict=True)]
        bound = bound + _unknown(near_zero[-1 if "div" in kind else 0])
    if kind in ("sin", "cos"):
        bound = bound + errors[0]
    if node.dtype.kind != "f" or kind in EXACT:
        return bound
    size = np.abs(value) + (sum(np.abs(x.astype(float)) for x in arrays) if kind in CANCELLING else 0)
    return bound + np.where(np.isfinite(value) | inexact, ROUNDING * size + FLUSHED, 0)


def _combining(op, result, sizes, errors, x):
    """For float operators that combine many elements, from the sizes of the result and the operands."""
    size, error = sizes[0], errors[0]
    rounded = error + ROUNDING * size
    match op:
        case ops.Conv(weights, bias, window, groups):
            # Winograd mixes a whole patch, so the largest input counts, and a NaN anywhere.
            rounding = ROUNDING * (2 * size.max() * np.abs(weights).sum((1, 2, 3)) + np.abs(bias))
            return convolve(error, np.abs(weights), window, groups) + rounding + _unknown(np.isinf(error).any())
        case ops.MatMul():
            return (size + 2 * rounded - error) @ (sizes[1] + errors[1]) - size @ sizes[1]
        case ops.DepthwiseCorrelation():
            return op.evaluate(size + 2 * rounded - error, sizes[1] + errors[1]) - op.evaluate(size, sizes[1])
        case ops.Reduce("prod"):
            largest = op.evaluate(np.maximum(size + rounded, 1))
            return op.evaluate(size + rounded) - op.evaluate(size) + FLUSHED * largest + _unknown(~(largest < 1e37))
        case ops.Softmax(axis):
            return (result + FLUSHED) * np.expm1(2 * (rounded + 2 * ROUNDING).max(axis, keepdims=True))
        case ops.FakeQuantize(per_row):
            # Rounding may go either way, by one step of a scale that is itself inexact.
            axis = -1 if per_row else None
            largest, spread = (
                (size + error).max(axis, keepdims=True, initial=0),
                error.max(axis, keepdims=True, initial=0),
            )
            return np.broadcast_to(largest / 126 + 3 * spread + 1e-27 + _unknown(~(largest < 1e37)), x.shape)
        case ops.Normalize(epsilon, centred):
            spread = x.var(-1, float, keepdims=True) if centred else np.square(size).mean(-1, keepdims=True)
            share = rounded.max(-1, keepdims=True) / np.sqrt(spread + epsilon)
            squares_overflow = size.max(-1, keepdims=True) > 1e18
            return (4 * share + ROUNDING) * (1 + result) + _unknown(~(share < 0.1) | squares_overflow)
    return op.evaluate(rounded + ROUNDING * size)
