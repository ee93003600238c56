"""Non-maximum suppression."""

import numpy as np

from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT32, Node, apply, constant, require
from ...ir.sizes import capacity, minimum
from ..core.values import Results
from ..lowerings import counts, indexing, movement, suppression
from .call import OPERATORS, GraphDefCall


@OPERATORS.add("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3", "NonMaxSuppressionV4")
@OPERATORS.add("NonMaxSuppressionV5", note="No soft suppression.")
def non_max_suppression(call: GraphDefCall) -> Results:
    is_v5 = call.kind.endswith("V5")
    if is_v5:
        require(call.scalar(5, "sigma") == 0, "soft suppression is not supported. Export it with soft_nms_sigma=0")
    boxes, scores = builder.widened(call.input(0)), call.input(1)
    require(boxes.rank == 2 and scores.rank == 1, f"it cannot take boxes {list(boxes.shape)} with {list(scores.shape)}")
    is_padded = call.attribute("pad_to_max_output_size", bool, False)
    if is_padded:
        limit = call.integer(2, "output size")
    else:
        limit = minimum(counts.one_count(call.input(2), "output size", scores.size), scores.size)
    overlap = call.optional(3) or constant(call.attribute("iou_threshold", float, 0.5), FLOAT32)
    score_above = call.optional(4) or constant(np.finfo(FLOAT32).min)
    row = builder.reshape(builder.widened(scores), (1, scores.size))
    corners = suppression.ordered_corners(boxes)
    picks = suppression.select_boxes(corners, row, limit, builder.widened(overlap), builder.widened(score_above))
    if is_padded:
        indices, kept_scores, count = suppression.padded_selection(picks, scores)
    else:
        length = minimum(suppression.detection_count(picks), limit)
        indices = builder.narrow(builder.reshape(picks, [limit]), 0, 0, length)
        kept_scores, count = builder.gather(scores, indices), constant(length, INT32)
    return [indices, kept_scores, count] if is_v5 else [indices, count]


@OPERATORS.add("CombinedNonMaxSuppression")
def combined_non_max_suppression(call: GraphDefCall) -> Results:
    """Boxes are [images, N, 1 or classes, 4] and scores [images, N, classes]. The outputs are padded with zeros."""
    boxes, scores = call.input(0), call.input(1)
    fits = scores.rank == 3 and boxes.shape in [(*scores.shape[:2], sets, 4) for sets in (1, scores.shape[2])]
    require(fits and scores.size, f"boxes {list(boxes.shape)} and scores {list(scores.shape)} do not fit each other")
    (images, box_count, classes), sets = scores.shape, boxes.shape[2]
    per_class, total = call.integer(2, "size for each class"), call.integer(3, "total size")
    require(per_class > 0 and total > 0, f"its output sizes must be positive, not {per_class} and {total}")
    if call.attribute("pad_per_class", bool, False):
        total = min(total, per_class * classes)
    limit = min(per_class, total, capacity(box_count))
    by_class = builder.transpose(scores, (0, 2, 1))
    corners = suppression.ordered_corners(builder.transpose(boxes, (0, 2, 1, 3)))
    rows = builder.reshape(by_class, (images * classes, box_count))
    picks = suppression.select_boxes(corners, rows, limit, call.input(4), call.input(5))
    best, labels, best_scores = suppression.best_of_all_classes(
        builder.reshape(picks, (images, classes, limit)), by_class, min(total, classes * limit)
    )
    places = movement.stack([best, labels if sets != 1 else movement.filled(best.shape, 0, INT32)], -1)
    best_boxes = indexing.gather_nd(boxes, places, batch_axes=1)
    if call.attribute("clip_boxes", bool, True):
        best_boxes = builder.clip(best_boxes, 0, 1)

    def padded(values: Node) -> Node:
        kept = suppression.zeros_unless(found, builder.cast(values, FLOAT32))
        return builder.pad(kept, [(0, 0), (0, total - best.shape[1]), (0, 0)][: kept.rank])

    found = suppression.is_found(best)
    return [padded(best_boxes), padded(best_scores), padded(labels), apply(ops.CountDetections(), best)]
