"""Box decoding and non-maximum suppression. Outputs have a fixed size, and are padded with zeros."""

import math

from ...ir import builder, ops
from ...ir.graph import Node, apply, require
from ..lowerings import movement, suppression
from .call import OPERATORS, TfliteCall


@OPERATORS.add("TFLite_Detection_PostProcess", note="custom; fast and regular suppression")
def detection_postprocess(call: TfliteCall) -> list[Node]:
    encodings, predictions, class_count = (
        call.dequantized(0),
        call.dequantized(1),
        call.custom_option("num_classes", int),
    )
    require(encodings.rank == predictions.rank == 3 and encodings.shape[0] == 1, "it takes a batch of one image")
    background = predictions.shape[2] - class_count
    require(background in (0, 1), f"{predictions.shape[2]} scores do not fit {class_count} classes")
    y_scale, x_scale, height_scale, width_scale = (float(call.custom_option(f"{side}_scale", float)) for side in "yxhw")
    offsets = builder.narrow(movement.squeeze(encodings, [0]), 1, 0, 4)
    boxes = apply(ops.DecodeBoxes((y_scale, x_scale, height_scale, width_scale)), offsets, call.dequantized(2))
    scores = builder.narrow(movement.squeeze(predictions, [0]), 1, background, None)
    suppress = _suppress_each_class if call.custom_option("use_regular_nms", bool, False) else _suppress_across_classes
    selected, classes, their_scores = suppress(boxes, scores, call)

    rows = call.custom_option("max_detections", int) * call.custom_option("max_classes_per_detection", int)
    packed = apply(ops.PackDetections(rows), selected, boxes, classes, their_scores)
    corners, labels, confidences, count = movement.split(packed, 0, [4 * rows, rows, rows, 1])
    return [
        builder.reshape(corners, (1, rows, 4)),
        *(builder.reshape(x, (1, rows)) for x in (labels, confidences)),
        count,
    ]


def _select(boxes: Node, scores: Node, limit: int, call: TfliteCall) -> Node:
    thresholds = (float(call.custom_option(f"nms_{name}_threshold", float)) for name in ("score", "iou"))
    op = ops.SelectDetections(limit, *thresholds)
    return builder.reshape(apply(op, boxes, scores), [-1])


def _suppress_across_classes(boxes: Node, scores: Node, call: TfliteCall) -> tuple[Node, Node, Node]:
    """Ranks each box by its best score. Returns the boxes' indices, with the best classes and all scores of each."""
    count = call.custom_option("max_classes_per_detection", int)
    require(count <= scores.shape[1], f"it asks for {count} of {scores.shape[1]} classes for each box")
    best = builder.reshape(builder.reduce("max", scores, [1]), (1, -1))
    selected = _select(boxes, best, call.custom_option("max_detections", int), call)
    rows = builder.gather(scores, selected)
    return selected, apply(ops.TopK(count), rows), rows


def _suppress_each_class(boxes: Node, scores: Node, call: TfliteCall) -> tuple[Node, Node, Node]:
    """Suppresses within each class, and then keeps the best of the remaining boxes."""
    limit = min(call.custom_option("detections_per_class", int, 100), call.custom_option("max_detections", int))
    by_class = builder.transpose(scores, (1, 0))
    picks = builder.reshape(_select(boxes, by_class, limit, call), (1, -1, limit))
    count = min(call.custom_option("max_detections", int), picks.size)
    best, classes, _ = suppression.best_of_all_classes(picks, movement.unsqueeze(by_class, [0]), count)
    selected = builder.reshape(best, [-1])
    return selected, builder.reshape(classes, (-1, 1)), builder.gather(scores, selected)


@OPERATORS.add("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", note="no soft suppression")
def non_max_suppression(call: TfliteCall) -> list[Node]:
    """TFLite drops a box that is exactly at either threshold and SelectDetections keeps it, so both are nudged."""
    require(not call.has(5) or call.scalar(5, "sigma") == 0, "soft suppression is not supported")
    boxes, scores = suppression.ordered_corners(call.input(0)), call.input(1)
    require(boxes.rank == 2 and scores.rank == 1, f"it cannot take boxes {list(boxes.shape)} with {list(scores.shape)}")
    min_score = suppression.next_float(call.scalar(4, "score threshold"), math.inf)
    max_overlap = suppression.next_float(call.scalar(3, "overlap threshold"), -math.inf)
    op = ops.SelectDetections(call.integer(2, "output size"), min_score, max_overlap)
    picks = apply(op, boxes, movement.unsqueeze(scores, [0]))
    indices, kept_scores, count = suppression.padded_selection(picks, scores)
    return [indices, *([kept_scores] if call.has(5) else []), count]
