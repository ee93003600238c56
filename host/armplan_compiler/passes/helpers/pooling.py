"""Expresses reductions as pools, since only pools have integer kernels."""

import math
from collections.abc import Callable

from ...ir import builder, ops
from ...ir.graph import Node, Op, apply


def as_pool(x: Node, axes: tuple[int, ...], pool: Callable[[ops.Window], Op]) -> Node | None:
    """Reduces adjacent axes by one window over all of them. Axes with only size 1 between them count as adjacent."""
    start, stop = axes[0], axes[-1] + 1
    if any(x.shape[axis] > 1 and axis not in axes for axis in range(start, stop)):
        return None
    before, height, width, after = x.shape[:start], x.shape[start], x.shape[start + 1 : stop], x.shape[stop:]
    if math.prod(before) == 1:
        rows, window = 1, ops.Window((height, math.prod(width)))
    else:  # Each image of a batch would be a layer of its own, so each becomes a row of one image instead.
        rows, window = math.prod(before), ops.Window((1, height * math.prod(width)))
    image = builder.reshape(x, (1, rows * window.size[0], window.size[1], math.prod(after)))
    pooled = apply(pool(window), image)
    return builder.reshape(pooled, before + (1,) * (stop - start) + after)
