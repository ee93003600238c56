"""Helpers that all convolution kernels share: the bias, the epilogue and weight packing."""

import math
from collections.abc import Sequence

import numpy as np

from ....ir.graph import Array, DType, Node
from ....ir.ops import Conv, IntConv
from ....ir.ops.spatial import Filter
from ....schedule.kernel import ImageAccess, Strides
from ..gemm_ops import PartialSums, WithAddend
from ..neon.conv_tile import Runs
from ..neon.epilogues import Clamp, Epilogue, Requantize


def filter_of(node: Node) -> Filter:
    assert isinstance(node.op, Filter)
    return node.op


def halo_access(node: Node) -> ImageAccess:
    op = filter_of(node)
    return ImageAccess(op.window, halo=op.input_zero & 0xFF if isinstance(op, IntConv) else 0)


def runs_of(op: Filter, strides: Strides, element: int, size: tuple[int, int] | None = None) -> Runs:
    """What an output pixel reads, under the whole window or under a part of that size."""
    (height, width), depth = size or op.window.size, op.weights.shape[3]
    grid = [(height, op.window.dilations[0] * strides.row), (width, op.window.dilations[1] * strides.pixel)]
    if grid[1][1] == depth * element:
        depth *= grid.pop()[0]
    return Runs(tuple(level for level in grid if level[0] > 1), depth)


def folded_bias(op: Filter, taps: tuple[slice, slice] = (slice(None), slice(None))) -> Array:
    """Folds the input's zero point into the bias, for a kernel that multiplies these taps.

    Partial sums may wrap, since only the total must fit in int32.
    """
    if not isinstance(op, IntConv):
        return op.bias
    return np.asarray(op.bias - op.input_zero * op.weights[:, *taps].sum((1, 2, 3), np.int64)).astype(np.int32)


def padded_to(array: Array, multiple: int, axis: int = 0) -> Array:
    pads = [(0, 0)] * array.ndim
    pads[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, pads) if pads[axis][1] else array


def largest_sums(op: IntConv) -> Array:
    """For each output channel, a bound on the magnitude of its accumulator over all inputs."""
    return np.asarray(np.abs(folded_bias(op).astype(np.int64)) + 128 * np.abs(op.weights).sum((1, 2, 3), np.int64))


def epilogue_of(op: Filter, dtype: DType) -> Epilogue:
    if isinstance(op, Conv):
        return Clamp(dtype.itemsize, tuple(_bounds(op)))
    if isinstance(op, PartialSums):
        return Clamp(4)
    assert isinstance(op, IntConv)
    rescale = op.rescale
    largest = np.ldexp(largest_sums(op) * rescale.multipliers.astype(np.float64), rescale.shift - 31).max()
    fits, leaky = bool(largest < 32767) and not isinstance(op, WithAddend), rescale.leaks is not None
    return Requantize(rescale.shift, rescale.zero_point, rescale.low, rescale.high, fits, leaky)


def _bounds(op: Conv) -> dict[str, float]:
    return {function: bound for function, bound in (("max", op.low), ("min", op.high)) if math.isfinite(bound)}


def epilogue_constants(op: Filter, dtype: DType, channels: Array) -> Array:
    """Returns the constants that the epilogue reads. Each row of `channels` lists one panel's output channels."""
    if isinstance(op, PartialSums):
        return channels[:, :0]
    if isinstance(op, IntConv):
        tables = [table for table in (op.rescale.multipliers, op.rescale.leaks) if table is not None]
        columns = channels.reshape(len(channels), -1, 4)
        return np.stack([np.broadcast_to(table, op.bias.shape)[columns] for table in tables], axis=2)
    assert isinstance(op, Conv)
    with np.errstate(over="ignore"):
        vectors = np.array([*_bounds(op).values()], dtype).repeat(16 // dtype.itemsize)
    return np.tile(vectors, (len(channels), 1))


def join_bytes(parts: Sequence[Array]) -> Array:
    """Joins arrays of any dtype along all but their first axis."""
    return np.hstack([np.ascontiguousarray(part).reshape(len(part), -1).view(np.uint8) for part in parts if part.size])
