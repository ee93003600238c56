"""Adds the frame input, the detections and the labels that a graph's metadata asks for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from armplan_runtime.meaning import CLASSIFICATION, Meaning

from ..errors import UsageError
from ..ir.graph import FLOAT16, FLOAT32, INT8, UINT8, Graph
from ..ir.labels import fit_labels
from ..ir.pixels import RAW_PIXELS_NOTICE
from ..ir.preprocessing import Fit, Preprocessing, Size
from ..ir.signature import Tensor, tensors_of
from ..progress import Notify
from .detections import with_detections
from .frame_input import image_input, with_frame_input
from .head import Head
from .recognise_head import recognise_head


@dataclass(frozen=True)
class Adapter:
    """It does the same to each of a model's graphs: as imported, as quantized, and as optimized."""

    labels: tuple[str, ...]
    """A detector without any has an empty one for each class, which tells its readers how many there are."""

    head: Head | None

    @staticmethod
    def of(graph: Graph, labels_are_given: bool, notify: Notify) -> Adapter:
        """The file's own labels may be for outputs that the user has cut away, so only given ones must fit."""
        metadata, labels = graph.metadata, graph.metadata.labels
        head = recognise_head(graph, metadata.detection.head) if metadata.detection else None
        count = head.class_count if head else class_count(tensors_of(graph, graph.outputs))
        try:
            labels = fit_labels(labels, count) if head or count else labels
        except UsageError as error:
            if labels_are_given:
                raise
            if head:
                notify(f"the file's labels are left out, since {error}")
            labels = ()
        if metadata.frame:
            name, layout = image_input(graph, "--frame")
            if not graph.image_options and graph.inputs[name].dtype.kind == "f":
                notify(RAW_PIXELS_NOTICE)
            if head:
                notify_if_cropped(graph.image_options or Preprocessing(), metadata.frame.size, layout.size, notify)
        return Adapter(labels or ("",) * ((count or 0) if head else 0), head)

    def __call__(self, graph: Graph) -> Graph:
        frame, detection = graph.metadata.frame, graph.metadata.detection
        graph = replace(graph, preprocessing=graph.image_options, labels=self.labels)
        if self.head and detection:
            graph = with_detections(graph, self.head, self.fit(graph), detection)
        elif self.labels and class_count(tensors_of(graph, graph.outputs)):
            graph = replace(graph, meaning=Meaning(CLASSIFICATION, next(iter(graph.outputs))))
        return with_frame_input(graph, frame) if frame else graph

    @staticmethod
    def fit(graph: Graph) -> Fit:
        """How the plan's input lies in the network's image. Without a frame, the two are the same."""
        size, frame = image_input(graph, "--detect")[1].size, graph.metadata.frame
        return (
            (graph.image_options or Preprocessing()).fit(frame.size, size) if frame else Preprocessing().fit(size, size)
        )


def class_count(outputs: Sequence[Tensor]) -> int | None:
    """How many classes the outputs score, if they are one vector of numbers that could be a classifier's."""
    if len(outputs) != 1 or outputs[0].axes or outputs[0].dtype not in (FLOAT32, FLOAT16, INT8, UINT8):
        return None
    count = math.prod(outputs[0].shape)
    return count if count > 1 and count == max(outputs[0].shape) else None


def notify_if_cropped(steps: Preprocessing, picture: Size, size: Size, notify: Notify) -> None:
    left, top, right, bottom = replace(steps, crop=1.0).fit(picture, size).source
    if (hidden := 1 - (right - left) * (bottom - top) / math.prod(picture)) > 0.01:
        notify(
            f"--resize crop hides {hidden:.0%} of the picture from the detector. "
            "Give --resize pad for a YOLO, or --resize stretch for an SSD."
        )
