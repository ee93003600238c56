"""The steps of a single-shot detector before and after its suppression."""

from dataclasses import dataclass

import numpy as np

from ..graph import FLOAT32, INT32, Array, Node, Op, TensorType, require


@dataclass(frozen=True)
class DecodeBoxes(Op):
    """From offsets and anchors [N, 4], both as (centre y, centre x, height, width): top, left, bottom and right.

    Each offset is first divided by its scale. A centre's is then in units of the anchor's size, and a size's is the
    logarithm of its ratio to the anchor's.
    """

    scales: tuple[float, float, float, float]

    def infer(self, *inputs: Node) -> TensorType:
        offsets, anchors = inputs
        fits = offsets.shape == anchors.shape and offsets.shape[1:] == (4,)
        require(fits and offsets.dtype == anchors.dtype == FLOAT32, f"{offsets} and {anchors} do not fit each other")
        return offsets.shape, FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        offsets, anchors = arrays
        scaled, sizes = offsets / np.array(self.scales, FLOAT32), anchors[:, 2:]
        centres, halves = scaled[:, :2] * sizes + anchors[:, :2], np.exp(scaled[:, 2:]) * (sizes / 2)
        return np.concatenate([centres - halves, centres + halves], 1)


@dataclass(frozen=True)
class PackDetections(Op):
    """A detector's four results end to end: `rows` boxes, classes and scores, padded with zeros, and the count.

    It takes box indices [K], the boxes [N, 4], and for each index its classes [K, M] and all its scores [K, classes].
    Each index before the first negative one is counted once, and gives a row for each of its classes. An index or a
    class that is out of range is clamped.
    """

    rows: int

    def infer(self, *inputs: Node) -> TensorType:
        picks, boxes, classes, scores = inputs
        kinds = [(x.dtype, x.rank) for x in inputs] == [(INT32, 1), (FLOAT32, 2), (INT32, 2), (FLOAT32, 2)]
        fits = kinds and boxes.shape[1] == 4 and picks.size == classes.shape[0] == scores.shape[0]
        fits = fits and boxes.size > 0 and scores.shape[1] > 0 and classes.size <= self.rows
        require(fits, f"{picks}, {boxes}, {classes} and {scores} do not make {self.rows} detections")
        return (6 * self.rows + 1,), FLOAT32

    def evaluate(self, *arrays: Array) -> Array:
        picks, boxes, classes, scores = arrays
        count = np.logical_and.accumulate(picks >= 0).sum()
        labels = classes[:count].clip(0, scores.shape[1] - 1)
        corners = boxes.take(picks[:count], 0, mode="clip").repeat(classes.shape[1], 0)
        parts = (corners, 4), (labels, 1), (np.take_along_axis(scores[:count], labels, 1), 1)
        return np.concatenate([*(np.pad(x.ravel(), (0, width * self.rows - x.size)) for x, width in parts), [count]])
