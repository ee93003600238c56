"""Convolutions, fully connected layers and matrix products."""

import numpy as np

from ....ir import ops
from ....ir.graph import FLOAT16, FLOAT32, INT8, INT32, Array, Node
from ....ir.ops.spatial import Filter
from ..launch import Blocking, Grid, Launch
from ..source import Source, vectors_in
from .row import Row, Rows, define_window

TILES = tuple(Blocking(*sizes) for sizes in ((4, 2), (4, 1), (2, 2), (8, 1), (2, 4), (2, 1), (1, 2), (1, 1)))
ROW_PIECES = tuple(Blocking(pixels, 1) for pixels in (4, 2, 8, 1))

MAX_INT8_PRODUCTS = 2**17
"""A sum of fewer int8 products than this cannot overflow an int32."""


def _conv(op: Filter, source: Source) -> Launch:
    _define_filter(op, source)
    group_outputs = len(op.weights) // op.groups
    source.define(GROUPS=op.groups, GROUP_OUTPUTS=group_outputs, POINTWISE=op.window == ops.Window())
    if isinstance(op, ops.IntConv):
        offsets = _byte_offsets(op.weights)
        blocks = _in_blocks((op.weights - offsets[:, None, None, None]).astype(INT8), op.groups)
        # Padding holds the input's zero point, so the bias can subtract that zero point's products everywhere.
        bias = op.bias - op.input_zero * op.weights.sum((1, 2, 3), np.int64)
        source.define(OFFSET_WEIGHTS=bool(offsets.any()))
        _add_channel_constants(op, source, op.groups, bias, **({"offsets": offsets} if offsets.any() else {}))
    else:
        blocks = _in_blocks(op.weights.astype(source.head.dtype), op.groups).swapaxes(-1, -2)
        source.define(OFFSET_WEIGHTS=False)
        _add_channel_constants(op, source, op.groups, op.bias)
    source.constant("weights", blocks)
    return source.launch(Grid(vectors_in(group_outputs), source.pixels, op.groups, TILES), "filter", "conv")


def _depthwise(op: Filter, source: Source) -> Launch:
    _define_filter(op, source)
    _add_channel_constants(op, source, 1, op.bias)
    weights = op.weights.reshape(op.groups, -1).astype(np.int16 if isinstance(op, ops.IntConv) else source.head.dtype)
    source.constant("weights", _in_vectors(weights, 0).swapaxes(1, 2))
    width = source.head.shape[2]
    return source.launch(Grid(source.vectors, width, source.pixels // width, ROW_PIECES), "filter", "depthwise")


def _matmul(op: ops.MatMul, source: Source) -> Launch:
    *_, rows, depth = source.head.inputs[0].shape
    source.define(MATRICES=source.pixels // rows, ROWS=rows, DEPTH=depth)
    return source.launch(Grid(source.vectors, rows, source.pixels // rows, TILES), "matmul")


def _define_filter(op: Filter, source: Source) -> None:
    define_window(source, op.window)
    source.define(DEPTH=op.weights.shape[3], HALF=source.head.dtype == FLOAT16)
    if isinstance(op, ops.IntConv):
        rescale = op.rescale
        source.define(INPUT_ZERO=op.input_zero, LEAKY=rescale.leaks is not None)
        source.define(SHIFT=rescale.shift, ZERO_POINT=rescale.zero_point, LOW=rescale.low, HIGH=rescale.high)
    elif isinstance(op, ops.Conv):
        source.define(INPUT_ZERO=0, LOW=float(op.low), HIGH=float(op.high))


def _add_channel_constants(op: Filter, source: Source, groups: int, bias: Array, **more: Array) -> None:
    arrays = {"bias": bias, **more}
    if isinstance(op, ops.IntConv):
        arrays["multipliers"] = op.rescale.multipliers
        if op.rescale.leaks is not None:
            arrays["leaks"] = op.rescale.leaks
    for name, array in arrays.items():
        each = np.broadcast_to(array.reshape(-1), op.bias.shape).astype(INT32 if array.dtype.kind == "i" else FLOAT32)
        source.constant(name, _in_vectors(each.reshape(groups, -1), 1))


def _in_vectors(array: Array, axis: int) -> Array:
    """Splits the axis into fours, adding zeros to fill the last."""
    padded = np.pad(array, [(0, -size % 4 * (index == axis)) for index, size in enumerate(array.shape)])
    return padded.reshape(*array.shape[:axis], -1, 4, *array.shape[axis + 1 :])


def _in_blocks(weights: Array, groups: int) -> Array:
    """Packs the weights as [group, output vector, tap, input vector, output, input]."""
    outputs, _, _, depth = weights.shape
    by_group = weights.reshape(groups, outputs // groups, -1, depth)
    return _in_vectors(_in_vectors(by_group, 3), 1).transpose(0, 1, 3, 4, 2, 5)


def _byte_offsets(weights: Array) -> Array:
    """For each output channel, the smallest offset to subtract from its weights so that they fit in int8."""
    return np.asarray(np.clip(0, weights.max((1, 2, 3)) - 127, weights.min((1, 2, 3)) + 128))


def _fits_tiles(op: Filter, node: Node) -> bool:
    if not isinstance(op, ops.IntConv):
        return True
    return op.weights[0].size < MAX_INT8_PRODUCTS and bool(np.ptp(op.weights, axis=(1, 2, 3)).max() <= 255)


ROWS: Rows = [
    Row("depthwise", Filter, _depthwise, lambda op, node: op.depthwise and node.shape[0] == 1),
    Row("conv", Filter, _conv, _fits_tiles),
    Row("matmul", ops.MatMul, _matmul, lambda op, node: node.dtype == FLOAT32),
]
