"""Recognises the boolean masks that only say whether a key comes after a query, so that no tensor need hold them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...ir import ops
from ...ir.graph import INT32, INT64, Node, Op
from ...ir.sizes import capacity, least
from ...passes.helpers.patterns import operands
from ..views import View
from .operand_views import Reading, broadcasting, readings

LARGEST_INDEX = 2**24
"""A few numbers of this size add up without overflow."""


@dataclass(frozen=True)
class _Linear:
    """start + query * per_query + key * per_key"""

    start: int
    per_query: int = 0
    per_key: int = 0

    def plus(self, other: "_Linear", sign: int) -> "_Linear":
        return _Linear(*(a + sign * b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


def causal_offset(mask: Reading, past: bool) -> int | None:
    """The offset for which the mask equals `past` exactly where key <= query + offset, in every head."""
    source, view = mask.source, mask.view
    if not _is_alike_in_all_heads(view):
        return None
    if operands(source, "not"):
        return causal_offset(readings(source.inputs[0], mask.movements)[-1], not past)
    if source.data is not None:
        return _offset_in_triangle(source.data == past, view)
    if not (pair := operands(source, "less_equal") or operands(source, "less")):
        return None
    difference = _sum(source, pair, -1, mask.movements, depth=0)
    sign = 1 if past else -1
    if not difference or not _has_steps(view, difference, -sign, sign):
        return None
    excess = difference.start + (source.op.kind == "less")  # The mask is true where the rest is at most -excess.
    return -excess if past else excess - 1


def _is_alike_in_all_heads(view: View) -> bool:
    return all(loop.strides == (0,) for loop in view.batch)


def _has_steps(view: View, found: _Linear, per_query: int, per_key: int) -> bool:
    queries, keys = view.shape[-2:]
    return (queries == 1 or found.per_query == per_query) and (keys == 1 or found.per_key == per_key)


def _as_linear(view: View) -> _Linear:
    return _Linear(view.start, *(view.stride(axis) if view.axes[axis] else 0 for axis in (-2, -1)))


def _offset_in_triangle(is_past: np.ndarray, view: View) -> int | None:
    """For a view of some rows of a constant triangle, from their first column."""
    width = is_past.shape[-1] if is_past.ndim else 1
    rows = is_past.reshape(-1, width)
    diagonal = int(rows[0].sum()) - 1
    fits = (
        view.start % width == 0 and capacity(view.shape[-1]) <= width and _has_steps(view, _as_linear(view), width, 1)
    )
    return view.start // width + diagonal if fits and (rows == np.tri(*rows.shape, diagonal, bool)).all() else None


def _sum(node: Node, pair: Sequence[Node], sign: int, then: Sequence[Op], depth: int) -> _Linear | None:
    a, b = (_indices(x, (*broadcasting(x, node.shape), *then), depth + 1) for x in pair)
    return a.plus(b, sign) if a and b else None


def _indices(x: Node, then: Sequence[Op], depth: int) -> _Linear | None:
    """The integers of x, after those movements, as a function of the query and the key."""
    found = readings(x, then)
    if not found or x.dtype not in (INT32, INT64) or depth > 4:
        return None
    reading = found[-1]
    source = reading.source
    if source.sizes is not None:
        values = source.sizes.reshape(-1)
        is_ramp = all(value == values[0] + index for index, value in enumerate(values))
        is_small = least(values[0]) > -LARGEST_INDEX and capacity(values[-1]) < LARGEST_INDEX
        fits = is_ramp and is_small and _is_alike_in_all_heads(reading.view)
        return _as_linear(reading.view).plus(_Linear(values[0]), 1) if fits else None
    if isinstance(source.op, ops.Cast):
        return _indices(source.inputs[0], reading.movements, depth + 1)
    if pair := operands(source, "add") or operands(source, "sub"):
        return _sum(source, pair, 1 if source.op.kind == "add" else -1, reading.movements, depth)
    return None
