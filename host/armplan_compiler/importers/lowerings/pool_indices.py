"""Where a max pool of a channels-last tensor found each of its results, and unpooling, which puts them back there."""

import math
from collections.abc import Sequence

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT32, Array, Node, constant, require
from .movement import filled, unsqueeze
from .scatter import scatter
from .windows import WindowDimension

EXACT_IN_FLOAT32 = 2**24


def window_taps(x: Node, window: Sequence[WindowDimension]) -> list[Array]:
    """For each axis, the coordinates that each output reads: [outputs, taps]. A tap in the padding repeats another."""
    tables = []
    for dim, length in zip(window, map(int, x.shape[1:-1]), strict=True):
        limits.require_tensor((dim.output_length(length), dim.size), itemsize=8)
        starts = np.arange(dim.output_length(length))[:, None] * dim.stride - dim.before
        taps = starts + np.arange(dim.size) * dim.dilation
        inside = (taps >= 0) & (taps < length)
        require(inside.any(1).all(), "one of its windows lies wholly in the padding, and so has no index")
        tables.append(np.where(inside, taps, np.take_along_axis(taps, inside.argmax(1)[:, None], 1)))
    return tables


def max_indices(x: Node, pooled: Node, taps: Sequence[Array]) -> Node:
    """Returns, as int32, each maximum's row-major position in its plane. Of equal elements the first counts."""
    (batch, *lengths, channels), rank = x.shape, len(taps)
    limits.require_tensor([size for table in taps for size in table.shape], itemsize=8)
    table = np.zeros((), np.int64)
    for length, coordinates in zip(lengths, taps, strict=True):
        table = np.add.outer(table * length, coordinates)
    by_output = table.transpose(*range(0, 2 * rank, 2), *range(1, 2 * rank, 2))
    places = constant(by_output.reshape(*by_output.shape[:rank], math.prod(by_output.shape[rank:])), INT32)
    seen = builder.gather(builder.reshape(builder.widened(x), (batch, math.prod(lengths), channels)), places, 1)
    is_lower = builder.binary("less", seen, unsqueeze(builder.widened(pooled), [-2]))
    dtype = FLOAT32 if math.prod(lengths) <= EXACT_IN_FLOAT32 else INT32  # Only floats have a vector reduction.
    beyond, own = constant(math.prod(lengths), dtype), unsqueeze(builder.cast(places, dtype), [-1])
    return builder.cast(builder.reduce("min", builder.where(is_lower, beyond, own), [-2], keep_axes=False), INT32)


def plane_starts(planes: Sequence[int], rank: int, plane_size: int) -> Node:
    """The offset of each plane of a channels-first tensor, shaped to broadcast against `rank` spatial axes."""
    return builder.reshape(builder.mul(builder.arange(math.prod(planes)), plane_size), (*planes, *[1] * rank))


def unpool(x: Node, offsets: Node, shape: Sequence[int]) -> Node:
    """Zeros of this shape, with each element of x at its offset into the flattened result."""
    require(offsets.shape == x.shape and offsets.dtype.kind == "i", f"its indices {offsets} do not fit {x}")
    is_inside = offsets.data is None or ((offsets.data >= 0) & (offsets.data < math.prod(shape))).all()
    require(is_inside, f"an index is outside its result of {list(shape)}")
    return scatter(filled(shape, 0, x.dtype), 1, builder.cast(offsets, INT32), x)
