"""Makes padding part of the window that reads it, where the result is the same.

    Pad(zero) -> Conv or AveragePool      =>      Conv or AveragePool with pads
    ReLU -> Pad(zero) -> MaxPool          =>      ReLU -> MaxPool with pads

This is exact if the padded value is the one that the window assumes. A convolution assumes 0, and its weights must be
finite, since a kernel may skip its padding. An average must count its own padding in the divisor, or have none. A
maximum ignores its padding, so no input may be below the padded value, and every window must hold an input.
"""

from dataclasses import replace

import numpy as np

from ..ir import builder, ops
from ..ir.graph import Node, apply
from ..ir.rewrite import Uses, as_pass
from ..ir.sizes import varies
from .helpers.patterns import before_reshape, bounds

AT_LEAST_MINUS_ONE = {"sigmoid", "tanh", "silu", "hard_swish", "gelu", "gelu_tanh"}


@as_pass
def fold_pads(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, ops.Conv | ops.IntConv | ops.MaxPool | ops.AveragePool | ops.IntAveragePool):
        return None
    if not (found := _padded_image(node.inputs[0])):
        return None
    x, pad = found
    (top, bottom), (left, right) = op.window.pads
    rows, columns = pad.pads[1:3]
    window = replace(op.window, pads=((top + rows[0], bottom + rows[1]), (left + columns[0], right + columns[1])))
    match op:
        case ops.Conv() if pad.value == 0 and np.isfinite(op.weights).all():
            return apply(replace(op, window=window), x)
        case ops.IntConv() | ops.IntAveragePool() if pad.value == op.input_zero:
            return apply(replace(op, window=window), x)
        case ops.AveragePool() if pad.value == 0 and (op.count_pads or not any(map(any, op.window.pads))):
            return apply(ops.AveragePool(window, count_pads=True), x)
        case ops.MaxPool() if pad.value <= _lower_bound(x) and _never_empty(window, x):
            return apply(ops.MaxPool(window), x)
    return None


def _never_empty(window: ops.Window, x: Node) -> bool:
    if varies(*x.shape[1:3]):
        return window.dilations == (1, 1) and all(max(window.pads[axis]) < window.size[axis] for axis in (0, 1))
    return bool(window.counts(x.shape).all())


def _lower_bound(x: Node) -> float:
    """Converters pad with the lowest float, which is above minus infinity, so even a loose bound is of use."""
    while x.op.moves_data or (isinstance(x.op, ops.MaxPool) and _never_empty(x.op.window, x.inputs[0])):
        x = x.inputs[0]
    if isinstance(x.op, ops.Dequantize):
        return float(x.op.evaluate(np.asarray(bounds(x.inputs[0])[0])))
    return -1 if x.op.kind in AT_LEAST_MINUS_ONE else bounds(x)[0]


def _padded_image(image: Node) -> tuple[Node, ops.Pad] | None:
    """Finds a Pad of height and width, and its input. A reshape that only adds or drops axes of size 1 may follow."""
    padded = before_reshape(image)
    if not isinstance(padded.op, ops.Pad):
        return None
    long_axes = [axis for axis, size in enumerate(padded.shape) if size != 1]
    if [padded.shape[axis] for axis in long_axes] != [size for size in image.shape if size != 1]:
        return None
    pads = tuple(padded.op.pads[long_axes.pop(0)] if size != 1 else (0, 0) for size in image.shape)
    if any(pads[0] + pads[3]):
        return None
    shape = (size - sum(pair) for size, pair in zip(image.shape, pads, strict=True))
    return builder.reshape(padded.inputs[0], shape), ops.Pad(pads, padded.op.value)
