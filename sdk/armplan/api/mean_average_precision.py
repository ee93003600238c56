"""COCO's mean average precision (mAP) of a detector, measured where it will run."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from armplan_compiler.adapters.adapter import notify_if_cropped
from armplan_compiler.errors import UsageError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.labels import fit_labels
from armplan_compiler.ir.metadata import Detection
from armplan_compiler.ir.preprocessing import Preprocessing, Size
from armplan_compiler.quantizer.samples import evenly_spaced
from armplan_runtime.meaning import DETECTION, Prediction

from ..data.annotations import AnnotatedPicture, Annotations
from ..data.images import ImageInput
from ..data.label_file import read_labels
from ..data.labels import LabelledData
from ..listener import Listener
from ..reports.types import DetectionEvaluation, DetectionScore
from .job import Job
from .model import Model
from .predictions import in_picture
from .remote_model import RemoteModel
from .sharing import Boards

MIN_SCORE = 0.001
"""Average precision needs the whole curve, down to the least likely boxes."""

DETECTIONS_PER_PICTURE = 100
PROGRESS_INTERVAL = 20


NamedJob: TypeAlias = tuple[str, Job, Preprocessing | None]


def detecting(source: Model | Path | str) -> Model | Path | str:
    """A bundle keeps the thresholds that it was compiled with."""
    if not isinstance(source, Model):
        return source
    detection = source.options.detection.over(Detection(min_score=MIN_SCORE))
    return Model(*source.files, options=replace(source.options, detect=True, detection=detection))


def score_detectors(
    jobs: Sequence[NamedJob], truth: Annotations, data: LabelledData, listener: Listener, boards: Boards
) -> DetectionEvaluation:
    pictures = [
        truth.pictures[index] for index in evenly_spaced(range(len(truth.pictures)), data.limit or len(truth.pictures))
    ]
    if not (boxes := sum(not annotation.is_crowd for picture in pictures for annotation in picture.annotations)):
        raise UsageError(f"none of the {len(pictures)} chosen images has a box to find. Raise --limit.")
    scores = (_score(job, pictures, truth, data, listener, boards) for job in jobs)
    return DetectionEvaluation(len(pictures), boxes, tuple(scores))


def _score(
    named: NamedJob,
    pictures: Sequence[AnnotatedPicture],
    truth: Annotations,
    data: LabelledData,
    listener: Listener,
    boards: Boards,
) -> DetectionScore:
    name, job, preprocessing = named
    if not job.meaning or job.meaning.task != DETECTION:
        raise UsageError(
            f"the data has boxes, but {name} gives none. Compile it with --detect --min-score {MIN_SCORE}."
        )
    image = ImageInput.of(job.inputs, preprocessing, listener)
    labels = fit_labels(read_labels(Path(data.classes)), len(job.labels) or None) if data.classes else job.labels
    classes = truth.classes(labels, data.label_offset)
    sizes: list[Size] = [(0, 0)] * len(pictures)

    def inputs(share: Sequence[int], listener: Listener) -> Iterator[dict[str, Array]]:
        for done, index in enumerate(share):
            if done % PROGRESS_INTERVAL == 0:
                listener.step(f"Scoring {name}: image {done + 1} of {len(share)}")
            picture = image.reader.read(pictures[index].file)
            _require_same_shape(pictures[index], picture.size)
            sizes[index] = picture.size
            yield {image.tensor.name: image.from_picture(picture)}

    def detect(model: RemoteModel, share: Sequence[int], listener: Listener) -> Iterator[list[Prediction]]:
        return map(model.predictions, model.run_many(inputs(share, listener), independent=True))

    found = boards.map(job, range(len(pictures)), detect)
    notify_if_cropped(image.preprocessing, sizes[0], image.layout.size, listener.warn)
    placed = [in_picture(predictions, image.fit(size)) for predictions, size in zip(found, sizes, strict=True)]
    precision = _precision(_true_boxes(pictures, sizes, classes), _found_boxes(placed), len(pictures))
    return DetectionScore(name, *(float(x[x >= 0].mean()) for x in (precision, precision[0], precision[5])))


def _require_same_shape(annotated: AnnotatedPicture, size: Size) -> None:
    """A picture that was resized after it was labelled still fits its boxes. One that was turned or cut does not."""
    if annotated.size and annotated.size != (1, 1):
        (width, height), (found_width, found_height) = annotated.size, size
        if not math.isclose(width / height, found_width / found_height, rel_tol=0.02):
            raise UsageError(
                f"{annotated.file} is {found_width}x{found_height} when turned upright, but its boxes are for "
                f"{width:g}x{height:g}. Give the images that were labelled, or remove their EXIF rotation."
            )


def _true_boxes(
    pictures: Sequence[AnnotatedPicture], sizes: Sequence[Size], classes: Mapping[int, int]
) -> Iterator[dict[str, Any]]:
    for index, (picture, size) in enumerate(zip(pictures, sizes, strict=True)):
        gains = [side / unit for side, unit in zip(size, picture.size or size, strict=True)] * 2
        for category, box, is_crowd in picture.annotations:
            bbox = [number * gain for number, gain in zip(box, gains, strict=True)]
            yield {"image_id": index, "category_id": classes[category], "bbox": bbox, "iscrowd": int(is_crowd)}


def _found_boxes(found: Sequence[Sequence[Prediction]]) -> Iterator[dict[str, Any]]:
    for index, predictions in enumerate(found):
        for prediction in predictions:
            assert prediction.box
            left, top, right, bottom = prediction.box
            bbox = [left, top, right - left, bottom - top]
            yield {"image_id": index, "category_id": prediction.class_index, "bbox": bbox, "score": prediction.score}


def _precision(true: Iterator[dict[str, Any]], found: Iterator[dict[str, Any]], picture_count: int) -> Array:
    """By overlap threshold, from 0.5 to 0.95, and then by recall and class. A class with no true box has -1."""

    def indexed(boxes: Iterator[dict[str, Any]]) -> COCO:
        # pycocotools takes the id 0 to mean no match.
        entries = [box | {"id": number, "area": math.prod(box["bbox"][2:])} for number, box in enumerate(boxes, 1)]
        dataset: Any = {
            "images": [{"id": index} for index in range(picture_count)],
            "categories": [{"id": category} for category in {entry["category_id"] for entry in entries}],
            "annotations": entries,
        }
        coco = COCO()
        coco.dataset = dataset
        coco.createIndex()
        return coco

    with redirect_stdout(io.StringIO()):
        metric = COCOeval(indexed(true), indexed(found), "bbox")
        metric.params.areaRng, metric.params.maxDets = metric.params.areaRng[:1], [DETECTIONS_PER_PICTURE]
        metric.evaluate()
        metric.accumulate()
    precision: Array = metric.eval["precision"]
    return precision
