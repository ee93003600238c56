"""Expresses reductions as pools, since only pools have integer kernels."""

import math
from collections.abc import Callable

from ...ir import build, ops
from ...ir.graph import Node, Op, apply


def as_pool(x: Node, axes: tuple[int, ...], pool: Callable[[ops.Window], Op]) -> Node | None:
    """Reduces adjacent axes by one window over all of them. Axes with only size 1 between them count as adjacent."""
    start, stop = axes[0], axes[-1] + 1
    if any(x.shape[axis] > 1 and axis not in axes for axis in range(start, stop)):
        return None
    before, height, width, after = x.shape[:start], x.shape[start], x.shape[start + 1 : stop], x.shape[stop:]
    image = build.reshape(x, (math.prod(before), height, math.prod(width), math.prod(after)))
    pooled = apply(pool(ops.Window((height, math.prod(width)))), image)
    return build.reshape(pooled, before + (1,) * (stop - start) + after)
