"""Converts between a channels-first image and the columns of its blocks: [batch, channels * block, positions]."""

import math
from collections.abc import Sequence

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import Node, constant, require
from .windows import WindowDimension


def columns_to_image(x: Node, sizes: Sequence[int], window: Sequence[WindowDimension]) -> Node:
    """Along each axis in turn, every position sums the block elements that lie on it."""
    block = [dim.size for dim in window]
    counts = [dim.output_length(size) for dim, size in zip(window, sizes, strict=True)]
    channels, rank = x.shape[1] // math.prod(block), len(window)
    require(min(*counts, *sizes) > 0, f"blocks of {block} do not fit an image of {sizes}")
    image = builder.reshape(x, (x.shape[0], channels, *block, *counts))
    image = builder.transpose(image, (0, 1, *(axis + part for axis in range(2, 2 + rank) for part in (0, rank))))
    for axis, (dim, size, count) in enumerate(zip(window, sizes, counts, strict=True), 2):
        limits.require_tensor((size, dim.size), itemsize=8)
        taps = np.arange(dim.size)
        blocks, between = np.divmod(np.arange(size)[:, None] + dim.before - taps * dim.dilation, dim.stride)
        sources = np.where((between == 0) & (blocks >= 0) & (blocks < count), taps * count + blocks, -1)
        joined = builder.reshape(image, (*image.shape[:axis], dim.size * count, *image.shape[axis + 2 :]))
        with_zero = builder.pad(joined, [(0, int(other == axis)) for other in range(joined.rank)])
        image = builder.reduce("sum", builder.gather(with_zero, constant(sources), axis), [axis + 1], keep_axes=False)
    return image
