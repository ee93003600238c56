"""Picture files and arrays of pixels, as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.pixels import RAW_PIXELS_NOTICE, pixel_values
from armplan_compiler.ir.preprocessing import Fit, ImageLayout, Preprocessing, Size
from armplan_compiler.ir.signature import Tensor

from ..listener import Listener
from ..text import format_shape
from .frames import as_frame
from .image_files import ImageReader


@dataclass(frozen=True)
class ImageInput:
    """For a plan that takes frames, a picture is only fitted to the frame. The plan does the rest."""

    tensor: Tensor
    layout: ImageLayout
    preprocessing: Preprocessing
    reader: ImageReader

    @staticmethod
    def of(inputs: Sequence[Tensor], preprocessing: Preprocessing | None, listener: Listener) -> "ImageInput":
        if len(inputs) == 1 and (frame := inputs[0].frame):
            steps = replace(preprocessing or Preprocessing(), crop=1.0)
            return ImageInput(inputs[0], ImageLayout(frame.height, frame.width, 3, False), steps, ImageReader(listener))
        layout = ImageLayout.of(inputs[0].shape) if len(inputs) == 1 else None
        if layout is None:
            wanted = ", ".join(f"{tensor.name!r} ({format_shape(tensor.shape)})" for tensor in inputs)
            raise UsageError(f"images fit a model with one grey or colour input, not {wanted}. Give an .npz file.")
        if preprocessing is None and inputs[0].dtype.kind == "f":
            listener.notice(RAW_PIXELS_NOTICE)
        return ImageInput(inputs[0], layout, preprocessing or Preprocessing(), ImageReader(listener))

    def fit(self, picture: Size) -> Fit:
        return self.preprocessing.fit(picture, self.layout.size)

    def read(self, file: Path) -> Array:
        return self.from_picture(self.reader.read(file))

    def from_picture(self, picture: Image.Image) -> Array:
        picture, fit = picture.convert("RGB" if self.layout.channels == 3 else "L"), self.fit(picture.size)
        left, top, right, bottom = fit.target
        fitted = Image.new(picture.mode, fit.size)
        fitted.paste(picture.resize((right - left, bottom - top), Image.Resampling.BILINEAR, fit.source), (left, top))
        if self.tensor.frame:
            return as_frame(fitted, self.tensor.frame)
        return self.from_pixels(np.atleast_3d(np.asarray(fitted)))

    def from_pixels(self, pixels: Array) -> Array:
        """Takes RGB or grey bytes, laid out as [height, width, channels]."""
        pixels = pixels[..., ::-1] if self.preprocessing.channels == "bgr" else pixels
        channels = [values[pixels[..., channel]] for channel, values in enumerate(self._values)]
        return np.stack(channels, 0 if self.layout.channels_first else -1).reshape(self.tensor.shape)

    @cached_property
    def _values(self) -> Array:
        return pixel_values(self.tensor, self.layout, self.preprocessing)
