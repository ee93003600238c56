"""Records the user's choices about pictures and results in a graph, over what its file says."""

from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import UsageError
from ..ir import ops
from ..ir.frames import Frame
from ..ir.graph import Graph
from ..ir.metadata import Detection
from ..ir.preprocessing import Preprocessing
from ..progress import Notify
from .layout import with_layout


@dataclass(frozen=True)
class AdapterOptions:
    frame: Frame | None = None
    detection: Detection | None = None
    labels: tuple[str, ...] = ()
    layout: str | None = None


def with_adapter_options(graph: Graph, options: AdapterOptions, notify: Notify) -> Graph:
    """The layout changes at once, so that calibration data and a saved model have it too."""
    recorded = graph.metadata
    metadata = replace(
        recorded,
        frame=options.frame or recorded.frame,
        detection=options.detection.over(recorded.detection) if options.detection else recorded.detection,
        labels=options.labels or recorded.labels,
    )
    graph = replace(graph, metadata=metadata)
    return with_layout(graph, options.layout, notify) if options.layout else graph


def with_image_options(graph: Graph, wanted: Preprocessing | None, file: Path) -> Graph:
    """Options that say nothing of the mean and the scale take those that the file asks for."""
    declared = graph.metadata.preprocessing
    if wanted and declared and not wanted.normalizes:
        wanted = replace(wanted, mean=declared.mean, scale=declared.scale)
    if graph.preprocessing and wanted not in (None, replace(graph.preprocessing, built_in=False)):
        raise UsageError(f"{file} records other image options. Leave yours out, or quantize it again.")
    takes_bytes = all(node.dtype.itemsize == 1 for node in graph.inputs.values())
    if (declared or takes_bytes) and any(isinstance(node.op, ops.PackDetections) for node in graph.nodes):
        declared = replace(declared or Preprocessing(), resize="stretch")  # as TensorFlow's SSDs are trained
    metadata = replace(graph.metadata, preprocessing=declared)
    return replace(graph, preprocessing=graph.preprocessing or wanted, metadata=metadata)
