"""Non-maximum suppression, as the formats' variants of it share it."""

import math

import numpy as np

from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT32, Node, apply, constant, require
from ...ir.lengths import measure
from . import indexing, movement


def ordered_corners(boxes: Node) -> Node:
    """From any two opposite corners, on the last axis, to the least and the greatest."""
    require(boxes.shape[-1:] == (4,), f"its boxes must have 4 coordinates, but are {list(boxes.shape)}")
    first, second = movement.split(boxes, -1, 2)
    return builder.concat([builder.binary("min", first, second), builder.binary("max", first, second)], -1)


def corners_around_centres(boxes: Node) -> Node:
    """From a centre and two sides, on the last axis."""
    centres, sides = movement.split(boxes, -1, 2)
    halves = builder.mul(sides, 0.5)
    return builder.concat([builder.sub(centres, halves), builder.add(centres, halves)], -1)


def next_float(value: float, towards: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.nextafter(np.float32(value), np.float32(towards)))


def select_boxes(boxes: Node, scores: Node, limit: int, max_overlap: Node, score_above: Node | None) -> Node:
    """SelectDetections, with thresholds that may arrive at run time. A score must be above its threshold."""
    require(max_overlap.size == 1 and (not score_above or score_above.size == 1), "each threshold must be one number")
    min_score = -math.inf
    if score_above and score_above.data is not None:
        min_score = next_float(score_above.data.item(), math.inf)
    elif score_above:
        passes = builder.binary("less", builder.reshape(score_above, ()), scores)
        scores = builder.where(passes, scores, constant(math.nan, FLOAT32))
    if max_overlap.data is None:
        return apply(ops.SelectDetections(limit, min_score, 0.0), boxes, scores, max_overlap)
    overlap = float(max_overlap.data.item())
    require(0 <= overlap <= 1, f"its overlap threshold must be from 0 to 1, not {overlap}")
    return apply(ops.SelectDetections(limit, min_score, overlap), boxes, scores)


def detection_count(picks: Node) -> int:
    """How many boxes all the rows hold, as a length."""
    counts = apply(ops.CountDetections(), picks)
    total = counts if counts.size == 1 else builder.reduce("sum", counts, range(counts.rank))
    return measure(total, picks.size)


def is_found(picks: Node) -> Node:
    return builder.binary("less_equal", 0, picks)


def zeros_unless(found: Node, values: Node) -> Node:
    """The mask has the leading axes of the values."""
    mask = builder.reshape(found, found.shape + (1,) * (values.rank - found.rank))
    return builder.where(mask, values, constant(0, values.dtype))


def padded_selection(picks: Node, scores: Node) -> tuple[Node, Node, Node]:
    """From one row of box indices: the indices and their scores, both padded with zeros, and their count."""
    picks = builder.reshape(picks, [picks.size])
    kept_scores = zeros_unless(is_found(picks), builder.gather(scores, picks))
    return builder.clip(picks, 0), kept_scores, apply(ops.CountDetections(), picks)


def best_of_all_classes(picks: Node, scores: Node, count: int) -> tuple[Node, Node, Node]:
    """From box indices [images, classes, limit] and scores [images, classes, N]: the best `count` of each image.

    Returns their box indices, which are padded with -1, their classes and their scores.
    """
    images, classes, limit = picks.shape
    ranked = builder.where(is_found(picks), indexing.gather_elements(scores, picks, 2), constant(-math.inf, FLOAT32))
    best_scores, order = indexing.top_k(builder.reshape(ranked, (images, classes * limit)), count)
    boxes = indexing.gather_elements(builder.reshape(picks, (images, classes * limit)), order, 1)
    return boxes, builder.div(order, constant(limit, INT32)), best_scores
