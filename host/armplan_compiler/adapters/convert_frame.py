"""The operator that makes a model's image from a camera's frame. It is integer arithmetic, up to a last table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..ir.frames import Frame, Plane
from ..ir.graph import INT32, UINT8, Array, Node, Op, TensorType, require
from ..ir.preprocessing import Fit

SHARE_BITS, CHROMA_BITS = 8, 6
GRAY_WEIGHTS = (77, 150, 29)
"""BT.601's, in 256ths, as Pillow makes a grey picture."""


class Taps(NamedTuple):
    """For each output row or column: its two neighbours in the frame, and the share of the second, in 256ths."""

    before: Array
    after: Array
    share: Array

    @staticmethod
    def of(start: float, stop: float, count: int, size: int) -> Taps:
        """Spreads `count` pixel centres over the span from `start` to `stop`, of a side that has `size` pixels."""
        places = start + (np.arange(count) + 0.5) * (stop - start) / count - 0.5
        before, share = np.divmod(np.rint(places.clip(0, size - 1) * 2**SHARE_BITS).astype(int), 2**SHARE_BITS)
        return Taps(before, before + (share > 0), share)


class YuvGains(NamedTuple):
    """Luma's is in 128ths, and the others are in 64ths, so that every sum fits in 16 bits. Green's are subtracted."""

    black: int
    luma: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int

    @staticmethod
    def of(frame: Frame) -> YuvGains:
        matrix = np.abs(frame.color_space.to_rgb) * 2**CHROMA_BITS
        gains = 2 * matrix[0, 0], matrix[0, 2], matrix[1, 1], matrix[1, 2], matrix[2, 1]
        return YuvGains(frame.color_space.black, *map(round, gains))

    def to_rgb(self, y: Array, *chroma: Array) -> list[Array]:
        """Without chroma, it gives grey."""
        sums = [np.maximum(y - self.black, 0) * self.luma >> 1]
        if chroma:
            luma, u, v = sums[0], chroma[0] - 128, chroma[1] - 128
            sums = [luma + self.red_v * v, luma - self.green_u * u - self.green_v * v, luma + self.blue_u * u]
        return [_rounded(x, CHROMA_BITS).clip(0, 255) for x in sums]


@dataclass(frozen=True, eq=False)
class ConvertFrame(Op):
    """Converts the neighbours of each output pixel to RGB or grey, blends them across and then down, and looks the
    result up. What lies outside the fit's target is black.
    """

    frame: Frame
    fit: Fit
    values: Array
    """For each output channel, the value of each of a pixel's 256 levels."""

    is_bgr: bool = False

    def infer(self, *inputs: Node) -> TensorType:
        (frame,) = inputs
        require((frame.shape, frame.dtype) == (self.frame.shape, UINT8), f"{frame} is not a frame of {self.frame}")
        width, height = self.fit.size
        return (1, height, width, len(self.values)), self.values.dtype

    @property
    def planes(self) -> list[Plane]:
        """Those that it reads. For a grey model, luma is enough."""
        first, *_ = planes = self.frame.planes
        return [first._replace(components=first.components[:1])] if self.frame.is_yuv and self.is_gray else planes

    @property
    def is_gray(self) -> bool:
        return len(self.values) == 1 or self.frame.format == "gray"

    @property
    def channel_sources(self) -> list[int]:
        """Which of red, green and blue each output channel shows. Grey counts as the first."""
        return [0] * len(self.values) if self.is_gray else [2, 1, 0] if self.is_bgr else [0, 1, 2]

    @property
    def rows(self) -> Taps:
        (_, top, _, bottom), (_, first, _, end) = self.fit.source, self.fit.target
        return Taps.of(top, bottom, end - first, self.frame.height)

    @property
    def columns(self) -> Taps:
        (left, _, right, _), (first, _, end, _) = self.fit.source, self.fit.target
        return Taps.of(left, right, end - first, self.frame.width)

    def evaluate(self, *arrays: Array) -> Array:
        data, rows, columns = arrays[0].ravel(), self.rows, self.columns
        upper, lower = (
            _blended(self._colors(data, y, columns.before), self._colors(data, y, columns.after), columns.share)
            for y in (rows.before, rows.after)
        )
        (width, height), (left, top, right, bottom) = self.fit.size, self.fit.target
        levels = np.zeros((len(self.values), height, width), UINT8)
        levels[:, top:bottom, left:right] = _blended(upper, lower, rows.share[:, None])[self.channel_sources]
        return np.stack([table[channel] for table, channel in zip(self.values, levels, strict=True)], -1)[None]

    def _colors(self, data: Array, rows: Array, columns: Array) -> Array:
        parts = [
            data[plane.offsets(rows)[:, None] + component.offsets(columns)].astype(INT32)
            for plane in self.planes
            for component in plane.components
        ]
        if self.frame.is_yuv:
            parts = YuvGains.of(self.frame).to_rgb(*parts)
        if self.is_gray and len(parts) > 1:
            parts = [_rounded(np.tensordot(GRAY_WEIGHTS, parts, 1), SHARE_BITS)]
        return np.stack(parts)


def _blended(before: Array, after: Array, share: Array) -> Array:
    return _rounded(before * (2**SHARE_BITS - share) + after * share, SHARE_BITS)


def _rounded(x: Array, bits: int) -> Array:
    return np.asarray(x + (1 << bits - 1) >> bits)


def as_line(values: Array) -> tuple[Array, Array] | None:
    """The gain and the offset of each row of 256 float values, if every row is a straight line to within rounding."""
    if not np.isfinite(values).all():
        return None
    exact = values.astype(float)
    gains, offsets = (exact[:, 255] - exact[:, 0]) / 255, exact[:, 0]
    errors = np.abs(gains[:, None] * np.arange(256) + offsets[:, None] - exact).max(1)
    return (gains, offsets) if (errors <= 2.0**-21 * np.abs(exact).max(1)).all() else None
