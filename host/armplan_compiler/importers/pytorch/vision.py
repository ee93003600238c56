"""torchvision's own layers."""

from ...ir.graph import Node
from ..core.checks import with_rank
from ..lowerings.deformable import deformable_convolution
from ..lowerings.roi_align import roi_align_rows
from ..lowerings.windows import channels_first, channels_last
from .call import operator
from .layers import window_over


@operator("torchvision.roi_align")
def roi_align(
    x: Node, rois: Node, spatial_scale: float, pooled_height: int, pooled_width: int, sampling_ratio: int, aligned: bool
) -> Node:
    size = pooled_height, pooled_width
    return channels_first(roi_align_rows(channels_last(x), rois, size, spatial_scale, sampling_ratio, aligned))


@operator("torchvision.deform_conv2d")
def deform_conv2d(
    x: Node,
    weight: Node,
    offset: Node,
    mask: Node,
    bias: Node,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Node:
    image, filters, offsets = (channels_last(with_rank(part, 4)) for part in (x, weight, offset))
    window = window_over(image, filters.shape[1:3], [stride_h, stride_w], [pad_h, pad_w], [dilation_h, dilation_w])
    factors = channels_last(mask) if use_mask else None
    return channels_first(deformable_convolution(image, filters, bias, offsets, factors, window, groups, offset_groups))
