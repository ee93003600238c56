"""A camera's frame: its size, where each pixel's bytes lie, and what they mean."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError

LARGEST_SIDE = 16384


class Component(NamedTuple):
    """Pixel x has its byte at `first + (x >> shift) * step`, in a row of its plane."""

    first: int
    step: int
    shift: int = 0

    def offsets(self, columns: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.first + (columns >> self.shift) * self.step


class Format(NamedTuple):
    planes: tuple[tuple[Component, ...], ...]
    """The components are R, G and B, or Y, U and V, or grey alone. Planes after the first have half as many rows."""

    is_yuv: bool = False


_ONE_BYTE, _SHARED_BYTE = (Component(0, 1),), (Component(0, 1, 1),)
FORMATS = {
    "rgb": Format(((Component(0, 3), Component(1, 3), Component(2, 3)),)),
    "bgr": Format(((Component(2, 3), Component(1, 3), Component(0, 3)),)),
    "rgba": Format(((Component(0, 4), Component(1, 4), Component(2, 4)),)),
    "bgra": Format(((Component(2, 4), Component(1, 4), Component(0, 4)),)),
    "gray": Format((_ONE_BYTE,)),
    "yuyv": Format(((Component(0, 2), Component(1, 4, 1), Component(3, 4, 1)),), is_yuv=True),
    "uyvy": Format(((Component(1, 2), Component(0, 4, 1), Component(2, 4, 1)),), is_yuv=True),
    "nv12": Format((_ONE_BYTE, (Component(0, 2, 1), Component(1, 2, 1))), is_yuv=True),
    "nv21": Format((_ONE_BYTE, (Component(1, 2, 1), Component(0, 2, 1))), is_yuv=True),
    "i420": Format((_ONE_BYTE, _SHARED_BYTE, _SHARED_BYTE), is_yuv=True),
}


class ColorSpace(NamedTuple):
    """Luma is `red * R + (1 - red - blue) * G + blue * B`. It spans 16 to 235 unless the range is full."""

    red: float
    blue: float
    is_full_range: bool

    @property
    def black(self) -> int:
        return 0 if self.is_full_range else 16

    @property
    def to_rgb(self) -> NDArray[np.float64]:
        """The matrix that gives R, G and B from Y - black, U - 128 and V - 128."""
        red, green, blue = self.red, 1 - self.red - self.blue, self.blue
        u, v = 2 * (1 - blue), 2 * (1 - red)
        gains = (1, 1, 1) if self.is_full_range else (255 / 219, 255 / 224, 255 / 224)
        return np.multiply([[1, 0, v], [1, -u * blue / green, -v * red / green], [1, u, 0]], gains)


COLOR_SPACES = {
    "bt601": ColorSpace(0.299, 0.114, is_full_range=False),
    "bt601-full": ColorSpace(0.299, 0.114, is_full_range=True),
    "bt709": ColorSpace(0.2126, 0.0722, is_full_range=False),
    "bt709-full": ColorSpace(0.2126, 0.0722, is_full_range=True),
}


class Plane(NamedTuple):
    """Row y of the picture starts at byte `start + (y >> row_shift) * row_bytes` of the frame."""

    start: int
    row_bytes: int
    row_shift: int
    components: tuple[Component, ...]

    def offsets(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.start + (rows >> self.row_shift) * self.row_bytes


@dataclass(frozen=True)
class Frame:
    width: int
    height: int
    format: str
    stride: int | None = None
    """The bytes from one row of the first plane to the next, which V4L2 calls `bytesperline`."""

    colors: str | None = None
    """The colour space of a YUV format. By default it is BT.601 with limited range."""

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise UsageError(f"--frame takes the formats {', '.join(FORMATS)}, not {self.format!r}")
        if not (0 < self.width <= LARGEST_SIDE and 0 < self.height <= LARGEST_SIDE):
            raise UsageError(f"--frame {self}: each side must be from 1 to {LARGEST_SIDE} pixels")
        planes = len(FORMATS[self.format].planes)
        if (self.is_yuv and self.width % 2) or (planes > 1 and self.height % 2):
            sides = "width and height" if planes > 1 else "width"
            raise UsageError(f"--frame {self}: pairs of pixels share their colour, so the {sides} must be even")
        if self.stride is not None and not self._dense_stride <= self.stride <= 4 * LARGEST_SIDE:
            raise UsageError(
                f"--frame-stride counts the bytes of a row, so for {self} it must be from {self._dense_stride} to "
                f"{4 * LARGEST_SIDE}, not {self.stride}"
            )
        if planes == 3 and (self.stride or 0) % 2:
            raise UsageError(f"--frame-stride must be even for {self.format}, whose colour rows have half of it")
        if self.colors is not None and self.colors not in COLOR_SPACES:
            raise UsageError(f"--frame-colors must be one of {', '.join(COLOR_SPACES)}, not {self.colors!r}")
        if self.colors is not None and not self.is_yuv:
            raise UsageError(f"--frame-colors is for YUV frames, and {self.format} is not YUV. Leave it out.")

    @staticmethod
    def parse(text: str, stride: int | None = None, colors: str | None = None) -> Frame:
        if not (match := re.fullmatch(r"([0-9]{1,9})x([0-9]{1,9}):(\w+)", text.strip().lower())):
            raise UsageError(f"--frame takes WIDTHxHEIGHT:FORMAT, such as 640x480:nv12, not {text!r}")
        return Frame(int(match[1]), int(match[2]), match[3], stride, colors)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}:{self.format}"

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def is_yuv(self) -> bool:
        return FORMATS[self.format].is_yuv

    @property
    def color_space(self) -> ColorSpace:
        return COLOR_SPACES[self.colors or "bt601"]

    @property
    def shape(self) -> tuple[int, ...]:
        """With a stride, it is rows of that many bytes."""
        rows = self.height * 3 // 2 if len(self.planes) > 1 else self.height
        if self.stride is None and self._dense_stride > self.width:
            return rows, self.width, self._dense_stride // self.width
        return rows, self.stride or self.width

    @property
    def planes(self) -> list[Plane]:
        (first, *others), stride = FORMATS[self.format].planes, self.stride or self._dense_stride
        planes = [Plane(0, stride, 0, first)]
        for index, components in enumerate(others):
            row_bytes = stride // len(others)
            planes.append(
                Plane(self.height * stride + index * (self.height // 2) * row_bytes, row_bytes, 1, components)
            )
        return planes

    @property
    def _dense_stride(self) -> int:
        return self.width * FORMATS[self.format].planes[0][0].step
