"""The value that a model takes for each level of a pixel. Calibration and plans both get it from here."""

import numpy as np

from ..errors import UsageError
from .graph import FLOAT32, INT8, Array
from .ops import Quantize
from .preprocessing import ImageLayout, Preprocessing
from .signature import Tensor

RAW_PIXELS_NOTICE = "pixels go in as RGB from 0 to 255. If the model expects otherwise, set --mean and --scale"


def pixel_values(tensor: Tensor, layout: ImageLayout, steps: Preprocessing) -> Array:
    """A row of 256 for each of the model's channels."""
    levels = np.broadcast_to(np.arange(256, dtype=FLOAT32), (layout.channels, 256))
    if tensor.dtype.kind != "f" and (steps.built_in or not steps.normalizes):
        return np.asarray(levels - (128 if tensor.dtype == INT8 else 0)).astype(tensor.dtype)
    mean, scale = (numbers.reshape(-1, 1) for numbers in steps.per_channel(layout))
    return from_real((levels - mean) * scale, tensor)


def from_real(values: Array, tensor: Tensor) -> Array:
    if tensor.quantization:
        return Quantize(tensor.quantization, tensor.dtype).evaluate(values.astype(FLOAT32))
    if tensor.dtype.kind != "f":
        raise UsageError(f"{tensor.name!r} takes {tensor.dtype} with no scale, so it cannot take fractions")
    with np.errstate(over="ignore"):
        return values.astype(tensor.dtype)
