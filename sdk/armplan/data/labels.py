"""Samples with the class that each belongs to: an .npz, a folder for each class, or a CSV file."""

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
from .images import ImageInput, images_in
from .label_table import read_lines, read_table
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

    def open(
        self, inputs: Sequence[Tensor], preprocessing: Preprocessing | None, listener: Listener
    ) -> tuple[Samples, Array]:
        source = Path(self.source) if isinstance(self.source, str) else self.source
        if isinstance(source, Path) and (source.is_dir() or source.suffix.lower() == ".csv"):
            named = _in_folders(source, listener) if source.is_dir() else read_table(source, listener, not self.classes)
            samples = ImageSamples([file for file, _ in named], ImageInput.of(inputs, preprocessing, listener))
            return samples, self._numbered([name for _, name in named], listener) + self.label_offset
        if self.classes:
            listener.notice("--classes has no effect on arrays, whose labels are numbers already")
        arrays = ArraySamples(source, inputs, preprocessing, listener)
        return arrays, _in_arrays(source, len(arrays)) + self.label_offset

    def _numbered(self, names: Sequence[str], listener: Listener) -> Array:
        if self.classes:
            classes = [line.strip() for line in read_lines(Path(self.classes))]
        elif all(name.isdecimal() for name in names):
            return np.array([int(name) for name in names])
        else:
            classes = sorted(set(names))
            listener.notice(f"the {len(classes)} classes are numbered in sorted order; --classes FILE gives another")
        numbers = {name: number for number, name in enumerate(classes)}
        if unknown := [name for name in names if name not in numbers]:
            raise UsageError(f"the class {unknown[0]!r} is not a line of {self.classes}. Add it, or correct its name.")
        return np.array([numbers[name] for name in names])


def _in_folders(folder: Path, listener: Listener) -> list[tuple[Path, str]]:
    files = images_in(folder, listener)
    if loose := [file for file in files if file.parent == folder]:
        raise UsageError(f"{loose[0]} has no label. Put each image in a folder named for its class, or give a CSV.")
    return [(file, file.relative_to(folder).parts[0]) for file in files]


def _in_arrays(source: Path | Mapping[str, Array], count: int) -> Array:
    origin, array = source if isinstance(source, Path) else "the data", open_arrays(source).get(LABELS)
    if array is None or array.shape not in ((count,), (count, 1)) or array.dtype.kind not in "iu":
        found = "none" if array is None else f"{array.dtype} {format_shape(array.shape)}"
        raise UsageError(f"{origin} needs an array {LABELS!r} of {count} whole class numbers, but has {found}")
    return next(read_samples(array, (count,), [0])).astype(np.int64)
