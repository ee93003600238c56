"""Sliding windows over channels-last tensors with any number of spatial axes: padding rules and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from ... import limits
from ...ir import build, ops
from ...ir.graph import Node, Op, apply, require

Padding: TypeAlias = Literal["same", "same_lower", "valid"] | Sequence[Sequence[int]]
"""A rule, or (before, after) for each spatial axis. "same" puts an odd element after, "same_lower" before."""


def channels_last(x: Node) -> Node:
    """From NCHW, of any rank. It also turns OIHW weights into the OHWI that convolutions take."""
    return build.move_axis(x, 1, -1)


def channels_first(x: Node) -> Node:
    return build.move_axis(x, -1, 1)


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        require(min(self.size, self.stride, self.dilation) > 0, "window sizes, strides and dilations must be positive")
        limits.require_window(self.span, (self.stride, self.before, self.after))

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        return (length + self.before + self.after - self.span) // self.stride + 1

    def rounded_up(self, length: int) -> Slide:
        """Ceil mode: a last, partial window is kept unless it would start in the padding."""
        last_start = self.count(length) * self.stride
        overhang = last_start + self.span - (self.before + length + self.after)
        kept = overhang < self.stride and last_start < self.before + length
        return replace(self, after=self.after + overhang) if kept else self


def split_pads(pads: Sequence[int], rank: int) -> list[tuple[int, int]]:
    """From all the pads before and then all those after, to a pair for each axis."""
    require(len(pads) == 2 * rank, f"its pads {list(pads)} do not fit {rank} axes")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def slides(
    x: Node,
    size: Iterable[int],
    strides: Iterable[int] | None = None,
    dilations: Iterable[int] | None = None,
    padding: Padding = "valid",
) -> list[Slide]:
    """A window over the axes between batch and channels. Strides and dilations default to 1."""
    lengths = x.shape[1:-1]
    columns = [[1] * len(lengths) if part is None else [int(n) for n in part] for part in (size, strides, dilations)]
    counts = {*map(len, columns), len(lengths if isinstance(padding, str) else padding)}
    require(lengths and counts == {len(lengths)}, f"a window of {columns[0]} does not fit {len(lengths)} spatial axes")
    bare = [Slide(*row) for row in zip(*columns, strict=True)]
    if isinstance(padding, str):
        padding = [_pads(slide, length, padding) for slide, length in zip(bare, lengths, strict=True)]
    return [replace(slide, before=int(a), after=int(b)) for slide, (a, b) in zip(bare, padding, strict=True)]


def _pads(slide: Slide, length: int, rule: str) -> tuple[int, int]:
    require(rule in ("same", "same_lower", "valid"), f"padding {rule!r} is not supported")
    total = 0 if rule == "valid" else max((length - 1) // slide.stride * slide.stride + slide.span - length, 0)
    before = total - total // 2 if rule == "same_lower" else total // 2
    return before, total - before


def image_window(rows: Slide, columns: Slide) -> ops.Window:
    return ops.Window(
        (rows.size, columns.size),
        (rows.stride, columns.stride),
        (rows.dilation, columns.dilation),
        ((rows.before, rows.after), (columns.before, columns.after)),
    )


def max_pool(x: Node, window: Sequence[Slide], ceil_mode: bool = False) -> Node:
    wide = x if x.dtype.name in ("int8", "uint8") else build.widened(x)
    return build.cast(_pool(wide, rounded_up(x, window) if ceil_mode else window, ops.MaxPool), x.dtype)


def average_pool(x: Node, window: Sequence[Slide], ceil_mode: bool = False, count_pads: bool = False) -> Node:
    """What ceil mode adds never counts in the divisor."""
    final = rounded_up(x, window) if ceil_mode else list(window)
    if count_pads and final != list(window):
        x = build.pad(x, [(0, 0), *((slide.before, slide.after) for slide in window), (0, 0)])
        final = [replace(new, before=0, after=new.after - old.after) for old, new in zip(window, final, strict=True)]
        count_pads = False
    return _pool(x, final, lambda part: ops.AveragePool(part, count_pads))


def rounded_up(x: Node, window: Sequence[Slide]) -> list[Slide]:
    return [slide.rounded_up(length) for slide, length in zip(window, x.shape[1:-1], strict=True)]


def _pool(x: Node, window: Sequence[Slide], pool: Callable[[ops.Window], Op]) -> Node:
    """Pools are separable, so any rank but an image's is pooled one axis at a time."""
    if len(window) == 2:
        return apply(pool(image_window(*window)), x)
    for axis, slide in enumerate(window, 1):
        lines = build.reshape(x, (1, math.prod(x.shape[:axis]), x.shape[axis], -1))
        pooled = apply(pool(image_window(Slide(), slide)), lines)
        x = build.reshape(pooled, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
    return x
