"""Non-maximum suppression, and the operators that read its padded rows of box indices."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..graph import FLOAT32, INT32, INT64, Array, Node, Op, TensorType, require
from ..sizes import least


@dataclass(frozen=True)
class SelectDetections(Op):
    """From boxes [N, 4] (top, left, bottom, right) and scores [rows, N]: box indices [rows, limit].

    For each row, boxes that score at least `min_score` are taken best first, ties by index, unless their
    intersection over union with one already taken exceeds `max_overlap`. Unused places hold -1.

    With boxes [sets, N, 4], each set serves an equal number of consecutive rows. A third input, of one element, takes
    the place of `max_overlap`. Boxes may have a fifth column, their class: then only those of one class compete.
    """

    limit: int
    min_score: float
    max_overlap: float

    def infer(self, *inputs: Node) -> TensorType:
        boxes, scores, *overlap = inputs
        sets = math.prod(boxes.shape[:-2])
        fits = scores.rank == 2 and boxes.shape[-2:] in ((scores.shape[1], 4), (scores.shape[1], 5))
        fits = fits and sets > 0 and scores.shape[0] % sets == 0
        require(fits, f"boxes {list(boxes.shape)} and scores {list(scores.shape)} do not fit each other")
        require(all(x.dtype == FLOAT32 for x in inputs), "its boxes, scores and thresholds must be float32")
        require([x.size for x in overlap] in ([], [1]), "its overlap threshold must be one number")
        require(least(self.limit) >= 0, f"it cannot keep {self.limit} boxes")
        return (scores.shape[0], self.limit), INT32

    def evaluate(self, *arrays: Array) -> Array:
        boxes, scores, *overlap = arrays
        max_overlap = np.float32(overlap[0].item() if overlap else self.max_overlap)
        sets = boxes.reshape(math.prod(boxes.shape[:-2]), *boxes.shape[-2:])
        chosen = np.full((len(scores), self.limit), -1, INT32)
        for index, row in enumerate(scores):
            picks = self._select(sets[index * len(sets) // len(scores)], row, max_overlap)
            chosen[index, : len(picks)] = picks
        return chosen

    def _select(self, boxes: Array, scores: Array, max_overlap: np.float32) -> list[int]:
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        left = np.flatnonzero(scores >= np.float32(self.min_score))
        left = left[np.argsort(-scores[left], kind="stable")]
        picks: list[int] = []
        while len(left) and len(picks) < self.limit:
            best, left = left[0], left[1:]
            picks.append(best)
            sides = np.minimum(boxes[best, 2:4], boxes[left, 2:4]) - np.maximum(boxes[best, :2], boxes[left, :2])
            shared = np.maximum(sides, 0).prod(1)
            overlap = shared / (areas[best] + areas[left] - shared)
            competes = (areas[best] > 0) & (areas[left] > 0) & (boxes[best, 4:] == boxes[left, 4:]).all(1)
            left = left[~(competes & (overlap > max_overlap))]
        return picks

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return replace(self, limit=change(self.limit))


def _before_padding(picks: Array) -> Array:
    return np.logical_and.accumulate(picks >= 0, -1)


@dataclass(frozen=True)
class CountDetections(Op):
    """For each row of box indices, how many come before the first negative one. The last axis goes."""

    def infer(self, *inputs: Node) -> TensorType:
        (picks,) = inputs
        require(picks.dtype == INT32 and picks.rank, f"{picks} is not rows of box indices")
        return picks.shape[:-1], INT32

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(_before_padding(arrays[0]).sum(-1))


@dataclass(frozen=True)
class ListDetections(Op):
    """From box indices [images, classes, limit]: the first `count` as rows of (image, class, box), and then zeros."""

    count: int

    def infer(self, *inputs: Node) -> TensorType:
        (picks,) = inputs
        fits = picks.dtype == INT32 and picks.rank == 3 and least(self.count) >= 0
        require(fits, f"cannot list {self.count} detections of {picks}")
        return (self.count, 3), INT64

    def evaluate(self, *arrays: Array) -> Array:
        (picks,) = arrays
        images, classes, places = np.nonzero(_before_padding(picks))
        rows = np.stack([images, classes, picks[images, classes, places]], 1)[: self.count]
        return np.pad(rows, [(0, self.count - len(rows)), (0, 0)])

    def with_sizes(self, change: Callable[[int], int]) -> Op:
        return ListDetections(change(self.count))
