"""A model's files and options, as users give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from armplan_compiler.adapters.options import AdapterOptions
from armplan_compiler.errors import UsageError
from armplan_compiler.importers import ImportOptions
from armplan_compiler.ir.frames import Frame
from armplan_compiler.ir.graph import Graph
from armplan_compiler.ir.metadata import Detection
from armplan_compiler.ir.preprocessing import Preprocessing
from armplan_compiler.pipeline import CompileOptions, SourceModel
from armplan_compiler.quantizer import Recipe, Report, Samples

from ..data.label_file import read_labels
from ..data.samples import Dataset, open_calibration
from ..deploy.check_inputs import NoiseSamples
from ..listener import SILENT, Listener


@dataclass(frozen=True)
class ModelOptions:
    inputs: Mapping[str, Sequence[int | str] | None] = field(default_factory=dict)
    """Fixes an input's shape, or cuts the graph at an inner tensor. A size may be a name from `dims`."""

    outputs: Sequence[str] = ()
    constants: Mapping[str, str] = field(default_factory=dict)
    """Pins inputs to values, written as on the command line."""

    quantize: bool | str = False
    """Either "int8", for which True stands too, or "int4"."""

    calibration: Dataset | None = None
    recipe: Recipe = field(default_factory=Recipe)
    preprocessing: Preprocessing | None = None

    precision: str | None = None
    """Of float layers: "float32", the default, or "fp16"."""

    backend: str | None = None
    """Either "cpu", the default, or "opencl"."""

    dims: Mapping[str, int | tuple[int, int] | str] = field(default_factory=dict)
    """For axes that the file names: a size, the least and greatest length, or text as on the command line."""

    state: Mapping[str, str] = field(default_factory=dict)
    """Inputs, each with the output that becomes its next value."""

    carry_state: bool = False
    """TFLite's recurrent layers that take a whole sequence start where the run before ended, not from zero."""

    signature: str | None = None
    """Which of a TFLite file's signatures to take. By default, its first subgraph."""

    optimize: str | None = None
    """Either "speed", the default, or "size", which keeps weights at their stored size and the arena least."""

    frame: str | None = None
    """Makes the image input take a camera's frame, such as "640x480:nv12"."""

    frame_stride: int | None = None
    """The bytes from one row of the frame to the next, if its rows are padded."""

    frame_colors: str | None = None
    """Of a YUV frame: "bt601", the default, "bt709", or either with "-full" for the full range."""

    layout: str | None = None
    """Either "nhwc" or "nchw", for the images that the model takes and gives. By default, the file's."""

    labels: Path | str | Sequence[str] | None = None
    """A file of class names, or the names. By default, those that the model's file has."""

    detect: bool = False
    """Appends decoding and suppression, so that the outputs are boxes, scores and classes."""

    detection: Detection = field(default_factory=Detection)
    """Setting any of its fields implies `detect`."""

    @property
    def weight_bits(self) -> int:
        if isinstance(self.quantize, str) and self.quantize not in ("int8", "int4"):
            raise UsageError(f"quantize is True, False, 'int8' or 'int4', not {self.quantize!r}")
        return 4 if self.quantize == "int4" else 8

    def check(self) -> None:
        if self.precision not in (None, "float32", "fp16"):
            raise UsageError(f"the precision is float32 or fp16, not {self.precision!r}")
        if self.optimize not in (None, "speed", "size"):
            raise UsageError(f"--optimize is speed or size, not {self.optimize!r}")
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
        return prepare(self, listener).optimized.graph

    def quantized(self, listener: Listener = SILENT) -> tuple[Graph, Report]:
        source = _source(self.files, replace(self.options, quantize=self.options.quantize or True), listener)
        accuracy = source.optimized.accuracy
        assert accuracy
        return source.network.graph, accuracy


def prepare(model: Model, listener: Listener) -> SourceModel:
    """Imports and optimizes the model now, so that its faults are reported before a board is reached."""
    model.options.check()
    source = _source(model.files, model.options, listener)
    if report := source.optimized.accuracy:
        for output in report.outputs:
            listener.notice(f"in {report.precision}, {output.name!r} has an error of {output.error:.3g} against float")
    return source


def _source(files: Sequence[Path], options: ModelOptions, listener: Listener) -> SourceModel:
    dims = {
        name: "..".join(map(str, size)) if isinstance(size, tuple) else str(size) for name, size in options.dims.items()
    }
    compile_options = CompileOptions(
        importing=ImportOptions(
            options.inputs,
            options.outputs,
            options.constants,
            dims,
            options.state,
            options.signature,
            options.carry_state,
        ),
        preprocessing=options.preprocessing,
        quantize=bool(options.quantize),
        weight_bits=options.weight_bits,
        has_calibration=options.calibration is not None,
        recipe=options.recipe,
        half_precision=options.precision == "fp16",
        backend=options.backend or "cpu",
        optimize_size=options.optimize == "size",
        adapting=_adapter_options(options),
    )
    return SourceModel(files, compile_options, partial(_open_samples, options.calibration, listener), listener)


def _open_samples(data: Dataset | None, listener: Listener, graph: Graph) -> tuple[Samples, Preprocessing | None]:
    return (NoiseSamples(graph), graph.preprocessing) if data is None else open_calibration(data, listener, graph)


def _adapter_options(options: ModelOptions) -> AdapterOptions:
    if options.frame is None and (options.frame_stride, options.frame_colors) != (None, None):
        raise UsageError(
            "--frame-stride and --frame-colors have no effect without --frame. Add that, or leave them out."
        )
    return AdapterOptions(
        None if options.frame is None else Frame.parse(options.frame, options.frame_stride, options.frame_colors),
        options.detection if options.detect or options.detection != Detection() else None,
        () if options.labels is None else read_labels(options.labels),
        options.layout,
    )
