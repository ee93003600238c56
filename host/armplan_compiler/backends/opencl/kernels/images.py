"""Pooling and resizing."""

import numpy as np

from ....ir import ops
from ....ir.graph import INT32, Array
from ....ir.ops.spatial import Resize, neighbours
from ..launch import Launch
from ..source import Source
from .reducers import Pool, define_pooling
from .row import Row, Rows, define_window, launch_each


def _pool(op: Pool, source: Source) -> Launch:
    define_window(source, op.window)
    define_pooling(op, source)
    return launch_each(source, "pool")


def _resize(op: Resize, source: Source) -> Launch:
    _, height, width, _ = source.head.inputs[0].shape
    bits = op.SHARE_BITS if isinstance(op, ops.IntResize) else 0
    source.define(WIDTH=width, OUTPUT_WIDTH=len(op.columns), NEAREST=isinstance(op, ops.ResizeNearest), ONE=1 << bits)
    source.define_with("RESULT", "total", f"((total) + ONE * ONE / 2) >> {2 * bits}" if bits else "total")
    _add_places(op, source, "row", op.rows, height)
    _add_places(op, source, "column", op.columns, width)
    return launch_each(source, "resize")


def _add_places(op: Resize, source: Source, name: str, places: Array, size: int) -> None:
    if isinstance(op, ops.ResizeNearest):
        source.constant(f"{name}s", places.astype(INT32))
        return
    before, after, shares = (op.neighbours if isinstance(op, ops.IntResize) else neighbours)(places, size)
    source.constant(f"{name}s", np.stack([before, after], axis=1).astype(INT32))
    source.constant(f"{name}_shares", shares)


ROWS: Rows = [
    Row("max_pool", ops.MaxPool, _pool, lambda op, node: node.dtype.itemsize <= 4),
    Row("average_pool", ops.AveragePool, _pool),
    Row("average_pool", ops.IntAveragePool, _pool),
    Row("resize", Resize, _resize),
]
