"""Writes to places that indices name."""

import numpy as np

from ...ir import builder, ops
from ...ir.graph import INT32, Node, apply, constant, require
from ...ir.sizes import capacity, varies
from .reductions import identity_element

LARGEST_SCATTER = 1 << 22
SCATTER_NOTE = "with a reduction, only small tensors"


def scatter(x: Node, width: int, offsets: Node, updates: Node, reduction: str | None = None) -> Node:
    """Sees x as rows of this width, and replaces or combines the row at each int32 offset with its update.

    With constant offsets it is a gather. With a reduction, each row of x looks for the updates that name it.
    """
    if not offsets.size or not x.size:
        return x
    rows, updates = builder.reshape(x, (-1, width)), builder.reshape(updates, (offsets.size, width))
    count = rows.shape[0]
    if not reduction and offsets.data is not None and not varies(count):
        sources = np.arange(count, dtype=INT32)
        sources[offsets.data.reshape(-1)] = np.arange(count, count + offsets.size)
        return builder.reshape(builder.gather(builder.concat([rows, updates], 0), constant(sources)), x.shape)
    if not reduction:
        return builder.reshape(apply(ops.Scatter(), rows, builder.reshape(offsets, [offsets.size]), updates), x.shape)

    require(capacity(count * offsets.size * width) <= LARGEST_SCATTER, "it is too large for a scatter with a reduction")
    matches = builder.binary(
        "equal", builder.reshape(offsets, (1, -1)), builder.reshape(builder.arange(count), (count, 1))
    )
    function = "sum" if reduction == "mean" else reduction
    terms = builder.where(builder.reshape(matches, (count, -1, 1)), updates, identity_element(function, x.dtype))
    result = builder.reduce(function, builder.concat([builder.reshape(rows, (count, 1, width)), terms], 1), [1], False)
    if reduction == "mean":
        terms = builder.add(builder.reduce("sum", builder.cast(matches, x.dtype), [1]), 1)
        result = builder.binary("div" if x.dtype.kind == "f" else "floor_div", result, terms)
    return builder.reshape(result, x.shape)
