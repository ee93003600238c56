"""Samples with the class that each belongs to: an .npz, a folder for each class, or a CSV file.

A detector's data has boxes instead, which annotations.py reads.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.ir.signature import Tensor
from armplan_compiler.quantizer import Samples

from ..listener import Listener
from ..text import format_shape
from .class_names import ModelClasses, numbers_by_sorting, numbers_from_file
from .folders import images_in, nfc
from .images import ImageInput
from .label_table import read_table
from .npz import open_arrays, read_samples
from .samples import LABELS, ArraySamples, Dataset, ImageSamples


@dataclass(frozen=True)
class LabelledData:
    source: Dataset
    classes: Path | str | None = None
    """A text file with the classes' names, one a line, in the model's order."""

    label_offset: int = 0
    """This is added to each label. It is 1 for a model whose class 0 is the background."""

    limit: int | None = None
    """Uses no more samples than this, evenly spaced."""

    images: Path | str | None = None
    """The folder of a COCO file's images, where they are not in one of the usual places."""

    def open(
        self,
        inputs: Sequence[Tensor],
        preprocessing: Preprocessing | None,
        listener: Listener,
        class_count: int | None = None,
        labels: Sequence[str] = (),
    ) -> tuple[Samples, Array]:
        """With the model's `class_count`, the names of the classes are checked against it.

        The model's own `labels` number the names, if each name is among them once and no `classes` are given.
        """
        source = Path(self.source) if isinstance(self.source, str) else self.source
        if isinstance(source, Path) and (source.is_dir() or source.suffix.lower() == ".csv"):
            named = _in_folders(source, listener) if source.is_dir() else read_table(source, listener, not self.classes)
            samples = ImageSamples([file for file, _ in named], ImageInput.of(inputs, preprocessing, listener))
            names = [nfc(name.strip()) for _, name in named]
            known = [nfc(label) for label in labels]
            if not self.classes and all(known.count(name) == 1 for name in set(names)):
                return samples, np.array([known.index(name) for name in names])
            empty_folders = _empty_folders(source, names, listener) if source.is_dir() else set()
            return samples, self._numbered(names, empty_folders, class_count, listener) + self.label_offset
        if self.classes:
            listener.notice("--classes has no effect on arrays, whose labels are numbers already")
        arrays = ArraySamples(source, inputs, preprocessing, listener)
        return arrays, _in_arrays(source, len(arrays)) + self.label_offset

    def _numbered(
        self, names: Sequence[str], empty_folders: set[str], class_count: int | None, listener: Listener
    ) -> Array:
        model = None if class_count is None else ModelClasses(class_count, self.label_offset)
        if self.classes:
            numbers = numbers_from_file(Path(self.classes), set(names), model, listener)
        elif all(name.isdecimal() for name in names):
            numbers = {name: int(name) for name in names}
        else:
            numbers = numbers_by_sorting(set(names), empty_folders, model, listener)
        return np.array([numbers[name] for name in names])


def _in_folders(folder: Path, listener: Listener) -> list[tuple[Path, str]]:
    files = images_in(folder, listener)
    if loose := [file for file in files if file.parent == folder]:
        raise UsageError(f"{loose[0]} has no label. Put each image in a folder named for its class, or give a CSV.")
    return [(file, file.relative_to(folder).parts[0]) for file in files]


def _empty_folders(folder: Path, names: Sequence[str], listener: Listener) -> set[str]:
    subfolders = (path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    if empty := {nfc(path.name.strip()) for path in subfolders}.difference(names):
        listener.notice(f"{len(empty)} of the class folders gave no images, such as {folder / min(empty)}")
    return empty


def _in_arrays(source: Path | Mapping[str, Array], count: int) -> Array:
    origin, array = source if isinstance(source, Path) else "the data", open_arrays(source).get(LABELS)
    if array is None or array.shape not in ((count,), (count, 1)) or array.dtype.kind not in "iu":
        found = "none" if array is None else f"{array.dtype} {format_shape(array.shape)}"
        raise UsageError(f"{origin} needs an array {LABELS!r} of {count} whole class numbers, but has {found}")
    return next(read_samples(array, (count,), [0])).astype(np.int64)
