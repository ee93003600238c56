"""What all convolution kernels share."""

import numpy as np

from ...graph import Array, Node
from ...ops import IntConv
from ...ops.spatial import Filter
from ..kernel import ImageAccess


def filter_of(node: Node) -> Filter:
    assert isinstance(node.op, Filter)
    return node.op


def halo_access(node: Node) -> ImageAccess:
    op = filter_of(node)
    return ImageAccess(op.window, halo=op.input_zero & 0xFF if isinstance(op, IntConv) else 0)


def folded_bias(op: Filter) -> Array:
    """The bias for kernels that multiply inputs as they are stored. Sums wrap, and only the total must fit."""
    if not isinstance(op, IntConv):
        return op.bias
    return np.asarray(op.bias - op.input_zero * op.weights.sum((1, 2, 3), np.int64)).astype(np.int32)


def padded_to(array: Array, multiple: int, axis: int = 0) -> Array:
    pads = [(0, 0)] * array.ndim
    pads[axis] = (0, -array.shape[axis] % multiple)
    return np.pad(array, pads) if pads[axis][1] else array
