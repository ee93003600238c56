"""Non-maximum suppression with the steps around it, and finding the true elements of a mask."""

import math

from ....ir import ops
from ....ir.sizes import capacity, minimum
from ....schedule.kernel import Call, CallSite, Cost
from .rows import any_axis, row, to_float32

HEAP_ENTRY_BYTES = 16
FOUR_BOXES_BYTES = 96


def _select_detections(op: ops.SelectDetections, site: CallSite) -> Call:
    boxes, scores, *overlap = site.node.inputs
    rows, count = scores.shape
    fields = {
        "boxes": count,
        "columns": boxes.shape[-1],
        "limit": op.limit,
        "rows_per_set": rows // math.prod(boxes.shape[:-2]),
        "min_score": to_float32(op.min_score),
        "max_overlap": to_float32(op.max_overlap),
        "overlap_is_input": bool(overlap),
    }
    return Call("ap_select_detections", "suppression.h", "ap_select_detections_layer", fields, rows)


def _select_detections_cost(op: ops.SelectDetections, site: CallSite) -> Cost:
    scores = site.node.inputs[1]
    count = scores.shape[1]
    scratch_bytes = HEAP_ENTRY_BYTES * count + FOUR_BOXES_BYTES * ((minimum(op.limit, count) + 3) // 4)
    return Cost(2 * capacity(scores.size), scratch_bytes=capacity(scratch_bytes))


def _count_detections(op: ops.CountDetections, site: CallSite) -> Call:
    fields = {"limit": site.node.inputs[0].shape[-1]}
    return Call("ap_count_detections", "suppression.h", "ap_count_detections_layer", fields, site.node.size)


def _list_detections(op: ops.ListDetections, site: CallSite) -> Call:
    images, classes, limit = site.node.inputs[0].shape
    fields = {"images": images, "classes": classes, "limit": limit, "count": op.count}
    return Call("ap_list_detections", "suppression.h", "ap_list_detections_layer", fields)


def _decode_boxes(op: ops.DecodeBoxes, site: CallSite) -> Call:
    fields = {"scales": [to_float32(scale) for scale in op.scales]}
    return Call("ap_decode_boxes", "detection.h", "ap_decode_boxes_layer", fields, site.node.shape[0])


def _pack_detections(op: ops.PackDetections, site: CallSite) -> Call:
    _, boxes, classes, scores = (x.shape for x in site.node.inputs)
    fields = {"picks": classes[0], "boxes": boxes[0], "classes": scores[1], "classes_per_pick": classes[1]}
    return Call("ap_pack_detections", "detection.h", "ap_pack_detections_layer", fields | {"rows": op.rows})


def _count_non_zero(op: ops.CountNonZero, site: CallSite) -> Call:
    return Call("ap_count_non_zero", "compaction.h", "ap_mask_layer", {"length": site.node.inputs[0].size})


def _non_zero(op: ops.NonZero, site: CallSite) -> Call:
    return Call("ap_non_zero", "compaction.h", "ap_mask_layer", {"length": site.node.inputs[0].size, "count": op.count})


KERNELS = [
    row(ops.SelectDetections, _select_detections, cost=_select_detections_cost, honours_lengths=any_axis),
    row(ops.CountDetections, _count_detections, honours_lengths=any_axis),
    row(ops.ListDetections, _list_detections, honours_lengths=any_axis),
    row(ops.DecodeBoxes, _decode_boxes, honours_lengths=any_axis),
    row(ops.PackDetections, _pack_detections, honours_lengths=any_axis),
    row(ops.CountNonZero, _count_non_zero, honours_lengths=any_axis),
    row(ops.NonZero, _non_zero, honours_lengths=any_axis),
]
