"""Many samples for a model's inputs, from images or from arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

import numpy as np

from armplan_compiler.adapters.frame_input import frame_conversion, image_input
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import UINT8, Array, Graph, Shape
from armplan_compiler.ir.pixels import from_real
from armplan_compiler.ir.preprocessing import ImageLayout, Preprocessing
from armplan_compiler.ir.signature import Tensor, tensors_of
from armplan_compiler.quantizer import Samples

from ..listener import Listener
from ..text import format_shape
from .folders import images_in
from .frames import FrameSamples
from .image_files import is_image
from .images import ImageInput
from .inputs import describe, fits_shape
from .npz import LazyArray, load_array, open_arrays, read_samples
from .sequences import step_key, step_keys

Dataset: TypeAlias = Mapping[str, Array] | Path | str
"""A folder of images or of .npz files, an .npz or .npy file, or stacked arrays by name."""

IMAGES, LABELS = "images", "labels"
ENOUGH_SAMPLES = 10


@dataclass(frozen=True)
class ImageSamples:
    files: Sequence[Path]
    image: ImageInput
    starts = (0,)

    def __len__(self) -> int:
        return len(self.files)

    def read(self, indices: Sequence[int]) -> Iterator[dict[str, Array]]:
        return ({self.image.tensor.name: self.image.read(self.files[index])} for index in indices)


class ArraySamples:
    """Bytes in the shape of images are pixels, and are preprocessed. Other numbers go in as they are."""

    starts = (0,)

    def __init__(
        self,
        data: Path | Mapping[str, Array],
        inputs: Sequence[Tensor],
        preprocessing: Preprocessing | None,
        listener: Listener,
    ) -> None:
        self._origin = str(data) if isinstance(data, Path) else "the data"
        arrays = open_arrays(data)
        self._listed = {x: [arrays[key] for key in keys] for x in inputs if (keys := step_keys(arrays, x.name))}
        """The inputs that have an array for each sample. Those in `_arrays` have theirs stacked."""
        self._arrays = self._matched(arrays, [x for x in inputs if x not in self._listed])
        self.image = ImageInput.of(inputs, preprocessing, listener) if self._holds_pixels() else None
        if preprocessing and preprocessing.normalizes and not (self.image or any(x.frame for x in inputs)):
            listener.notice(f"{self._origin} goes in as it is: --mean and --scale apply only to images and uint8")
        counts = {self._count_in(array, tensor) for tensor, array in self._arrays.items()}
        counts |= {self._count_listed(listed, tensor) for tensor, listed in self._listed.items()}
        if len(counts) > 1:
            raise UsageError(
                f"the arrays in {self._origin} hold {sorted(counts)} samples. Give every input the same number."
            )
        self._count = max(counts, default=0)
        if not self._count:
            raise UsageError(f"{self._origin} holds no samples. Stack some along each array's first axis.")

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Sequence[int]) -> Iterator[dict[str, Array]]:
        streams = {x: read_samples(array, self._sample_shape(array, x), indices) for x, array in self._arrays.items()}
        streams |= {x: map(load_array, [listed[i] for i in indices]) for x, listed in self._listed.items()}
        for index in indices:
            yield {tensor.name: self._converted(next(stream), tensor, index) for tensor, stream in streams.items()}

    def _matched(self, arrays: Mapping[str, LazyArray], inputs: Sequence[Tensor]) -> dict[Tensor, LazyArray]:
        others = [IMAGES] if IMAGES in arrays else [name for name in arrays if name != LABELS]
        if len(inputs) == len(others) == 1 and not self._listed and inputs[0].name not in arrays:
            return {inputs[0]: arrays[others[0]]}
        if missing := [repr(tensor.name) for tensor in inputs if tensor.name not in arrays]:
            held = ", ".join(map(repr, arrays)) or "nothing"
            raise UsageError(
                f"{self._origin} has no array for {', '.join(missing)}; it holds {held}. Name each after its input."
            )
        return {tensor: arrays[tensor.name] for tensor in inputs}

    def _holds_pixels(self) -> bool:
        return (
            len(self._arrays) == 1
            and not self._listed
            and not any(tensor.frame for tensor in self._arrays)
            and all(array.dtype == UINT8 and ImageLayout.of(tensor.shape) for tensor, array in self._arrays.items())
        )

    def _sample_shape(self, array: LazyArray, tensor: Tensor) -> Shape:
        if self.image:
            layout = self.image.layout
            pixels = layout.height, layout.width, layout.channels
            if array.shape[1:] == pixels or (layout.channels == 1 and array.shape[1:] == pixels[:2]):
                return pixels
        if tensor.axes and not self.image:
            given = array.shape[1:] if len(array.shape) > len(tensor.shape) else (1, *array.shape[1:])
            return given if fits_shape(given, tensor) and all(given) else tensor.shape
        return tensor.shape

    def _count_listed(self, arrays: Sequence[LazyArray], tensor: Tensor) -> int:
        for index, array in enumerate(arrays):
            if array.dtype.kind not in "biuf" or not fits_shape(array.shape, tensor):
                key = step_key(tensor.name, index)
                raise UsageError(f"{key!r} in {self._origin} must be {describe(tensor)}, not {describe(array)}")
        return len(arrays)

    def _count_in(self, array: LazyArray, tensor: Tensor) -> int:
        if array.dtype.kind not in "biuf":
            raise UsageError(f"the samples for {tensor.name!r} in {self._origin} must be numbers, not {array.dtype}")
        sample, total = self._sample_shape(array, tensor), math.prod(array.shape)
        stacked = array.shape[1:] in (sample, sample[1:]) and total % math.prod(sample) == 0
        if total and not stacked and sample == tensor.shape:
            each = sample[1:] if sample[:1] == (1,) else sample
            swapped = sorted(array.shape[1:]) == sorted(each)
            raise UsageError(
                f"the samples for {tensor.name!r} in {self._origin} are {format_shape(array.shape)}, but must be "
                f"{'x'.join(map(str, ['N', *each]))}. {'Transpose' if swapped else 'Stack'} them to that shape."
            )
        return total // math.prod(sample)

    def _converted(self, sample: Array, tensor: Tensor, index: int) -> Array:
        if self.image:
            if sample.shape == tensor.shape and self.image.layout.channels_first:
                sample = sample.reshape(tensor.shape[-3:]).transpose(1, 2, 0)
            return self.image.from_pixels(sample)
        value = from_real(sample, tensor) if sample.dtype.kind == "f" else sample.astype(tensor.dtype)
        place = f"sample {index} for {tensor.name!r} in {self._origin}"
        if not (np.isfinite(sample).all() and np.isfinite(value).all()):
            raise UsageError(f"{place} holds NaN or infinity. Correct or remove that sample.")
        if sample.dtype.kind != "f" and tensor.dtype.kind != "f" and (value != sample).any():
            raise UsageError(f"{place} holds numbers that do not fit in {tensor.dtype}. Give values of that type.")
        return value


class SampleFiles:
    """The samples of several files, each of which is a sequence of its own."""

    def __init__(self, parts: Sequence[ArraySamples]) -> None:
        self._parts, self.image = parts, parts[0].image
        *self.starts, self._count = accumulate(map(len, parts), initial=0)

    def __len__(self) -> int:
        return self._count

    def read(self, indices: Sequence[int]) -> Iterator[dict[str, Array]]:
        for start, part in zip(self.starts, self._parts, strict=True):
            if own := [index - start for index in indices if 0 <= index - start < len(part)]:
                yield from part.read(own)


def open_samples(
    data: Dataset, inputs: Sequence[Tensor], preprocessing: Preprocessing | None, listener: Listener
) -> ImageSamples | ArraySamples | SampleFiles:
    source = Path(data) if isinstance(data, str) else data
    if isinstance(source, Path) and source.is_dir() and (archives := _only_archives_in(source)):
        return SampleFiles([ArraySamples(file, inputs, preprocessing, listener) for file in archives])
    if isinstance(source, Path) and (source.is_dir() or is_image(source)):
        files = images_in(source, listener) if source.is_dir() else [source]
        return ImageSamples(files, ImageInput.of(inputs, preprocessing, listener))
    return ArraySamples(source, inputs, preprocessing, listener)


def _only_archives_in(folder: Path) -> list[Path]:
    """Empty if it holds images too: those are the samples then."""
    files = sorted(file for file in folder.iterdir() if file.suffix.lower() == ".npz" and not file.name.startswith("."))
    return [] if not files or any(map(is_image, folder.rglob("[!.]*"))) else files


def open_calibration(data: Dataset, listener: Listener, graph: Graph) -> tuple[Samples, Preprocessing | None]:
    """The samples, and the preprocessing that the quantized model is to record."""
    inputs = tensors_of(graph, graph.inputs)
    samples = _frames_in(data, graph) or open_samples(data, inputs, graph.image_options, listener)
    if len(samples) < ENOUGH_SAMPLES:
        listener.warn(f"with only {len(samples)} to calibrate on, other samples may be clipped. Give about 100.")
    if isinstance(samples, FrameSamples):
        return samples, graph.image_options or Preprocessing()
    return samples, samples.image.preprocessing if samples.image else graph.preprocessing


def _frames_in(data: Dataset, graph: Graph) -> FrameSamples | None:
    """If the model is to take frames, and the data is a stack of them."""
    source, frame = Path(data) if isinstance(data, str) else data, graph.metadata.frame
    if not frame or len(graph.inputs) > 1 or (isinstance(source, Path) and (source.is_dir() or is_image(source))):
        return None
    stacks = [array for array in open_arrays(source).values() if (array.dtype, array.shape[1:]) == (UINT8, frame.shape)]
    if len(stacks) != 1:
        return None
    (tensor,), (_, layout) = tensors_of(graph, graph.inputs), image_input(graph, "--frame")
    return FrameSamples(stacks[0], frame_conversion(graph, frame), tensor, layout.channels_first)
