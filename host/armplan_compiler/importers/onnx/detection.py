"""Non-maximum suppression, and pooling from the boxes that it keeps."""

from ...ir import builder, ops
from ...ir.graph import FLOAT32, INT64, Node, apply, constant, require
from ...ir.sizes import maximum, minimum
from ..lowerings import counts, movement, suppression
from ..lowerings.roi_align import roi_align
from ..lowerings.windows import channels_first, channels_last
from .call import OPERATORS, OnnxCall


@OPERATORS.add("NonMaxSuppression")
def non_max_suppression(call: OnnxCall) -> Node:
    boxes, scores = call.input(0), call.input(1)
    fits = scores.rank == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    require(fits, f"boxes {list(boxes.shape)} and scores {list(scores.shape)} do not fit each other")
    images, classes, box_count = scores.shape
    most = counts.one_count(call.input(2), "number of boxes for each class", box_count) if call.has(2) else 0
    limit = minimum(maximum(most, 0), box_count)
    if not limit or not scores.size:
        return movement.filled((0, 3), 0, INT64)
    has_centres = call.enum_attribute("center_point_box", 0, 1)
    corners = suppression.corners_around_centres(boxes) if has_centres else suppression.ordered_corners(boxes)
    rows, max_overlap = builder.reshape(scores, (images * classes, box_count)), call.optional(3) or constant(0, FLOAT32)
    picks = suppression.select_boxes(corners, rows, limit, max_overlap, call.optional(4))
    count = suppression.detection_count(picks)
    return apply(ops.ListDetections(count), builder.reshape(picks, (images, classes, limit)))


@OPERATORS.add("RoiAlign", note="the mode `max` needs a sampling ratio")
def roi_align_(call: OnnxCall) -> Node:
    size = call.attribute("output_height"), call.attribute("output_width")
    sampling = call.attribute("spatial_scale"), call.attribute("sampling_ratio")
    rule = call.enum_attribute("coordinate_transformation_mode", "output_half_pixel", "half_pixel")
    function = "mean" if call.enum_attribute("mode", "avg", "max") == "avg" else "max"
    image, boxes, images = channels_last(call.input(0)), call.input(1), call.input(2)
    return channels_first(roi_align(image, boxes, images, size, *sampling, rule == "half_pixel", function))
