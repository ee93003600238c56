"""The way of the data, from a model's files to a bundle."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from armplan_boards import Board

from . import quantizer
from .backends.cpu import CpuBackend
from .backends.cpu.kernels import choose_kernel
from .backends.opencl import OpenclBackend
from .backends.opencl.support import require_opencl
from .bundle.check import Check
from .bundle.manifest import Bundle
from .bundle.replace import require_replaceable
from .bundle.write import write_bundle
from .codegen.generate import generate_plan
from .errors import UsageError
from .importers import ImportOptions, import_model
from .ir.graph import Array, Graph
from .ir.preprocessing import Preprocessing
from .ir.signature import require_storable_names
from .passes import simplify
from .progress import Reporter
from .quantizer import Recipe, Report, Samples
from .quantizer.accuracy_limit import require_accuracy
from .schedule.backend import Backend
from .schedule.planner import make_schedule

OpenCalibration: TypeAlias = Callable[[Graph], tuple[Samples, Preprocessing | None]]
"""Opens the user's samples for a graph's inputs, and says how it preprocesses them if they are images."""


@dataclass(frozen=True)
class CompileOptions:
    importing: ImportOptions = field(default_factory=ImportOptions)
    preprocessing: Preprocessing | None = None
    quantize: bool = False
    recipe: Recipe = field(default_factory=Recipe)
    half_precision: bool = False
    backend: str = "cpu"


def compile_model(
    model: SourceModel,
    board: Board,
    folder: str | Path,
    check_inputs: Callable[[], Mapping[str, Array]] | None,
    reporter: Reporter,
) -> tuple[Bundle, Check | None]:
    """The check comes after the plan, since its inputs and its reference may be huge for a model that is refused."""
    require_replaceable(folder)
    optimized = model.optimized  # The files are imported, then simplified or quantized.
    reporter.step(f"Planning for {board.name}")
    schedule = make_schedule(optimized.graph, backend_for(board, model.options))
    plan = generate_plan(schedule)
    check = make_check(model, check_inputs(), reporter) if check_inputs else None
    return write_bundle(optimized.graph, plan, board, folder, check, reporter.step), check


def backend_for(board: Board, options: CompileOptions) -> Backend:
    if options.backend == "cpu":
        return CpuBackend(board.core, options.half_precision)
    require_opencl(board)
    return OpenclBackend(board.core, choose_kernel, options.half_precision)


def make_check(model: SourceModel, inputs: Mapping[str, Array], reporter: Reporter) -> Check:
    reporter.step("Running the reference on the host")
    return Check.of(model.optimized.graph, inputs, model.options.half_precision, model.options.recipe.max_error)


@dataclass(frozen=True)
class Optimized:
    graph: Graph
    accuracy: Report | None = None
    """What quantizing cost, if it was asked for."""


@dataclass
class SourceModel:
    """A model's files, and the stages that do not depend on a board. Each runs once, however many boards follow."""

    files: Sequence[Path]
    options: CompileOptions
    open_calibration: OpenCalibration
    reporter: Reporter
    notices: list[str] = field(default_factory=list)
    """The choices made for the user so far."""

    @cached_property
    def imported(self) -> Graph:
        self.reporter.step(f"Reading {' and '.join(file.name for file in self.files)}")
        graph, wanted = import_model(self.files, self.options.importing, self._notify), self.options.preprocessing
        require_storable_names(graph, self.files[0])
        if graph.preprocessing and wanted not in (None, replace(graph.preprocessing, built_in=False)):
            raise UsageError(f"{self.files[0]} records other image options. Leave yours out, or quantize it again.")
        return replace(graph, preprocessing=graph.preprocessing or wanted)

    @cached_property
    def optimized(self) -> Optimized:
        if not self.options.quantize:
            return Optimized(simplify(self.imported))
        quantizer.check_quantizable(self.imported)
        samples, preprocessing = self.open_calibration(self.imported)
        graph, recipe = replace(self.imported, preprocessing=preprocessing), self.options.recipe
        graph, accuracy = quantizer.quantize(graph, samples, recipe, self.reporter.step, self._notify)
        require_accuracy(accuracy, recipe, self.reporter)
        return Optimized(graph, accuracy)

    def on_backend(self, backend: str, half_precision: bool) -> SourceModel:
        """The same model, sharing the stages that have already run."""
        model = copy(self)
        model.options = replace(self.options, backend=backend, half_precision=half_precision)
        return model

    def _notify(self, text: str) -> None:
        self.notices.append(text)
        self.reporter.notice(text)
