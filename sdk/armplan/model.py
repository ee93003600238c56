"""A model's files and options, and the simplified graph that they stand for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from armplan_compiler.errors import UsageError
from armplan_compiler.graph import Graph, Shape
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.passes import simplify

from .listener import SILENT, Listener


@dataclass(frozen=True)
class ModelOptions:
    inputs: Mapping[str, Shape | None] = field(default_factory=dict)
    """Fixes an input's shape, or cuts the graph at an inner tensor."""

    outputs: Sequence[str] = ()
    constants: Mapping[str, str] = field(default_factory=dict)
    """Pins inputs to values, written as on the command line."""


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
        listener.step(f"Reading {' and '.join(file.name for file in self.files)}")
        options = self.options
        graph = simplify(import_model(self.files, ImportOptions(options.inputs, options.outputs, options.constants)))
        for notice in graph.notices:
            listener.notice(notice)
        return graph
