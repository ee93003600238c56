"""Kernels that work along one axis: reductions, global pooling, arg-max, softmax and normalization."""

import math
from collections.abc import Collection

import numpy as np

from ....ir import ops
from ....ir.graph import Node
from ..launch import Grid, Launch
from ..source import Source, vectors_in
from .reducers import Pool, define_pooling, define_reducer
from .row import Row, Rows

WORK_GROUP_SIZE = 32
MIN_COOPERATIVE_STEPS = 128
"""A work group shares a line only if it has this many vectors. Shorter lines do not repay the barriers."""

MAX_COOPERATIVE_LINES = 1024
"""With more lines than this, one work item for each line already keeps a GPU busy."""


def _launch(source: Source, axes: Collection[int], file: str) -> Launch:
    shape = source.head.inputs[0].shape
    long_axes = [axis for axis in axes if shape[axis] > 1] or [len(shape)]
    outer, inner = math.prod(shape[: min(long_axes)]), math.prod(shape[max(long_axes) + 1 :])
    length = math.prod(shape) // (outer * inner)
    steps = vectors_in(length) if inner == 1 else length
    cooperative = steps >= MIN_COOPERATIVE_STEPS and outer * vectors_in(inner) <= MAX_COOPERATIVE_LINES
    group_size = WORK_GROUP_SIZE if cooperative else 0
    source.define(OUTER=outer, LENGTH=length, INNER=inner, TEAM=group_size or 1)
    return source.launch(Grid(vectors_in(inner) * (group_size or 1), outer, work_group_size=group_size), "lines", file)


def _reduce(op: ops.Reduce, source: Source) -> Launch:
    if op.function == "mean":
        define_reducer(source, "sum", "total / taps")
    else:
        define_reducer(source, op.function)
    return _launch(source, op.axes, "reduce")


def _global_pool(op: Pool, source: Source) -> Launch:
    define_pooling(op, source)
    return _launch(source, (1, 2), "reduce")


def _arg_max(op: ops.ArgMax, source: Source) -> Launch:
    source.define(SMALLEST=op.smallest)
    return _launch(source, [op.axis], "arg_max")


def _softmax(op: ops.Softmax, source: Source) -> Launch:
    return _launch(source, [op.axis], "softmax")


def _int_softmax(op: ops.IntSoftmax, source: Source) -> Launch:
    source.define(LEVELS=float(op.levels), ZERO_POINT=op.zero_point)
    source.constant("powers", op.powers.astype(np.uint32))
    return _launch(source, [source.head.rank - 1], "int_softmax")


def _normalize(op: ops.Normalize, source: Source) -> Launch:
    source.define(EPSILON=float(op.epsilon), CENTRED=int(op.centred))
    return _launch(source, [source.head.rank - 1], "normalize")


def _is_narrow(node: Node) -> bool:
    return node.inputs[0].dtype.itemsize <= 4


def _reduces_adjacent_axes(op: ops.Reduce, node: Node) -> bool:
    reduced = "".join("r" if axis in op.axes else "k" for axis, size in enumerate(node.inputs[0].shape) if size > 1)
    sums_bools = node.dtype.kind == "b" and op.function == "sum"
    return _is_narrow(node) and "k" not in reduced.strip("k") and not sums_bools


def _is_global(op: Pool, node: Node) -> bool:
    _, height, width, _ = node.inputs[0].shape
    return _is_narrow(node) and op.window == ops.Window((height, width), op.window.strides)


ROWS: Rows = [
    Row("reduce", ops.Reduce, _reduce, _reduces_adjacent_axes, by_pixels=False),
    Row("global_pool", ops.MaxPool, _global_pool, _is_global, by_pixels=False),
    Row("global_pool", ops.AveragePool, _global_pool, _is_global, by_pixels=False),
    Row("global_pool", ops.IntAveragePool, _global_pool, _is_global, by_pixels=False),
    Row("arg_max", ops.ArgMax, _arg_max, lambda op, node: _is_narrow(node), by_pixels=False),
    Row("softmax", ops.Softmax, _softmax, by_pixels=False),
    Row("softmax", ops.IntSoftmax, _int_softmax, lambda op, node: node.rank > 0, by_pixels=False),
    Row("normalize", ops.Normalize, _normalize, by_pixels=False),
]
