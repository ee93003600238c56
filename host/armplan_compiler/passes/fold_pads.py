"""Makes padding part of the window that reads it, where the result is the same.

Pad(zero) -> Conv or AveragePool      =>      Conv or AveragePool with pads
ReLU -> Pad(zero) -> MaxPool          =>      ReLU -> MaxPool with pads
"""

from dataclasses import replace

import numpy as np

from ..ir import build, ops
from ..ir.graph import FLOAT32, Node, apply
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import before_reshape, bounds

LOWEST_FLOAT = float(np.finfo(FLOAT32).min)
"""Converters write this in place of minus infinity."""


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
        case ops.Conv() if pad.value == 0:
            return apply(replace(op, window=window), x)
        case ops.IntConv() | ops.IntAveragePool() if pad.value == op.input_zero:
            return apply(replace(op, window=window), x)
        case ops.AveragePool() if pad.value == 0 and (op.count_pads or not any(map(any, op.window.pads))):
            return apply(ops.AveragePool(window, count_pads=True), x)
        case ops.MaxPool() if pad.value <= max(bounds(x)[0], LOWEST_FLOAT) and window.counts(x.shape).all():
            return apply(ops.MaxPool(window), x)
    return None


def _padded_image(image: Node) -> tuple[Node, ops.Pad] | None:
    """Finds a Pad of height and width, and its input. A reshape that only adds or drops axes of size 1 may follow."""
    padded = before_reshape(image)
    if not isinstance(padded.op, ops.Pad):
        return None
    long_axes = [axis for axis, size in enumerate(padded.shape) if size > 1]
    if [padded.shape[axis] for axis in long_axes] != [size for size in image.shape if size > 1]:
        return None
    pads = tuple(padded.op.pads[long_axes.pop(0)] if size > 1 else (0, 0) for size in image.shape)
    if any(pads[0] + pads[3]):
        return None
    shape = (size - sum(pair) for size, pair in zip(image.shape, pads, strict=True))
    return build.reshape(padded.inputs[0], shape), ops.Pad(pads, padded.op.value)
