"""Tensors in .npz files, keyed by name, and whether they fit a model's inputs."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array, Shape
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.signature import Tensor

from ..listener import Listener
from ..output_files import write_file
from ..text import format_shape
from .frames import read_raw_frame
from .image_files import is_image
from .images import ImageInput
from .npz import LazyArray, load_array, open_arrays

Data: TypeAlias = Mapping[str, Array] | Path | str | None
"""Arrays by name, an .npz file of them, an image, or a file of one raw frame."""


def read_arrays(file: Path) -> dict[str, Array]:
    return {name: load_array(array) for name, array in open_arrays(file).items()}


def as_npz(arrays: Mapping[str, Array]) -> bytes:
    """numpy.savez would mistake a tensor called `file` for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
    return buffer.getvalue()


def write_arrays(file: Path | str, arrays: Mapping[str, Array]) -> None:
    write_file(file, as_npz(arrays))


def describe(tensor: Tensor | LazyArray) -> str:
    return f"{tensor.dtype.name} {format_shape(tensor.shape)}"


def fit_inputs(
    data: Data, inputs: Sequence[Tensor], listener: Listener, preprocessing: Preprocessing | None = None
) -> dict[str, Array]:
    """The model's inputs, in its order. Nothing is converted or reshaped: either could hide a wrong scale or layout."""
    if data is None:
        return random_inputs(inputs, np.random.default_rng(0))
    if isinstance(data, str | Path) and is_image(Path(data)):
        return {inputs[0].name: ImageInput.of(inputs, preprocessing, listener).read(Path(data))}
    if (
        isinstance(data, str | Path)
        and Path(data).suffix not in (".npz", ".npy")
        and len(inputs) == 1
        and inputs[0].frame
    ):
        return {inputs[0].name: read_raw_frame(Path(data), inputs[0])}
    arrays = open_arrays(Path(data) if isinstance(data, str) else data)  # a wrong array, however large, is never read
    problems, by_name = [], {tensor.name: tensor for tensor in inputs}
    for name, wanted in by_name.items():
        if name not in arrays:
            held = ", ".join(map(repr, arrays)) or "nothing"
            problems.append(f"{name!r} ({describe(wanted)}) is missing; the data holds {held}")
        elif not fits(given := arrays[name], wanted):
            problems.append(f"{name!r} must be {describe(wanted)}, not {describe(given)}")
    if problems:
        raise UsageError(
            f"the data does not fit the model: {'; '.join(problems)}.\n"
            "Give one array of numbers for each input, with the name, dtype and shape that `sdk inspect` shows."
        )
    if unused := [name for name in arrays if name not in by_name]:
        listener.notice(f"the model has no input for {', '.join(map(repr, unused))} in the data")
    return {name: np.asarray(load_array(arrays[name]), wanted.dtype) for name, wanted in by_name.items()}


def fits(array: LazyArray, tensor: Tensor) -> bool:
    return array.dtype.name == tensor.dtype.name and fits_shape(array.shape, tensor)


def fits_shape(shape: Shape, tensor: Tensor) -> bool:
    """The lengths of bounded axes are left to `LengthRules`, which knows how they must agree."""
    axes = tensor.axes or (None,) * len(tensor.shape)
    sizes = zip(axes, shape, tensor.shape, strict=True)
    return len(shape) == len(axes) and all(axis is not None or given == wanted for axis, given, wanted in sizes)


def random_inputs(inputs: Sequence[Tensor], random: np.random.Generator) -> dict[str, Array]:
    """Noise, for when the user gives no data. Wide integers are often indices, so they stay 0 or 1."""

    def noise(tensor: Tensor) -> Array:
        if tensor.dtype.kind == "f":
            return np.asarray(random.random(tensor.shape), tensor.dtype)
        is_quantized = tensor.dtype.kind in "iu" and tensor.dtype.itemsize == 1
        return np.asarray(random.integers(256 if is_quantized else 2, size=tensor.shape)).astype(tensor.dtype)

    return {tensor.name: noise(tensor) for tensor in inputs}
