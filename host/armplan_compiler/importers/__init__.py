"""Reads a model file of any supported format as a Graph.

core/formats.py tells the format from the content. That format's package has `read(files: Sequence[ModelFile]) ->
Source`, which only describes the file (core/source.py), and `OPERATORS`, a table with one function for each of its
operators (core/registry.py). core/walker.py calls those that the requested outputs need.
"""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from .. import limits
from ..errors import ArmplanError, LimitError, ModelError, UsageError
from ..ir.graph import Graph
from ..ir.serialize import is_model_file, read_model
from ..progress import Notify, silent
from .core.boundary import build_graph
from .core.checks import NameNotText
from .core.cuts import suggest_cut
from .core.diagnosis import Diagnosis
from .core.formats import load, recognise
from .core.open_axes import named_axes, suggest_dims
from .core.operations import MALFORMED
from .core.pins import suggest_pins
from .core.source import ImportOptions, ModelFile, Source
from .core.variables import state_notice
from .core.walker import PastLimit

__all__ = ["Diagnosis", "ImportOptions", "import_model"]

FORMAT_OPTIONS = {
    "signature": "--signature is for TFLite files, and {}. Choose its outputs with --output.",
    "carry_state": "--carry-state is for TFLite's recurrent layers, and {}. Name its state with --state INPUT=OUTPUT.",
}
"""The options that only some formats' readers take, which they list as OPTIONS, each with the others' refusal."""


def import_model(paths: Sequence[Path], options: ImportOptions | None = None, notify: Notify = silent) -> Graph:
    """Raises a Diagnosis, which is a ModelError, with all that blocks a model that could be read."""
    files, options = [load(path) for path in paths], options or ImportOptions()
    label, size = " and ".join(str(path) for path in paths), sum(len(file.content) for file in files)
    try:
        with limits.budget(), np.errstate(all="ignore"):
            if len(files) != 1 or not is_model_file(files[0].content):
                source = _described(files, options, label)
                return replace(_built(source, options, label, notify), file_bytes=size + source.external_bytes)
            if any(vars(options).values()):
                raise UsageError(f"{label} has fixed inputs and outputs. Give those options to `sdk quantize` instead.")
            graph = read_model(files[0].content, paths[0])
            if graph.state:
                notify(state_notice(graph.state))
            return replace(graph, file_bytes=size)
    except (LimitError, PastLimit) as error:
        raise ModelError(f"{label} cannot be compiled:\n  {error}") from None


def _built(source: Source, options: ImportOptions, label: str, notify: Notify) -> Graph:
    def attempt(changed: ImportOptions) -> Graph | ArmplanError:
        try:
            with limits.budget():
                return build_graph(source, changed, label, silent)
        except ArmplanError as error:
            return error
        except PastLimit as error:
            return LimitError(str(error))

    try:
        return build_graph(source, options, label, notify)
    except Diagnosis as diagnosis:
        diagnosis.axes = named_axes(diagnosis, options)
        diagnosis.dims = suggest_dims(diagnosis, source, options, attempt)
        diagnosis.pins = suggest_pins(diagnosis, source, options, attempt)
        diagnosis.cut = [] if diagnosis.dims else suggest_cut(diagnosis, source, options, attempt)
        raise


def _described(files: Sequence[ModelFile], options: ImportOptions, label: str) -> Source:
    package = import_module(f"{__name__}.{recognise(files)}")
    taken = {name: getattr(options, name) for name in getattr(package, "OPTIONS", ())}
    for name, refusal in FORMAT_OPTIONS.items():
        if getattr(options, name) and name not in taken:
            raise UsageError(refusal.format(f"{label} is {package.OPERATORS.format_name}"))
    try:
        source: Source = package.read(files, **taken)
    except NameNotText as error:
        raise ModelError(
            f"{label} has a name that is not UTF-8: {error.args[0]!r:.80}. Copy the file again if it is damaged, "
            "or rename that tensor and export the model again."
        ) from None
    except MALFORMED as error:
        raise ModelError(
            f"{label} is cut short or damaged: it starts as a {package.OPERATORS.format_name} model, "
            "but the rest cannot be read. Copy or export it again."
        ) from error
    return source
