"""What a plan's outputs mean: a classifier's scores, or a detector's boxes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Mapping, Sequence

import numpy as np

from .tensors import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

CLASSIFICATION, DETECTION = "classification", "detection"
TOP_CLASSES = 5


@dataclass(frozen=True)
class Prediction:
    class_index: int
    label: str | None
    score: float
    box: tuple[float, float, float, float] | None = None
    """A detection's left, top, right and bottom, in pixels."""


@dataclass(frozen=True)
class Meaning:
    """Names the outputs. A classifier has one score for each class, and a detector has one row for each detection."""

    task: str
    scores: str
    boxes: str | None = None
    classes: str | None = None

    @staticmethod
    def from_json(fields: Mapping[str, Any] | None) -> Meaning | None:
        return None if fields is None else Meaning(**fields)

    def predictions(
        self,
        outputs: Mapping[str, NDArray[Any]],
        tensors: Mapping[str, Tensor],
        labels: Sequence[str],
        most: int | None = None,
    ) -> list[Prediction]:
        """The best first. By default, a classifier's top five, or all of a detector's detections."""

        def prediction(index: int, score: float, box: Any = None) -> Prediction:
            return Prediction(index, (labels[index] or None) if 0 <= index < len(labels) else None, score, box)

        scores, tensor = outputs[self.scores].astype(np.float32).ravel(), tensors[self.scores]
        if tensor.scale is not None:
            scores = (scores - np.float32(tensor.zero_point)) * np.float32(tensor.scale)
        if self.boxes is None or self.classes is None:
            best = np.argsort(-scores, kind="stable")[: TOP_CLASSES if most is None else most]
            return [prediction(index, float(scores[index])) for index in best.tolist() if not np.isnan(scores[index])]
        boxes = map(tuple, outputs[self.boxes].tolist())
        return list(map(prediction, outputs[self.classes].tolist(), scores.tolist(), boxes))[:most]


def require_meaning(meaning: Meaning | None) -> Meaning:
    if meaning is None:
        raise ValueError("the plan does not say what its outputs mean. Compile it with --labels or --detect.")
    return meaning
