"""Samples a channels-last image at coordinates that are computed at run time."""

import functools
import itertools

from ...ir import builder
from ...ir.graph import FLOAT32, INT32, Node, constant, require
from .indexing import gather_nd
from .movement import squeeze, stack, unsqueeze, unstack


def sample_grid(image: Node, grid: Node, nearest: bool, padding: str, align_corners: bool) -> Node:
    """The grid's last axis holds x, y and so on. The padding is "zeros", "border" or "reflection"."""
    require(builder.size_of(grid, -1) == image.rank - 2, f"its grid {list(grid.shape)} does not fit its image")
    taps = []
    for length, coordinate in zip(image.shape[1:-1], reversed(unstack(grid, -1)), strict=True):
        coordinate = _unnormalize(coordinate, length, align_corners, padding)
        if nearest:
            taps.append([_tap(builder.unary("round", coordinate), constant(1, FLOAT32), length)])
        else:
            weight = builder.sub(coordinate, before := builder.unary("floor", coordinate))
            taps.append([_tap(before, builder.sub(1, weight), length), _tap(builder.add(before, 1), weight, length)])
    terms = []
    for corner in itertools.product(*taps):
        indices, weights, insides = zip(*corner, strict=True)
        pixels = gather_nd(image, stack(indices, -1), batch_axes=1)
        inside = functools.reduce(functools.partial(builder.binary, "and"), insides)
        pixels = builder.where(unsqueeze(inside, [-1]), pixels, constant(0, FLOAT32))
        terms.append(builder.mul(pixels, unsqueeze(functools.reduce(builder.mul, weights), [-1])))
    return functools.reduce(builder.add, terms)


def weighted_rows(table: Node, offsets: Node, weights: Node) -> Node:
    """Sums the rows of a matrix that the last axis of `offsets` names, each times its weight."""
    return squeeze(builder.matmul(unsqueeze(weights, [-2]), builder.gather(table, offsets)), [-2])


def _unnormalize(coordinate: Node, length: int, align_corners: bool, padding: str) -> Node:
    """Converts a grid coordinate, which runs from -1 to 1 across the image, to pixels."""
    if padding == "reflection":
        coordinate = builder.sub(
            1, builder.unary("abs", builder.sub(builder.binary("mod", builder.add(coordinate, 1), 4), 2))
        )
    doubled = builder.mul(builder.add(coordinate, 1), length - 1 if align_corners else length)
    pixels = builder.mul(doubled if align_corners else builder.sub(doubled, 1), 0.5)
    return pixels if padding == "zeros" else builder.clip(pixels, 0, length - 1)


def _tap(index: Node, weight: Node, length: int) -> tuple[Node, Node, Node]:
    """Returns the index clamped to the image, its weight, and whether it was inside.

    A pixel outside is replaced by zero, since a weight of zero would turn an infinity at the edge into NaN.
    """
    clamped = builder.clip(index, 0, length - 1)
    return builder.cast(clamped, INT32), weight, builder.binary("equal", index, clamped)
