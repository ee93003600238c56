"""A model's files and options, and the simplified graph that they stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir.graph import Graph, Shape
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.passes import simplify
from armplan_compiler.quantizer import Recipe, Report

from ..data.samples import Dataset
from ..listener import SILENT, Listener
from .quantization import quantized

MAX_NAME_BYTES = 65_000
"""A member of a ZIP archive, and so of an .npz file, has a name of less than 64 KiB."""


@dataclass(frozen=True)
class ModelOptions:
    inputs: Mapping[str, Shape | None] = field(default_factory=dict)
    """Fixes an input's shape, or cuts the graph at an inner tensor."""

    outputs: Sequence[str] = ()
    constants: Mapping[str, str] = field(default_factory=dict)
    """Pins inputs to values, written as on the command line."""

    quantize: bool = False
    calibration: Dataset | None = None
    recipe: Recipe = field(default_factory=Recipe)
    preprocessing: Preprocessing | None = None

    precision: str | None = None
    """Of float layers: "float32", the default, or "fp16"."""

    backend: str | None = None
    """Either "cpu", the default, or "opencl"."""

    def check(self) -> None:
        if self.precision not in (None, "float32", "fp16"):
            raise UsageError(f"the precision is float32 or fp16, not {self.precision!r}")
        if self.backend == "all":
            raise UsageError("only `sdk bench` takes the backend all. Give this command --backend cpu or opencl.")
        if self.backend not in (None, "cpu", "opencl"):
            raise UsageError(f"the backend is cpu or opencl (or all, for `sdk bench`), not {self.backend!r}")


class Model:
    """One model file, or Caffe2's two."""

    def __init__(self, *files: str | Path, options: ModelOptions | None = None) -> None:
        self.files = tuple(map(Path, files))
        self.options = options or ModelOptions()
        if not self.files:
            raise UsageError('name a model file, or put model = "FILE" in armplan.toml')

    @property
    def name(self) -> str:
        return min(file.stem for file in self.files)

    def graph(self, listener: Listener = SILENT) -> Graph:
        self.options.check()
        if self.options.quantize:
            graph, report = self.quantized(listener)
            for output in report.outputs:
                listener.notice(f"in int8, {output.name!r} has an error of {output.error:.3g} against float")
        else:
            graph = simplify(self._imported(listener))
        return replace(graph, half_precision=self.options.precision == "fp16", backend=self.options.backend or "cpu")

    def quantized(self, listener: Listener = SILENT) -> tuple[Graph, Report]:
        original = self._imported(listener)
        graph, report = quantized(original, self.options.calibration, self.options.recipe, listener)
        for notice in graph.notices[len(original.notices) :]:
            listener.notice(notice)
        return graph, report

    def _imported(self, listener: Listener) -> Graph:
        listener.step(f"Reading {' and '.join(file.name for file in self.files)}")
        options = self.options
        graph = import_model(self.files, ImportOptions(options.inputs, options.outputs, options.constants))
        for notice in graph.notices:
            listener.notice(notice)
        _check_names(graph, self.files[0])
        if graph.preprocessing is None:
            return replace(graph, preprocessing=options.preprocessing)
        if options.preprocessing not in (None, replace(graph.preprocessing, built_in=False)):
            raise UsageError(f"{self.files[0]} records other image options. Leave yours out, or quantize it again.")
        return graph


def _check_names(graph: Graph, file: Path) -> None:
    ends = [*graph.inputs, *graph.outputs]
    # These become keys in .npz files and strings in C, and would be cut short.
    if unfit := [name for name in ends if "\0" in name or len(name.encode()) > MAX_NAME_BYTES]:
        raise ModelError(
            f"{file} has an input or output named {unfit[0]!r:.80}, but such a name can hold no NUL and at most "
            f"{MAX_NAME_BYTES:,} bytes. Rename the tensor, and export the model again."
        )
