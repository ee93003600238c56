"""2-D convolutions whose weights are computed at run time.

The graph's Conv packs its weights when compiling. MatMul packs its second operand in each run, and a depthwise
correlation needs no packing.
"""

import functools

from ... import limits
from ...ir import builder, ops
from ...ir.graph import Node, apply, require
from ...ir.sizes import capacity
from .movement import squeeze, unsqueeze
from .windows import WindowDimension, image_window


def convolve_computed(x: Node, weights: Node, rows: WindowDimension, columns: WindowDimension, groups: int) -> Node:
    """The image is channels-last, and the weights are [outputs, height, width, inputs per group]."""
    outputs, _, _, depth = weights.shape
    fits = weights.size and groups > 0 and x.shape[3] == groups * depth and outputs % groups == 0
    require(fits, f"weights {list(weights.shape)} in {groups} groups do not fit {list(x.shape)}")
    require(x.dtype.kind == weights.dtype.kind == "f", f"cannot convolve {x.dtype} with {weights.dtype}")
    image = builder.pad(builder.widened(x), [(0, 0), *((dim.before, dim.after) for dim in (rows, columns)), (0, 0)])
    window = image_window(*(WindowDimension(dim.size, dim.stride, dim.dilation) for dim in (rows, columns)))
    if depth == 1:
        return builder.cast(_depthwise(image, builder.widened(weights), window), x.dtype)

    shape = window.output_shape(image.shape, outputs)
    images = builder.move_axis(builder.reshape(image, (*image.shape[:3], groups, depth)), 3, 0)
    filters = builder.reshape(builder.widened(weights), (groups, outputs // groups, *weights.shape[1:]))
    has_few_outputs = capacity(2 * rows.size * outputs) <= capacity(x.shape[3]) and window.strides == (1, 1)
    convolve = _multiply_then_shift if has_few_outputs and columns.size > 1 else _unfold_then_multiply
    by_group = convolve(images, filters, window, shape[1], shape[2])
    return builder.cast(builder.reshape(builder.move_axis(by_group, 0, 1), shape), x.dtype)


def _depthwise(x: Node, weights: Node, window: ops.Window) -> Node:
    outputs = weights.shape[0]
    repeated = builder.broadcast(unsqueeze(x, [-1]), (*x.shape, outputs // x.shape[3]))
    taps = builder.move_axis(squeeze(weights, [3]), 0, -1)
    return apply(ops.DepthwiseCorrelation(window), builder.reshape(repeated, (*x.shape[:3], outputs)), taps)


def _tap(x: Node, window: ops.Window, axis: int, tap: int, count: int) -> Node:
    """What one tap of the window meets in [groups, batch, height, width, ...], for `count` outputs along an axis."""
    start, stride = tap * window.dilations[axis], window.strides[axis]
    return builder.narrow(x, 2 + axis, start, start + (count - 1) * stride + 1, stride)


def _places(window: ops.Window, axis: int, count: int) -> Node:
    """The coordinate that each tap of each output reads: [outputs, taps]."""
    starts = unsqueeze(builder.mul(builder.arange(count), window.strides[axis]), [1])
    return builder.add(starts, builder.mul(builder.arange(window.size[axis]), window.dilations[axis]))


def _unfold_then_multiply(images: Node, filters: Node, window: ops.Window, height: int, width: int) -> Node:
    """Sums one product for each row of the window, so that only its columns need a copy of the image.

    Like the next function, it takes [groups, batch, height, width, depth] and [groups, outputs, rows, columns, depth],
    and returns [groups, pixels, outputs].
    """
    (groups, outputs, rows, columns, depth), pixels = filters.shape, images.shape[1] * height * width
    limits.require_nodes(rows)
    is_narrow = columns == 1
    unfolded = _tap(images, window, 1, 0, width) if is_narrow else builder.gather(images, _places(window, 1, width), 3)
    products = (
        builder.matmul(
            builder.reshape(_tap(unfolded, window, 0, row, height), (groups, pixels, columns * depth)),
            builder.move_axis(builder.reshape(builder.narrow(filters, 2, row, row + 1), (groups, outputs, -1)), 1, 2),
        )
        for row in range(rows)
    )
    return functools.reduce(builder.add, products)


def _multiply_then_shift(images: Node, filters: Node, window: ops.Window, height: int, width: int) -> Node:
    """Multiplies every pixel by every tap, and sums the products that belong together.

    Those are fewer than the unfolded pixels where a layer has few outputs, as a tracker's score map does.
    """
    (groups, outputs, rows, columns, depth), (_, batch, lines, line, _) = filters.shape, images.shape
    taps = rows * columns
    by_tap = builder.reshape(builder.transpose(filters, (0, 4, 2, 3, 1)), (groups, depth, taps * outputs))
    products = builder.matmul(builder.reshape(images, (groups, batch * lines * line, depth)), by_tap)
    ys, xs = unsqueeze(_places(window, 0, height), [1, 3]), unsqueeze(_places(window, 1, width), [1])
    pixels = builder.reshape(builder.add(builder.mul(ys, line), xs), (height * width, taps))
    table = builder.reshape(products, (groups * batch, lines * line * taps, outputs))
    terms = builder.gather(table, builder.add(builder.mul(pixels, taps), builder.arange(taps)), 1)
    return builder.reshape(builder.reduce("sum", terms, [2]), (groups, batch * height * width, outputs))
