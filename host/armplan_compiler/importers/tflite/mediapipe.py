"""MediaPipe's custom layers. Their options are TFLite's C structs, written out as they lie in memory."""

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT32, Node, constant, require
from ..core.checks import look_up, positive, with_rank
from ..lowerings import convolution, indexing, movement, windows
from ..lowerings.windows import Padding, WindowDimension
from .call import OPERATORS, TfliteCall, activation

NOTE = "MediaPipe"
PADDINGS: dict[int, Padding] = {1: "same", 2: "valid"}


@OPERATORS.add("Convolution2DTransposeBias", note=NOTE)
def convolution_2d_transpose_bias(call: TfliteCall) -> Node:
    padding, stride_x, stride_y = call.custom_integers(3)
    x, weights = with_rank(call.dequantized(0), 4), with_rank(call.weights(1), 4)
    is_same = look_up(PADDINGS, padding, "padding") == "same"
    window, sizes = [], []
    for length, size, stride in zip(x.shape[1:3], weights.shape[1:3], (stride_y, stride_x), strict=True):
        cropped = max(size - (length - 1) % positive(stride, "stride") - 1, 0) if is_same else 0
        window.append(WindowDimension(size, stride, before=cropped // 2, after=cropped - cropped // 2))
        sizes.append(convolution.transposed_length(window[-1], length))
    return convolution.transposed_convolution(x, weights, call.bias(2), window, sizes)


def _pool_options(call: TfliteCall) -> tuple[list[WindowDimension], int]:
    """Returns the window and the fused activation."""
    padding, stride_x, stride_y, width, height, fused = call.custom_integers(6)
    rule = look_up(PADDINGS, padding, "padding")
    return windows.window_dimensions(call.input(0), (height, width), (stride_y, stride_x), padding=rule), fused


@OPERATORS.add("MaxPoolingWithArgmax2D", note=NOTE)
def max_pooling_with_argmax_2d(call: TfliteCall) -> list[Node]:
    """An index is the maximum's row-major position in its window, as a float with 0.1 added."""
    x, (window, fused) = call.dequantized(0), _pool_options(call)
    pooled = windows.max_pool(x, window)
    padded = builder.pad(x, [(0, 0), *((dim.before, dim.after) for dim in window), (0, 0)], -np.inf)
    taps = []
    for offsets in np.ndindex(*(dim.size for dim in window)):
        axes = zip(offsets, pooled.shape[1:3], window, strict=True)
        slices = (slice(at, at + count * dim.stride, dim.stride) for at, count, dim in axes)
        taps.append(builder.select(padded, slice(None), *slices))
    return [activation(fused)(pooled), builder.add(indexing.arg_max(movement.stack(taps, 0), 0, FLOAT32), 0.1)]


@OPERATORS.add("MaxUnpooling2D", note=f"{NOTE}; strides equal to the window")
def max_unpooling_2d(call: TfliteCall) -> Node:
    x, ((rows, columns), _) = call.dequantized(0), _pool_options(call)
    require((rows.size, columns.size) == (rows.stride, columns.stride), "its strides must equal its window")
    batch, height, width, channels = x.shape
    values, indices = (movement.unsqueeze(part, [2, 4]) for part in (x, builder.cast(call.input(1), INT32)))
    limits.require_tensor((*x.shape, rows.size, columns.size))
    positions = np.arange(rows.size * columns.size).reshape(rows.size, 1, columns.size, 1)
    blocks = builder.where(builder.binary("equal", indices, positions), values, constant(0, x.dtype))
    return builder.reshape(blocks, (batch, height * rows.size, width * columns.size, channels))
