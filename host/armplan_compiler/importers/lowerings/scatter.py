"""Writes to places that indices name."""

import math
from collections.abc import Sequence

import numpy as np

from ... import limits
from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT32, Array, Node, apply, constant, placeholder, require
from ...ir.sizes import capacity, varies
from .indexing import nd_offsets
from .movement import filled
from .reductions import identity_element

LARGEST_SCATTER = 1 << 22
SCATTER_NOTE = "a reduction other than a sum of floats or int32 needs constant indices or small tensors"


def scatter(x: Node, width: int, offsets: Node, updates: Node, reduction: str | None = None) -> Node:
    """Sees x as rows of this width, and replaces or combines the row at each int32 offset with its update.

    With constant offsets it is a gather. For a reduction that Scatter lacks, each row looks for its updates.
    """
    if not offsets.size or not x.size:
        return x
    rows, updates = builder.reshape(x, (-1, width)), builder.reshape(updates, (offsets.size, width))
    count = rows.shape[0]
    if not reduction and offsets.data is not None and not varies(count):
        origins = np.arange(count, dtype=INT32)
        origins[offsets.data.reshape(-1)] = np.arange(count, count + offsets.size)
        return builder.reshape(builder.gather(builder.concat([rows, updates], 0), constant(origins)), x.shape)
    if not reduction or (reduction == "sum" and x.dtype in (FLOAT32, INT32)):
        op = ops.Scatter(accumulate=bool(reduction))
        return builder.reshape(apply(op, rows, builder.reshape(offsets, [offsets.size]), updates), x.shape)

    function = "sum" if reduction == "mean" else reduction
    identity = identity_element(function, x.dtype)
    if offsets.data is not None and not varies(count):
        sources = constant(_updates_by_row(offsets.data.reshape(-1), count))
        matches = builder.binary("less", sources, offsets.size)
        terms = builder.gather(builder.concat([updates, builder.broadcast(identity, (1, width))], 0), sources)
    else:
        is_small = capacity(count * offsets.size * width) <= LARGEST_SCATTER
        require(is_small, "it is too large for a scatter with a reduction")
        matches = builder.binary(
            "equal", builder.reshape(offsets, (1, -1)), builder.reshape(builder.arange(count), (count, 1))
        )
        terms = builder.where(builder.reshape(matches, (count, -1, 1)), updates, identity)
    result = builder.reduce(function, builder.concat([builder.reshape(rows, (count, 1, width)), terms], 1), [1], False)
    if reduction == "mean":
        terms = builder.add(builder.reduce("sum", builder.cast(matches, x.dtype), [1]), 1)
        result = builder.binary("div" if x.dtype.kind == "f" else "floor_div", result, terms)
    return builder.reshape(result, x.shape)


def sum_into_rows(updates: Node, rows: Node, shape: Sequence[int]) -> Node:
    """Starts from zeros of this shape, and adds each update to the row that it names, if there is one."""
    require(rows.dtype.kind in "iu", f"indices must be integers, not {rows.dtype}")
    terms = builder.widened(updates)
    sums = scatter(filled(shape, 0, terms.dtype), math.prod(shape[1:]), builder.cast(rows, INT32), terms, "sum")
    return builder.cast(sums, updates.dtype)


def scatter_nd_sum(indices: Node, updates: Node, shape: Sequence[int]) -> Node:
    """TensorFlow's ScatterNd."""
    rows, depth = nd_offsets(placeholder("", shape), indices), indices.shape[-1]
    return builder.reshape(sum_into_rows(updates, rows, (math.prod(shape[:depth]), *shape[depth:])), shape)


def _updates_by_row(offsets: Array, rows: int) -> Array:
    """For each row, the numbers of the updates that name it, padded with the number after the last."""
    inside = np.flatnonzero((offsets >= 0) & (offsets < rows))
    updates = inside[np.argsort(offsets[inside], kind="stable")]
    targets = offsets[updates]
    places = np.arange(len(targets)) - np.searchsorted(targets, targets)
    shape = rows, places.max(initial=0) + 1
    limits.require_tensor(shape)
    table = np.full(shape, len(offsets), INT32)
    table[targets, places] = updates
    return table
