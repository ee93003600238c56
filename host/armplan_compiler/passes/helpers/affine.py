"""Runs of multiplications and additions by constants, and the limits within which they may be regrouped.

(x - m) * s and x * s - m * s are equal in real numbers. In float32 the second rounds at the size of m * s, however
small the result is. So a rewrite moves only shifts whose rounding is negligible beside values of order 1.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...ir.graph import FLOAT32, Array, Node
from ...ir.rewrite import Uses
from .patterns import Affine, as_affine

MAX_SHIFT = 256
"""Float32 rounds a number of this size by at most 2**-16."""

MAX_SCALE = 2.0**60
"""The product of two numbers of this size, or of their reciprocals, is still a normal float32."""

MAX_STEPS = 8


@dataclass(frozen=True, eq=False)
class Chain(Affine):
    """Consecutive scales and shifts, composed in float64."""

    nodes: tuple[Node, ...]
    """From the last to the first."""

    shift_sizes: tuple[Array, ...]
    """The magnitude of each node's shift, multiplied by the scales after it."""

    def shifts_at_most(self, limit: float) -> bool:
        return bool(np.all(sum(self.shift_sizes) <= limit))


def chains_ending_at(node: Node, uses: Uses) -> Iterator[Chain]:
    """Each is one step longer than the one before. Only the last node of a chain may have other consumers."""
    chain = Chain(node, np.ones(()), np.zeros(()), (), ())
    while len(chain.nodes) < MAX_STEPS and (step := as_affine(chain.source)):
        if chain.nodes and uses(chain.source) > 1:
            return
        shift = step.shift * chain.scale
        nodes, sizes = (*chain.nodes, chain.source), (*chain.shift_sizes, np.abs(shift))
        chain = Chain(step.source, step.scale * chain.scale, shift + chain.shift, nodes, sizes)
        yield chain


def is_moderate(scale: Array) -> bool:
    """Whether every factor is 0, or far from both overflow and underflow."""
    size = np.abs(scale)
    return bool(((size == 0) | ((size >= 1 / MAX_SCALE) & (size <= MAX_SCALE))).all())


def fits_float32(*arrays: Array) -> bool:
    return all((np.abs(array) <= np.finfo(FLOAT32).max).all() for array in arrays)
