"""Box decoding and non-maximum suppression. Outputs have a fixed size, and are padded with zeros."""

import numpy as np

from ...ir import build, ops
from ...ir.graph import FLOAT32, INT32, Node, apply, constant, require
from ..lowerings import indexing, movement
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
    boxes = _decode_boxes(movement.squeeze(encodings, [0]), call.dequantized(2), call)
    scores = build.narrow(movement.squeeze(predictions, [0]), 1, background, None)
    suppress = _suppress_each_class if call.custom_option("use_regular_nms", bool, False) else _suppress_across_classes
    selected, classes, confidences = suppress(boxes, scores, call)

    found = _is_found(selected)
    capacity = call.custom_option("max_detections", int) * call.custom_option("max_classes_per_detection", int)

    def padded_rows(values: Node, width: int) -> Node:
        kept = build.where(build.reshape(found, (-1, 1, 1)), build.cast(values, FLOAT32), constant(0, FLOAT32))
        rows = build.reshape(kept, (1, -1, width))
        return build.pad(rows, [(0, 0), (0, capacity - rows.shape[1]), (0, 0)])

    corners = build.gather(boxes, build.broadcast(build.reshape(selected, (-1, 1)), classes.shape))
    numbers = [
        build.reshape(padded_rows(movement.unsqueeze(part, [-1]), 1), (1, -1)) for part in (classes, confidences)
    ]
    return [padded_rows(corners, 4), *numbers, build.reduce("sum", build.cast(found, FLOAT32), [0])]


def _decode_boxes(encodings: Node, anchors: Node, call: TfliteCall) -> Node:
    """Turns offsets from anchors, both given as (centre y, centre x, height, width), into corners."""
    scaled = build.div(
        build.narrow(encodings, 1, 0, 4), [call.custom_option(f"{side}_scale", float) for side in "yxhw"]
    )
    (shifts, log_scales), (anchor_centres, anchor_sizes) = movement.split(scaled, 1, 2), movement.split(anchors, 1, 2)
    centres = build.add(build.mul(shifts, anchor_sizes), anchor_centres)
    halves = build.mul(build.unary("exp", log_scales), build.mul(anchor_sizes, 0.5))
    return build.concat([build.sub(centres, halves), build.add(centres, halves)], 1)


def _select(boxes: Node, scores: Node, limit: int, call: TfliteCall) -> Node:
    thresholds = (float(call.custom_option(f"nms_{name}_threshold", float)) for name in ("score", "iou"))
    op = ops.SelectDetections(limit, *thresholds)
    return build.reshape(apply(op, boxes, scores), [-1])


def _is_found(selected: Node) -> Node:
    return build.binary("less_equal", 0, selected)


def _suppress_across_classes(boxes: Node, scores: Node, call: TfliteCall) -> tuple[Node, Node, Node]:
    """Ranks each box by its best score. Returns the boxes' indices, and a row of classes and of scores for each."""
    count = call.custom_option("max_classes_per_detection", int)
    require(count <= scores.shape[1], f"it asks for {count} of {scores.shape[1]} classes for each box")
    best = build.reshape(build.reduce("max", scores, [1]), (1, -1))
    selected = _select(boxes, best, call.custom_option("max_detections", int), call)
    confidences, classes = indexing.top_k(build.gather(scores, selected), count)
    return selected, classes, confidences


def _suppress_each_class(boxes: Node, scores: Node, call: TfliteCall) -> tuple[Node, Node, Node]:
    """Suppresses within each class, and then keeps the best of the remaining boxes."""
    limit = min(call.custom_option("detections_per_class", int, 100), call.custom_option("max_detections", int))
    by_class = build.transpose(scores, (1, 0))
    selected = _select(boxes, by_class, limit, call)
    picked = build.reshape(indexing.gather_elements(by_class, build.reshape(selected, (-1, limit)), 1), [-1])
    ranked = build.where(_is_found(selected), picked, constant(-np.inf, FLOAT32))
    confidences, order = indexing.top_k(ranked, min(call.custom_option("max_detections", int), selected.size))
    classes, confidences = (build.reshape(part, (-1, 1)) for part in (build.div(order, limit), confidences))
    return build.gather(selected, order), classes, confidences


@OPERATORS.add("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", note="no soft suppression")
def non_max_suppression(call: TfliteCall) -> list[Node]:
    """TFLite drops a box that is exactly at either threshold and SelectDetections keeps it, so both are nudged."""
    require(not call.has(5) or call.scalar(5, "sigma") == 0, "soft suppression is not supported")
    first, second = movement.split(call.input(0), 1, 2)
    boxes = build.concat([build.binary("min", first, second), build.binary("max", first, second)], 1)
    min_score = np.nextafter(np.float32(call.scalar(4, "score threshold")), np.float32(np.inf)).item()
    max_overlap = np.nextafter(np.float32(call.scalar(3, "overlap threshold")), np.float32(-np.inf)).item()
    op = ops.SelectDetections(call.integer(2, "output size"), min_score, max_overlap)
    selected = build.reshape(apply(op, boxes, build.reshape(call.input(1), (1, -1))), [-1])
    found = _is_found(selected)
    scores = build.where(found, build.gather(call.input(1), selected), constant(0, FLOAT32))
    count = build.reduce("sum", build.cast(found, INT32), [0], keep_axes=False)
    return [build.clip(selected, 0), *([scores] if call.has(5) else []), count]
