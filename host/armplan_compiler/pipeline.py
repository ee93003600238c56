"""The way of the data, from a model's files to a bundle."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeAlias

from armplan_boards import Board

from . import quantizer
from .adapters.adapter import Adapter
from .adapters.frame_input import fold_into_frame
from .adapters.options import AdapterOptions, with_adapter_options, with_image_options
from .backends.cpu import CpuBackend
from .backends.cpu.kernels import choose_kernel
from .backends.half_range import out_of_range
from .backends.opencl import OpenclBackend
from .backends.opencl.support import require_opencl
from .bundle.check import LIMITS, Check, Rule, Stages, prepare_check, require_same_results
from .bundle.manifest import Bundle
from .bundle.replace import require_replaceable
from .bundle.write import write_bundle
from .codegen.generate import generate_plan
from .importers import ImportOptions, import_model
from .ir.graph import Array, Graph, Node
from .ir.preprocessing import Preprocessing
from .ir.runs import with_state
from .ir.signature import require_storable_names
from .passes import lower_to_integers, simplify, simplify_float
from .progress import Reporter
from .quantizer import Recipe, Report, Samples
from .quantizer.accuracy_limit import require_accuracy
from .quantizer.io_types import encode
from .quantizer.samples import evenly_spaced
from .quantizer.sequences import sequences_of, with_carried_state
from .schedule.goal import Goal
from .schedule.planner import make_schedule

OpenCalibration: TypeAlias = Callable[[Graph], tuple[Samples, Preprocessing | None]]
"""Opens the user's samples for a graph's inputs, and says how it preprocesses them if they are images.

Where the user has none, it gives noise, which serves only to check the passes.
"""

HALF_RANGE_SAMPLES = 32
CHECKED_STEPS = 4
LARGE_GROWTH, NOTICEABLE_BYTES = 1.5, 2_000_000


@dataclass(frozen=True)
class CompileOptions:
    importing: ImportOptions = field(default_factory=ImportOptions)
    preprocessing: Preprocessing | None = None
    quantize: bool = False
    weight_bits: int = 8
    has_calibration: bool = False
    recipe: Recipe = field(default_factory=Recipe)
    half_precision: bool = False
    backend: str = "cpu"
    optimize_size: bool = False
    adapting: AdapterOptions = field(default_factory=AdapterOptions)


class Inputs(Protocol):
    """A model's inputs, for runs from the first state on: the user's, or noise that is made when it is first read."""

    @property
    def is_noise(self) -> bool: ...

    @property
    def real_steps(self) -> Sequence[Mapping[str, Array]]: ...

    @property
    def check_steps(self) -> Sequence[Mapping[str, Array]]: ...


def compile_model(
    model: SourceModel, board: Board, folder: str | Path, inputs: Inputs | None, reporter: Reporter, checked: bool
) -> tuple[Bundle, Check | None]:
    """The check comes after the plan, since its inputs and its reference may be huge for a model that is refused."""
    require_replaceable(folder)
    optimized = model.optimized  # The files are imported, then simplified or quantized.
    backend = backend_for(board, model.options)
    if model.options.half_precision:
        backend = _within_half_range(backend, model, inputs, reporter)
    reporter.step(f"Planning for {board.name}")
    plan = generate_plan(make_schedule(optimized.graph, backend, goal_for(board, model.options)))
    _report_large_weights(len(plan.weights), model, reporter)
    check = make_check(model, inputs, reporter) if inputs and checked else None
    return write_bundle(optimized.graph, plan, board, folder, check, reporter.step), check


def backend_for(board: Board, options: CompileOptions) -> CpuBackend | OpenclBackend:
    if options.backend == "cpu":
        return CpuBackend(board.core, options.half_precision)
    require_opencl(board)
    return OpenclBackend(board.core, choose_kernel, options.half_precision)


def goal_for(board: Board, options: CompileOptions) -> Goal:
    """`local` stands for any machine, so its one thread says nothing about the cores."""
    return Goal(Goal.threads if board.core.architecture == "native" else board.threads, options.optimize_size)


def _report_large_weights(weight_bytes: int, model: SourceModel, reporter: Reporter) -> None:
    file_bytes, options = model.imported.file_bytes, model.options
    if weight_bytes > max(LARGE_GROWTH * file_bytes, file_bytes + NOTICEABLE_BYTES):
        cause = (
            "some are computed when compiling, or have no kernel at their stored width"
            if options.optimize_size or options.backend != "cpu"
            else "larger forms of them are faster; --optimize size keeps them small"
        )
        growth = f"{weight_bytes / 1e6:.1f} MB, {weight_bytes / file_bytes:.1f} times the model's file"
        reporter.notice(f"the weights take {growth}, since {cause}")


def _within_half_range(
    backend: CpuBackend | OpenclBackend, model: SourceModel, inputs: Inputs | None, reporter: Reporter
) -> CpuBackend | OpenclBackend:
    """Leaves in float32 the layers that real data takes out of float16's range. Noise says nothing about ranges."""
    graph = model.optimized.graph
    candidates = backend.half_layers(graph)
    if not candidates:
        reporter.notice("--precision fp16 changes nothing: every convolution needs the range or precision of float32")
    reporter.step("Finding the layers that do not fit float16")
    samples = with_state(graph, inputs.real_steps if inputs else [])
    kept = candidates & (model.out_of_half_range | out_of_range(graph, samples))
    if kept:
        names = ", ".join(map(repr, dict.fromkeys(node.name for node in graph.nodes if node in kept)))
        reporter.notice(f"on your data these layers overflow or underflow float16, so they stay in float32: {names}")
    return replace(backend, keep_float32=frozenset(kept))


