"""Batch, layer, instance, RMS, L2 and local response normalization."""

from collections.abc import Iterable

from ...ir import builder, ops
from ...ir.graph import Node, apply, constant, require
from .movement import align_to_axis
from .windows import WindowDimension, average_pool

LARGEST_MERGED_OFFSET = 256
"""An offset of this size cancels with an error of about 2**-16."""


def affine(x: Node, scale: Node | None, shift: Node | None, axis: int | None = None) -> Node:
    """Computes x * scale + shift. With an axis, both are vectors along it. Without one, they broadcast as they are."""
    for combine, operand in (builder.mul, scale), (builder.add, shift):
        if operand is not None:
            x = combine(x, operand if axis is None else align_to_axis(operand, axis, x))
    return x


def batch_norm(
    x: Node, scale: Node | None, shift: Node | None, mean: Node, variance: Node, epsilon: float, axis: int = -1
) -> Node:
    """Merges the mean into the shift, as ONNX Runtime and Caffe2 do."""
    factor = affine(builder.unary("rsqrt", builder.add(variance, epsilon)), scale, None)
    return affine(x, factor, affine(builder.unary("neg", mean), factor, shift), axis)


def centred_batch_norm(
    x: Node, scale: Node | None, shift: Node | None, mean: Node, variance: Node, epsilon: float, axis: int = -1
) -> Node:
    """TensorFlow subtracts the mean first. That costs a pass, and matters only where the mean dwarfs the spread."""
    offset = affine(builder.mul(mean, builder.unary("rsqrt", builder.add(variance, epsilon))), scale, None)
    if offset.data is None or (abs(offset.data) > LARGEST_MERGED_OFFSET).any():
        x, mean = builder.sub(x, align_to_axis(mean, axis, x)), constant(0, mean.dtype)
    return batch_norm(x, scale, shift, mean, variance, epsilon, axis)


def layer_norm(x: Node, first_axis: int, epsilon: float, centred: bool = True) -> Node:
    """Normalizes over the axes from this one on, as ops.Normalize does. `affine` adds the scale and shift."""
    rows = builder.reshape(x, (*x.shape[: builder.axis_of(x, first_axis)], -1))
    return builder.reshape(apply(ops.Normalize(float(epsilon), centred), rows), x.shape)


def standardize(x: Node, axes: Iterable[int], epsilon: float) -> Node:
    """Normalizes to zero mean and unit variance over any axes. Over the spatial axes, this is instance norm."""
    chosen = sorted({builder.axis_of(x, axis) for axis in axes})
    if chosen and chosen == list(range(chosen[0], x.rank)):
        return layer_norm(x, chosen[0], epsilon)
    centred = builder.sub(x, builder.reduce("mean", x, chosen))
    return rms_norm(centred, chosen, epsilon)


def rms_norm(x: Node, axes: Iterable[int], epsilon: float) -> Node:
    return builder.mul(x, builder.unary("rsqrt", builder.add(builder.reduce("mean", builder.mul(x, x), axes), epsilon)))


def l2_norm(x: Node, axes: Iterable[int], epsilon: float) -> Node:
    """x / sqrt(max(sum of squares, epsilon))"""
    squares = builder.reduce("sum", builder.mul(x, x), axes)
    return builder.mul(x, builder.unary("rsqrt", builder.clip(squares, epsilon)))


def local_response_norm(x: Node, before: int, after: int, bias: float, alpha: float, beta: float) -> Node:
    """x / (bias + alpha * sum of squares) ** beta, over a window of the last axis."""
    require(x.rank and min(before, after) >= 0, "the window of a local response norm must not be empty")
    size = before + 1 + after
    squares = builder.reshape(builder.mul(x, x), (-1, x.shape[-1], 1))
    means = builder.reshape(
        average_pool(squares, [WindowDimension(size, before=before, after=after)], count_pads=True), x.shape
    )
    return builder.mul(x, builder.binary("pow", builder.add(builder.mul(means, alpha * size), bias), -beta))
