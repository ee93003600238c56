"""Max pooling with indices, and its gradients, which decoders use to unpool."""

import math

import numpy as np

from ...ir import builder
from ...ir.graph import INT32, INT64, Node, require
from ..core.checks import with_rank
from ..lowerings import windows
from ..lowerings.pool_indices import max_indices, plane_starts, window_taps
from ..lowerings.scatter import sum_into_rows
from .call import OPERATORS, GraphDefCall
from .layers import pool_window


def _pooled_with_offsets(image: Node, window: list[windows.WindowDimension]) -> tuple[Node, Node]:
    """The offsets are into each image of the batch, with its channels last."""
    pooled, channels = windows.max_pool(with_rank(image, 4), window), image.shape[-1]
    pixels = max_indices(image, pooled, window_taps(image, window))
    return pooled, builder.add(builder.mul(pixels, channels), builder.arange(channels))


def _across_batch(offsets: Node, image: Node) -> Node:
    starts = plane_starts(image.shape[:1], 3, math.prod(image.shape[1:]))
    return offsets if image.shape[0] == 1 else builder.add(offsets, starts)


def _spread(values: Node, offsets: Node, image: Node) -> Node:
    require(values.shape == offsets.shape, f"its values {list(values.shape)} do not fit {list(offsets.shape)}")
    return builder.reshape(sum_into_rows(values, offsets, [image.size]), image.shape)


@OPERATORS.add("MaxPoolWithArgmax")
def max_pool_with_argmax(call: GraphDefCall) -> list[Node]:
    image = call.input(0)
    pooled, offsets = _pooled_with_offsets(image, pool_window(call, image))
    if call.attribute("include_batch_in_index", bool, False):
        offsets = _across_batch(offsets, image)
    return [pooled, builder.cast(offsets, call.attribute("Targmax", np.dtype, INT64))]


@OPERATORS.add("MaxPoolGradWithArgmax")
def max_pool_grad_with_argmax(call: GraphDefCall) -> Node:
    image, values, offsets = with_rank(call.input(0), 4), call.input(1), builder.cast(call.input(2), INT32)
    has_batch = call.attribute("include_batch_in_index", bool, False)
    return _spread(values, offsets if has_batch else _across_batch(offsets, image), image)


@OPERATORS.add("MaxPoolGrad", "MaxPoolGradV2")
def max_pool_grad(call: GraphDefCall) -> Node:
    image = call.image(0)
    _, offsets = _pooled_with_offsets(image, pool_window(call, image, first_setting=3))
    return call.to_source_layout(_spread(call.image(2), _across_batch(offsets, image), image))
