"""Batch, layer, instance, RMS, L2 and local response normalization."""

from collections.abc import Iterable

from ...ir import build, ops
from ...ir.graph import Node, apply, constant, require
from .movement import align_to_axis
from .windows import WindowDimension, average_pool

LARGEST_MERGED_OFFSET = 256
"""An offset of this size cancels with an error of about 2**-16."""


def affine(x: Node, scale: Node | None, shift: Node | None, axis: int | None = None) -> Node:
    """Computes x * scale + shift. With an axis, both are vectors along it. Without one, they broadcast as they are."""
    for combine, operand in (build.mul, scale), (build.add, shift):
        if operand is not None:
            x = combine(x, operand if axis is None else align_to_axis(operand, axis, x))
    return x


def batch_norm(
    x: Node, scale: Node | None, shift: Node | None, mean: Node, variance: Node, epsilon: float, axis: int = -1
) -> Node:
    """Merges the mean into the shift, as ONNX Runtime and Caffe2 do."""
    factor = affine(build.unary("rsqrt", build.add(variance, epsilon)), scale, None)
    return affine(x, factor, affine(build.unary("neg", mean), factor, shift), axis)


def centred_batch_norm(
    x: Node, scale: Node | None, shift: Node | None, mean: Node, variance: Node, epsilon: float, axis: int = -1
) -> Node:
    """TensorFlow subtracts the mean first. That costs a pass, and matters only where the mean dwarfs the spread."""
    offset = affine(build.mul(mean, build.unary("rsqrt", build.add(variance, epsilon))), scale, None)
    if offset.data is None or (abs(offset.data) > LARGEST_MERGED_OFFSET).any():
        x, mean = build.sub(x, align_to_axis(mean, axis, x)), constant(0, mean.dtype)
    return batch_norm(x, scale, shift, mean, variance, epsilon, axis)


def layer_norm(x: Node, first_axis: int, epsilon: float) -> Node:
    """Normalizes to zero mean and unit variance over the axes from this one on. `affine` adds the scale and shift."""
    rows = build.reshape(x, (*x.shape[: build.axis_of(x, first_axis)], -1))
    return build.reshape(apply(ops.Normalize(float(epsilon)), rows), x.shape)


def standardize(x: Node, axes: Iterable[int], epsilon: float) -> Node:
    """Normalizes to zero mean and unit variance over any axes. Over the spatial axes, this is instance norm."""
    chosen = sorted({build.axis_of(x, axis) for axis in axes})
    if chosen and chosen == list(range(chosen[0], x.rank)):
        return layer_norm(x, chosen[0], epsilon)
    centred = build.sub(x, build.reduce("mean", x, chosen))
    return rms_norm(centred, chosen, epsilon)


def rms_norm(x: Node, axes: Iterable[int], epsilon: float) -> Node:
    return build.mul(x, build.unary("rsqrt", build.add(build.reduce("mean", build.mul(x, x), axes), epsilon)))


def l2_norm(x: Node, axes: Iterable[int], epsilon: float) -> Node:
    """x / sqrt(max(sum of squares, epsilon))"""
    squares = build.reduce("sum", build.mul(x, x), axes)
    return build.mul(x, build.unary("rsqrt", build.clip(squares, epsilon)))


def local_response_norm(x: Node, before: int, after: int, bias: float, alpha: float, beta: float) -> Node:
    """x / (bias + alpha * sum of squares) ** beta, over a window of the last axis."""
    require(x.rank and min(before, after) >= 0, "the window of a local response norm must not be empty")
    size = before + 1 + after
    squares = build.reshape(build.mul(x, x), (-1, x.shape[-1], 1))
    means = build.reshape(
        average_pool(squares, [WindowDimension(size, before=before, after=after)], count_pads=True), x.shape
    )
    return build.mul(x, build.binary("pow", build.add(build.mul(means, alpha * size), bias), -beta))
