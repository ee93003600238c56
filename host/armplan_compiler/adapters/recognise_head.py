"""Tells what kind of head a detector has, from evidence. Shapes alone would not do: a pose model's look the same.

TFLite's suppression operator and TensorFlow's names for its results speak for themselves. Otherwise the reference runs
the model on noise. A box then stays near its own cell of the grid, which shows what each column holds.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..errors import ModelError, UsageError
from ..ir import ops, reference
from ..ir.graph import Array, Graph, Node
from ..ir.preprocessing import Size
from ..ir.sizes import capacities, least, varies
from .frame_input import image_input
from .head import Columns, Head

TENSORFLOW_NAMES = ("detection_boxes", "detection_scores", "detection_classes")
STRIDES = (4, 8, 16, 32, 64, 128)
SCORE_SLACK = 0.02
"""Quantizing may take a score this far outside 0 to 1."""

LARGEST_NORMALIZED = 2.5


class UnknownHead(ModelError):
    def __init__(self, message: str, resembles_one: bool = False) -> None:
        super().__init__(message)
        self.resembles_one = resembles_one


def recognise_head(graph: Graph, asked: str | None = None) -> Head:
    """`asked` is the user's word for it, which stands in for missing evidence but never overrules any."""
    try:
        probe, reasons = _Probe(graph, image_input(graph, "--detect")[1].size, asked), []
    except UsageError as error:
        raise UnknownHead(str(error)) from None
    if (task := graph.metadata.task) not in (None, "detect"):
        reasons.append(f"its file says that its task is {task!r}")
    for recognise in () if reasons else (_tflite_ssd, _tensorflow_ssd, _decoded_ssd, _yolo, _end_to_end):
        if isinstance(found := recognise(probe), Head) and asked in (None, found.kind):
            return found
        if found:
            reasons.append(f"it is {found.kind}, not {asked}" if isinstance(found, Head) else found)
    outputs = ", ".join(f"{name!r} {list(node.shape)}" for name, node in graph.outputs.items())
    reasons.sort(key=lambda reason: "--head" not in reason)  # One that the user can answer is the nearest miss.
    reason = reasons[0] if reasons else "they fit none of YOLOv5, YOLOv8, an end-to-end YOLO and SSD"
    raise UnknownHead(
        f"the outputs {outputs} are not recognised as a detector's head: {reason}. "
        "Choose other outputs with --output, or take them as they are and decode them yourself.",
        resembles_one=bool(reasons),
    )


@dataclass(frozen=True)
class _Probe:
    graph: Graph
    size: Size
    asked: str | None

    @cached_property
    def outputs(self) -> Mapping[str, Array]:
        """As real numbers, without the batch axis."""
        graph, random = self.graph, np.random.default_rng(0)

        def noise(x: Node) -> Array:
            shape = tuple(map(least, x.shape))
            return (random.random(shape) if x.dtype.kind == "f" else random.integers(256, size=shape)).astype(x.dtype)

        results = reference.run(graph, {name: noise(node) for name, node in graph.inputs.items()})
        results |= {
            name: ops.Dequantize(q).evaluate(results[name]) for name, q in graph.quantization.items() if name in results
        }
        return {name: values[0].astype(float) for name, values in results.items()}

    def matrices(self, count: int) -> list[str]:
        """The outputs' names, if there are that many and each is a matrix for one image."""
        outputs = self.graph.outputs
        fit = len(outputs) == count and all(x.rank == 3 and capacities(x.shape)[0] == 1 for x in outputs.values())
        return list(outputs) if fit else []


def _tflite_ssd(probe: _Probe) -> Head | None:
    parts, class_count = {}, None
    for name, node in probe.graph.outputs.items():
        while isinstance(node.op, ops.Reshape | ops.Quantize | ops.Dequantize | ops.Cast):
            (node,) = node.inputs
        if isinstance(node.op, ops.Slice) and isinstance(packing := node.inputs[0].op, ops.PackDetections):
            parts[node.op.ranges[0].start / packing.rows] = Columns(name)
            class_count = node.inputs[0].inputs[3].shape[1]
    if not parts.keys() >= {0, 4, 5}:
        return None
    return Head("ssd", parts[0], "yxyx", True, parts[5], class_count, classes=parts[4])


def _tensorflow_ssd(probe: _Probe) -> Head | None:
    """The Object Detection API's results, whose classes count from 1."""
    names = {name.removesuffix(":0"): name for name in probe.graph.outputs}
    if not names.keys() >= set(TENSORFLOW_NAMES):
        return None
    boxes, scores, classes = (probe.graph.outputs[names[name]].shape for name in TENSORFLOW_NAMES)
    if len(boxes) != 3 or boxes != (1, *scores[1:], 4) or scores != classes:
        return None
    box_columns, score_column, class_column = (Columns(names[name]) for name in TENSORFLOW_NAMES)
    return Head("ssd", box_columns, "yxyx", True, score_column, classes=class_column, first_class=1)


def _decoded_ssd(probe: _Probe) -> Head | str | None:
    """Corners for each anchor, and a softmax whose first class is the background."""
    shapes = {name: probe.graph.outputs[name].shape[1:] for name in probe.matrices(2)}
    reason = None
    for boxes, scores in itertools.permutations(shapes, 2):
        (count, columns), (rows, classes) = shapes[boxes], shapes[scores]
        if varies(count, columns, classes) or (count, columns) != (rows, 4) or classes < 2:
            continue
        corners, values = probe.outputs[boxes], probe.outputs[scores]
        if not (_are_scores(values) and _are_corners(corners)):
            reason = reason or "they are not corners and probabilities, and offsets need anchors that the file lacks"
        elif not probe.asked and not (np.allclose(values.sum(1), 1, atol=0.05) and values.mean(0).argmax() == 0):
            reason = "nothing shows that class 0 is the background. If it is, give --head ssd"
        else:
            # Anchors are listed a row of the grid at a time, so x changes far more often than y.
            first, second = np.abs(np.diff(corners[:, :2] + corners[:, 2:], axis=0)).sum(0)
            order = "xyxy" if first > second else "yxyx"
            return Head("ssd", Columns(boxes), order, _is_normalized(corners), Columns(scores, 1), classes - 1)
    return reason


