"""Sliding windows over channels-last tensors with any number of spatial axes: padding rules and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from ... import limits
from ...ir import builder, ops
from ...ir.graph import Node, Op, apply, constant, require
from ...ir.sizes import as_size, capacities, maximum, varies

Padding: TypeAlias = Literal["same", "same_lower", "valid"] | Sequence[Sequence[int]]
"""A rule, or (before, after) for each spatial axis. "same" puts any odd element after, and "same_lower" before."""


def channels_last(x: Node) -> Node:
    """Converts from channels-first at any rank. It also turns OIHW weights into the OHWI that convolutions take."""
    return builder.move_axis(x, 1, -1)


def channels_first(x: Node) -> Node:
    return builder.move_axis(x, -1, 1)


@dataclass(frozen=True)
class WindowDimension:
    """A sliding window's size, stride, dilation and padding along one axis. The padding may depend on a length."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        require(min(self.size, self.stride, self.dilation) > 0, "window sizes, strides and dilations must be positive")
        limits.require_window(self.span, (self.stride, *capacities((self.before, self.after))))

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def output_length(self, length: int) -> int:
        return (length + self.before + self.after - self.span) // self.stride + 1

    def with_ceil_mode(self, length: int) -> WindowDimension:
        """Adds padding for a last, partial window, unless that window would start in the padding."""
        if varies(length) and self.after + self.stride <= self.span:  # No window can start in the padding.
            return replace(self, after=self.after + self.stride - 1)
        last_start = self.output_length(length) * self.stride
        overhang = last_start + self.span - (self.before + length + self.after)
        kept = overhang < self.stride and last_start < self.before + length
        return replace(self, after=self.after + overhang) if kept else self


def split_pads(pads: Sequence[int], rank: int) -> list[tuple[int, int]]:
    """Turns a list of all the leading pads and then all the trailing ones into a pair for each axis."""
    require(len(pads) == 2 * rank, f"its pads {list(pads)} do not fit {rank} axes")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def window_dimensions(
    x: Node,
    size: Iterable[int],
    strides: Iterable[int] | None = None,
    dilations: Iterable[int] | None = None,
    padding: Padding = "valid",
) -> list[WindowDimension]:
    """Returns a window over the axes between batch and channels. Strides and dilations default to 1."""
    lengths = x.shape[1:-1]
    columns = [[1] * len(lengths) if part is None else [int(n) for n in part] for part in (size, strides, dilations)]
    counts = {*map(len, columns), len(lengths if isinstance(padding, str) else padding)}
    require(lengths and counts == {len(lengths)}, f"a window of {columns[0]} does not fit {len(lengths)} spatial axes")
    bare = [WindowDimension(*row) for row in zip(*columns, strict=True)]
    if isinstance(padding, str):
        padding = [_pads(dim, length, padding) for dim, length in zip(bare, lengths, strict=True)]
    return [replace(dim, before=as_size(a), after=as_size(b)) for dim, (a, b) in zip(bare, padding, strict=True)]


def _pads(dim: WindowDimension, length: int, rule: str) -> tuple[int, int]:
    require(rule in ("same", "same_lower", "valid"), f"padding {rule!r} is not supported")
    total = 0 if rule == "valid" else maximum(dim.span - 1 - (length - 1) % dim.stride, 0)
    before = total - total // 2 if rule == "same_lower" else total // 2
    return before, total - before


def with_fixed_padding(
    x: Node, window: Sequence[WindowDimension], value: float = 0
) -> tuple[Node, list[WindowDimension]]:
    """Strided "same" padding depends on a bounded length. A window cannot hold that, so a Pad applies it."""
    varying = [varies(dim.before, dim.after) for dim in window]
    if not any(varying):
        return x, list(window)
    pads = [(dim.before, dim.after) if moved else (0, 0) for dim, moved in zip(window, varying, strict=True)]
    rest = [replace(dim, before=0, after=0) if moved else dim for dim, moved in zip(window, varying, strict=True)]
    return builder.pad(x, [(0, 0), *pads, (0, 0)], value), rest


def image_window(rows: WindowDimension, columns: WindowDimension) -> ops.Window:
    return ops.Window(
        (rows.size, columns.size),
        (rows.stride, columns.stride),
        (rows.dilation, columns.dilation),
        ((rows.before, rows.after), (columns.before, columns.after)),
    )


def max_pool(x: Node, window: Sequence[WindowDimension], ceil_mode: bool = False) -> Node:
    wide = x if x.dtype.name in ("int8", "uint8") else builder.widened(x)
    lowest = -math.inf if wide.dtype.kind == "f" else builder.integer_range(wide.dtype)[0]
    padded = with_fixed_padding(wide, with_ceil_mode(x, window) if ceil_mode else window, lowest)
    return builder.cast(_pool(*padded, ops.MaxPool), x.dtype)


def average_pool(x: Node, window: Sequence[WindowDimension], ceil_mode: bool = False, count_pads: bool = False) -> Node:
    """The padding that ceil mode adds never counts in the divisor."""
    final = with_ceil_mode(x, window) if ceil_mode else list(window)
    if count_pads and final != list(window):
        x = builder.pad(x, [(0, 0), *((dim.before, dim.after) for dim in window), (0, 0)])
        final = [replace(new, before=0, after=new.after - old.after) for old, new in zip(window, final, strict=True)]
        count_pads = False
    padded, fixed = with_fixed_padding(x, final)
    means = _pool(padded, fixed, lambda part: ops.AveragePool(part, count_pads))
    if padded is x or count_pads:
        return means
    inside, _ = with_fixed_padding(builder.broadcast(constant(1, x.dtype), (1, *x.shape[1:-1], 1)), final)
    return builder.div(means, _pool(inside, fixed, ops.AveragePool))


def with_ceil_mode(x: Node, window: Sequence[WindowDimension]) -> list[WindowDimension]:
    return [dim.with_ceil_mode(length) for dim, length in zip(window, x.shape[1:-1], strict=True)]


def _pool(x: Node, window: Sequence[WindowDimension], pool: Callable[[ops.Window], Op]) -> Node:
    """Pooling is separable, so anything but a 2-D image is pooled one axis at a time."""
    if len(window) == 2:
        return apply(pool(image_window(*window)), x)
    for axis, dim in enumerate(window, 1):
        count, length, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
        if varies(length):  # Only an image's height may vary.
            pooled = apply(pool(image_window(dim, WindowDimension())), builder.reshape(x, (count, length, 1, inner)))
        else:
            pooled = apply(pool(image_window(WindowDimension(), dim)), builder.reshape(x, (1, count, length, inner)))
        x = builder.reshape(pooled, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
    return x
