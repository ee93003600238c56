"""Non-maximum suppression with an output of fixed size."""

from dataclasses import dataclass

import numpy as np

from ..graph import FLOAT32, INT32, Array, Node, Op, TensorType, require


@dataclass(frozen=True)
class SelectDetections(Op):
    """From boxes [N, 4] (top, left, bottom, right) and scores [classes, N]: box indices [classes, limit].

    For each class, boxes that score at least `min_score` are taken best first, ties by index, unless their
    intersection over union with one already taken exceeds `max_overlap`. Unused places hold -1.
    """

    limit: int
    min_score: float
    max_overlap: float

    def infer(self, *inputs: Node) -> TensorType:
        boxes, scores = inputs
        fits = scores.rank == 2 and boxes.shape == (scores.shape[1], 4) and boxes.dtype == scores.dtype == FLOAT32
        require(fits, f"boxes {list(boxes.shape)} and scores {list(scores.shape)} do not fit each other")
        return (scores.shape[0], self.limit), INT32

    def evaluate(self, *arrays: Array) -> Array:
        boxes, scores = arrays
        areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
        chosen = np.full((len(scores), self.limit), -1, INT32)
        for picks, row in zip(chosen, scores, strict=True):
            left = np.argsort(-row, kind="stable")
            left = left[row[left] >= np.float32(self.min_score)]
            for place in range(self.limit):
                if not len(left):
                    break
                picks[place], left = left[0], left[1:]
                best = boxes[picks[place]]
                sides = np.maximum(np.minimum(best[2:], boxes[left, 2:]) - np.maximum(best[:2], boxes[left, :2]), 0)
                shared = sides[:, 0] * sides[:, 1]
                overlap = shared / (areas[picks[place]] + areas[left] - shared)
                solid = (areas[picks[place]] > 0) & (areas[left] > 0)
                left = left[~(solid & (overlap > np.float32(self.max_overlap)))]
        return chosen