def _yolo(probe: _Probe) -> Head | str | None:
    """A box, perhaps its objectness, and a score for each class, for each anchor of each cell of several grids."""
    if not (names := probe.matrices(1)) or varies(*(shape := probe.graph.outputs[names[0]].shape)):
        return None
    (name,), transposed, is_asked = names, shape[1] < shape[2], probe.asked in ("yolov5", "yolov8")
    grids = list(_finest_grids(max(shape[1:]), probe.size)) if min(shape[1:]) > 4 else []
    if not grids and not (is_asked and min(shape[1:]) > 4):
        return None
    rows = probe.outputs[name].T if transposed else probe.outputs[name]
    fitting = [(anchors, cells, form) for anchors, cells in grids if (form := _box_form(rows, cells, probe.size))]
    if not fitting and not is_asked:
        return "the first four columns are not boxes that follow the image's grid"
    anchors, cells, form = fitting[0] if fitting else (1, None, ("xywh", _is_normalized(rows[:, :2])))
    if not _are_scores(rows[:, 4:]) or (cells is not None and (_slopes(rows[:, 4:], cells / probe.size) > 0.5).any()):
        return "the columns after the box are not all scores from 0 to 1"
    if not (is_asked or anchors > 1 or transposed or probe.graph.metadata.task):
        return (
            "nothing shows whether the fifth column is objectness. Give --head yolov5 if it is, or else --head yolov8"
        )
    has_objectness = anchors > 1 or probe.asked == "yolov5"
    first_score = 4 + has_objectness
    if first_score == rows.shape[1]:
        return "there is no column for a class's score"
    return Head(
        "yolov5" if has_objectness else "yolov8",
        Columns(name, 0, 4, transposed),
        *form,
        Columns(name, first_score, None, transposed),
        rows.shape[1] - first_score,
        Columns(name, 4, 5, transposed) if has_objectness else None,
    )


def _end_to_end(probe: _Probe) -> Head | str | None:
    """Rows of two corners, a score and a class, as from YOLOv10, YOLO26, or an export with suppression."""
    if not (names := probe.matrices(1)) or capacities(probe.graph.outputs[names[0]].shape)[2] != 6:
        return None
    (name,), metadata = names, probe.graph.metadata
    rows = probe.outputs[name][probe.outputs[name][:, 4] != 0]
    if not (_are_corners(rows) and _are_scores(rows[:, 4]) and np.allclose(rows[:, 5], np.rint(rows[:, 5]), atol=0.25)):
        return "its rows are not two corners, a score and a class"
    if probe.asked != "end-to-end" and not metadata.task:
        return "nothing says that its rows are left, top, right, bottom, score and class. If so, give --head end-to-end"
    is_normalized = _is_normalized(rows[:, :4]) if len(rows) else metadata.has_normalized_boxes
    return Head("end-to-end", Columns(name, 0, 4), "xyxy", is_normalized, Columns(name, 4, 5), classes=Columns(name, 5))


def _finest_grids(count: int, size: Size) -> Iterator[tuple[int, Array]]:
    """For each pyramid of grids with that many candidates: the anchors in a cell, and the first candidates' x and y."""
    for first, end in itertools.combinations(range(len(STRIDES) + 1), 2):
        levels = [[math.ceil(side / stride) for side in size] for stride in STRIDES[first:end]]
        anchors, spare = divmod(count, sum(map(math.prod, levels)))
        if not spare and anchors in (1, 3) and min(levels[0]) > 1:
            cells = (np.indices(levels[0][::-1])[::-1].reshape(2, -1).T + 0.5) * STRIDES[first]
            yield anchors, np.tile(cells, (anchors, 1))
            yield anchors, np.repeat(cells, anchors, 0)


def _box_form(rows: Array, cells: Array, size: Size) -> tuple[str, bool] | None:
    """The boxes' order, and whether they are normalized, if they follow the cells."""
    for is_normalized in False, True:
        slopes = _slopes(rows[:, :4], cells / size if is_normalized else cells)
        for order, second_pair in ("xywh", np.zeros((2, 2))), ("xyxy", np.eye(2)):
            if np.allclose(slopes, np.hstack([np.eye(2), second_pair]), atol=0.4):
                return order, is_normalized
    return None


def _slopes(rows: Array, cells: Array) -> Array:
    """How much each column grows with its cell's x, and with its y, by least squares."""
    centred = cells - cells.mean(0)
    return np.asarray(centred.T @ rows[: len(cells)] / (centred**2).sum(0)[:, None])


def _are_scores(values: Array) -> bool:
    return bool(((values >= -SCORE_SLACK) & (values <= 1 + SCORE_SLACK)).all())


def _are_corners(rows: Array) -> bool:
    return bool((rows[:, 2:4] >= rows[:, :2]).all(1).sum() >= 0.95 * len(rows))


def _is_normalized(coordinates: Array) -> bool:
    return bool(np.abs(coordinates).max() <= LARGEST_NORMALIZED)
