"""Shortens a chain of multiplications and additions by constants to at most one of each.

    ((x * a + b) * c) + d      =>      x * (a c) + (b c + d)

Divisions stay: 41 * (1 / 41) is below 1 in float32, which a later floor would turn into a different index.
"""

import numpy as np

from ..ir import build
from ..ir.graph import Node
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import as_affine, fits_float32, operands


@as_pass
def merge_scales(node: Node, uses: Uses) -> Node | None:
    x, scale, shift = node, np.ones(()), np.zeros(())
    largest = 1
    for length in (1, 2, 3):
        if operands(x, "div") or not (step := as_affine(x)) or (x is not node and uses(x) > 1):
            return None
        x, scale, shift = step.source, step.scale * scale, step.shift * scale + shift
        largest = max(largest, step.scale.size, step.shift.size)
        scales, shifts = bool((scale != 1).any()), bool(shift.any())
        if scales + shifts < length and max(scale.size, shift.size) <= largest and fits_float32(scale, shift):
            x = build.mul(x, scale) if scales else x
            return build.add(x, shift) if shifts else x
    return None