def make_check(model: SourceModel, inputs: Inputs, reporter: Reporter) -> Check:
    reporter.step("Running the reference on the host")
    options, optimized = model.options, model.optimized
    half_limit = (options.recipe.max_error or LIMITS[Rule.FLOAT16]) if options.half_precision else None
    stages = Stages(optimized.graph, optimized.source, simplify)
    if optimized.accuracy:
        errors = {output.name: output.error for output in optimized.accuracy.outputs}
        original = model.adapter(model.imported) if errors else None
        stages = replace(stages, passes=lower_to_integers, original=original, reported_errors=errors)
    return prepare_check(stages, inputs.check_steps, inputs.is_noise, half_limit, reporter.notice)


@dataclass(frozen=True)
class Optimized:
    graph: Graph
    source: Graph
    """What the passes started from: the imported graph or, after quantizing, the QDQ graph."""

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
        graph = import_model(self.files, self.options.importing, self._notify)
        require_storable_names(graph, self.files[0])
        graph = with_image_options(graph, self.options.preprocessing, self.files[0])
        return with_adapter_options(graph, self.options.adapting, self._notify)

    @cached_property
    def adapter(self) -> Adapter:
        return Adapter.of(self.imported, bool(self.options.adapting.labels), self._notify)

    @cached_property
    def optimized(self) -> Optimized:
        """The network, with its frame input, its detections and its labels."""
        adapt, network = self.adapter, self.network  # A wrong option is reported before a calibration starts.
        graph = adapt(network.graph)
        if graph.results != network.graph.results:
            graph = fold_into_frame(simplify(graph))
        return Optimized(graph, adapt(network.source), network.accuracy)

    @cached_property
    def network(self) -> Optimized:
        """What a model file holds."""
        if not self.options.quantize:
            return Optimized(simplify(self.imported), self.imported)
        quantizer.check_quantizable(self.imported)
        samples, preprocessing = self._calibration
        graph, recipe = replace(self.imported, preprocessing=preprocessing), self.options.recipe
        real, bits = samples if self.options.has_calibration else None, self.options.weight_bits
        quantized = quantizer.quantize(graph, real, recipe, self.reporter.step, self._notify, bits)
        require_accuracy(quantized.report, recipe, self.reporter)
        # A saved model holds only the last stage, so no later check could find a fault of these passes.
        steps = list(samples.read(sequences_of(samples)[0][: CHECKED_STEPS if graph.state else 1]))
        require_same_results(graph, quantized.float_graph, simplify_float, steps)
        encoded = [encode(step, quantized.graph) for step in steps]
        require_same_results(quantized.qdq_graph, quantized.graph, lower_to_integers, encoded)
        return Optimized(quantized.graph, quantized.qdq_graph, quantized.report)

    @cached_property
    def out_of_half_range(self) -> set[Node]:
        """The optimized graph's layers that do not fit float16 on the calibration data, if there is any."""
        if not self.options.has_calibration:
            return set()
        graph, (samples, _) = self.network.graph, self._calibration
        chosen = with_carried_state(graph, samples).read(evenly_spaced(range(len(samples)), HALF_RANGE_SAMPLES))
        layers = out_of_range(graph, (encode(sample, graph) for sample in chosen))
        rebuilt = {node.name for node in layers.difference(self.optimized.graph.nodes)}
        return layers | {node for node in self.optimized.graph.nodes if node.name in rebuilt}

    @cached_property
    def _calibration(self) -> tuple[Samples, Preprocessing | None]:
        return self.open_calibration(self.imported)

    def on_backend(self, backend: str, half_precision: bool) -> SourceModel:
        """The same model, sharing the stages that have already run."""
        model = copy(self)
        model.options = replace(self.options, backend=backend, half_precision=half_precision)
        return model

    def _notify(self, text: str) -> None:
        self.notices.append(text)
        self.reporter.notice(text)
