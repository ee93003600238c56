"""Picture files and arrays of pixels, as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import FLOAT32, INT8, Array
from armplan_compiler.ir.ops import Quantize
from armplan_compiler.ir.preprocessing import ImageLayout, Preprocessing
from armplan_compiler.ir.signature import Tensor

from ..listener import Listener
from ..text import format_shape
from .image_files import ImageReader


@dataclass(frozen=True)
class ImageInput:
    tensor: Tensor
    layout: ImageLayout
    preprocessing: Preprocessing
    reader: ImageReader

    @staticmethod
    def of(inputs: Sequence[Tensor], preprocessing: Preprocessing | None, listener: Listener) -> "ImageInput":
        layout = ImageLayout.of(inputs[0].shape) if len(inputs) == 1 else None
        if layout is None:
            wanted = ", ".join(f"{tensor.name!r} ({format_shape(tensor.shape)})" for tensor in inputs)
            raise UsageError(f"images fit a model with one grey or colour input, not {wanted}. Give an .npz file.")
        if preprocessing is None and inputs[0].dtype.kind == "f":
            listener.notice("pixels go in as RGB from 0 to 255. If the model expects otherwise, set --mean and --scale")
        return ImageInput(inputs[0], layout, preprocessing or Preprocessing(), ImageReader(listener))

    def read(self, file: Path) -> Array:
        image = self.reader.read(file).convert("RGB" if self.layout.channels == 3 else "L")
        return self.from_pixels(np.atleast_3d(np.asarray(self._fitted(image))))

    def from_pixels(self, pixels: Array) -> Array:
        """Takes RGB or grey bytes, laid out as [height, width, channels]."""
        tensor, steps = self.tensor, self.preprocessing
        pixels = pixels[..., ::-1] if steps.channels == "bgr" else pixels
        pixels = (pixels.transpose(2, 0, 1) if self.layout.channels_first else pixels).reshape(tensor.shape)
        if tensor.dtype.kind != "f" and (steps.built_in or not steps.normalizes):
            return np.asarray(pixels.astype(np.int16) - (128 if tensor.dtype == INT8 else 0)).astype(tensor.dtype)
        mean, scale = steps.per_channel(self.layout)
        return from_real((pixels - mean) * scale, tensor)

    def _fitted(self, image: Image.Image) -> Image.Image:
        size = self.layout.width, self.layout.height
        left, top = (int(side * (1 - self.preprocessing.crop) / 2) for side in image.size)
        image = image.crop((left, top, image.width - left, image.height - top))
        if self.preprocessing.resize == "stretch":
            return image.resize(size, Image.Resampling.BILINEAR)
        fit = ImageOps.fit if self.preprocessing.resize == "crop" else ImageOps.pad
        return fit(image, size, Image.Resampling.BILINEAR)


def from_real(values: Array, tensor: Tensor) -> Array:
    if tensor.quantization:
        return Quantize(tensor.quantization, tensor.dtype).evaluate(values.astype(FLOAT32))
    if tensor.dtype.kind != "f":
        raise UsageError(f"{tensor.name!r} takes {tensor.dtype} with no scale, so it cannot take fractions")
    with np.errstate(over="ignore"):
        return values.astype(tensor.dtype)
