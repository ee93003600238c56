"""How a picture becomes a model's input. It travels with the graph, into model files and bundles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import UsageError

RESIZES = ("crop", "stretch", "pad")
CHANNEL_ORDERS = ("rgb", "bgr")

Size: TypeAlias = tuple[int, int]
"""A width and a height."""


@dataclass(frozen=True)
class ImageLayout:
    height: int
    width: int
    channels: int
    channels_first: bool

    @staticmethod
    def of(shape: tuple[int, ...]) -> ImageLayout | None:
        """For one grey or colour image, with or without a batch axis."""
        sizes = shape[1:] if len(shape) == 4 and shape[0] == 1 else shape
        if len(sizes) == 3 and sizes[2] in (1, 3):
            return ImageLayout(sizes[0], sizes[1], sizes[2], channels_first=False)
        if len(sizes) == 3 and sizes[0] in (1, 3):
            return ImageLayout(sizes[1], sizes[2], sizes[0], channels_first=True)
        return None

    @property
    def size(self) -> Size:
        return self.width, self.height


@dataclass(frozen=True)
class Fit:
    """How a picture lies in an image of another size. Boxes are left, top, right and bottom, at pixels' edges."""

    picture: Size
    size: Size
    source: tuple[float, float, float, float]
    """The part of the picture that is kept."""

    target: tuple[int, int, int, int]
    """The part of the image that it covers. The rest is black."""

    @property
    def to_picture(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The gains and the offsets that take a box from the image's pixels to the picture's."""
        source, target = np.array(self.source), np.array(self.target)
        gains = (source[2:] - source[:2]) / (target[2:] - target[:2])
        return np.tile(gains, 2), np.tile(source[:2] - target[:2] * gains, 2)


@dataclass(frozen=True)
class Preprocessing:
    """input = (pixel - mean) * scale, for pixels from 0 to 255. The numbers are in the model's channel order."""

    resize: str = "crop"
    crop: float = 1.0
    """The share of the height and width that is kept, about the centre."""

    channels: str = "rgb"
    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    built_in: bool = False
    """The model applies the mean and scale itself, and takes pixels."""

    def __post_init__(self) -> None:
        for flag, word, choices in ("--resize", self.resize, RESIZES), ("--channels", self.channels, CHANNEL_ORDERS):
            if word not in choices:
                raise UsageError(f"{flag} must be one of {', '.join(choices)}, not {word!r}")
        if not 0 < self.crop <= 1:
            raise UsageError(f"--crop is the share to keep, above 0 and at most 1, not {self.crop}")
        for flag, numbers in ("--mean", self.mean), ("--scale", self.scale):
            if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
                raise UsageError(f"{flag} takes one finite number, or one for each of three channels, not {numbers}")
        if 0 in self.scale:
            raise UsageError("--scale multiplies the pixels, so it cannot be 0")

    @staticmethod
    def from_json(fields: Mapping[str, Any] | None) -> Preprocessing | None:
        if fields is None:
            return None
        return Preprocessing(**{**fields, "mean": tuple(fields["mean"]), "scale": tuple(fields["scale"])})

    @property
    def normalizes(self) -> bool:
        return any(self.mean) or set(self.scale) != {1}

    def fit(self, picture: Size, size: Size) -> Fit:
        whole, image = np.array(picture), np.array(size)
        kept, covered = whole - 2 * (whole * (1 - self.crop) / 2).astype(int), image
        if self.resize == "crop":
            kept = np.minimum(image * (kept / image).min(), kept)
        elif self.resize == "pad":
            covered = np.maximum(np.rint(kept * (image / kept).min()).astype(int), 1)
        corner, margin = (whole - kept) / 2, np.rint((image - covered) / 2).astype(int)
        source, target = np.hstack([corner, whole - corner]), np.hstack([margin, margin + covered])
        return Fit(picture, size, tuple(source.tolist()), tuple(target.tolist()))

    def per_channel(self, layout: ImageLayout) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The mean and the scale, shaped to broadcast over the model's input."""
        if max(len(self.mean), len(self.scale)) > layout.channels:
            raise UsageError("the model takes grey images, so give --mean and --scale one number each")
        shape = (-1, 1, 1) if layout.channels_first else (-1,)
        return np.array(self.mean, np.float32).reshape(shape), np.array(self.scale, np.float32).reshape(shape)
