"""Camera frames on the host: made from a picture, shown as one, or read from a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from armplan_compiler.adapters.convert_frame import ConvertFrame
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.frames import Frame
from armplan_compiler.ir.graph import UINT8, Array
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.signature import Tensor

from .npz import LazyArray, read_samples


def as_frame(picture: Image.Image, frame: Frame) -> Array:
    """The bytes that a camera would give for a picture of the frame's size."""
    values = np.atleast_3d(np.asarray(picture.convert("L" if frame.format == "gray" else "RGB"), float))
    if frame.is_yuv:
        values = values @ np.linalg.inv(frame.color_space.to_rgb).T + (frame.color_space.black, 128, 128)
    data = np.zeros(frame.shape, UINT8)
    components = [(plane, component) for plane in frame.planes for component in plane.components]
    for (plane, component), channel in zip(components, values.transpose(2, 0, 1), strict=True):
        tall, wide = 1 << plane.row_shift, 1 << component.shift
        shared = channel.reshape(-1, tall, frame.width // wide, wide).mean((1, 3))
        rows, columns = np.arange(0, frame.height, tall), np.arange(0, frame.width, wide)
        np.put(data, plane.offsets(rows)[:, None] + component.offsets(columns), np.rint(shared).clip(0, 255))
    return data


def as_picture(data: Array, frame: Frame) -> Image.Image:
    levels = np.tile(np.arange(256, dtype=UINT8), (3, 1))
    return Image.fromarray(ConvertFrame(frame, Preprocessing().fit(frame.size, frame.size), levels).evaluate(data)[0])


def read_raw_frame(file: Path, tensor: Tensor) -> Array:
    """As `v4l2-ctl` and `ffmpeg` save one."""
    try:
        if (size := file.stat().st_size) == tensor.nbytes:
            return np.fromfile(file, UINT8).reshape(tensor.shape)
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}. Check the path.") from None
    raise UsageError(
        f"{file} has {size:,} bytes, but one frame of {tensor.frame} has {tensor.nbytes:,}. "
        "Give one frame, an image or an .npz file, and check --frame and --frame-stride."
    )


@dataclass(frozen=True)
class FrameSamples:
    """Stacked frames, as the input of the network behind the conversion."""

    frames: LazyArray
    conversion: ConvertFrame
    tensor: Tensor
    channels_first: bool
    starts = (0,)

    def __len__(self) -> int:
        return self.frames.shape[0]

    def read(self, indices: Sequence[int]) -> Iterator[dict[str, Array]]:
        for data in read_samples(self.frames, self.conversion.frame.shape, indices):
            image = self.conversion.evaluate(data)
            image = image.transpose(0, 3, 1, 2) if self.channels_first else image
            yield {self.tensor.name: image.reshape(self.tensor.shape)}
