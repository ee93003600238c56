"""Deformable convolution: each tap is sampled bilinearly at its own offset, and an ordinary Conv takes the samples."""

from collections.abc import Sequence

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import INT32, Node, require
from ..core.checks import positive, with_rank
from .convolution import convolution
from .grids import weighted_rows
from .movement import stack, unsqueeze, unstack
from .windows import WindowDimension


def deformable_convolution(
    x: Node,
    weights: Node,
    bias: Node | None,
    offsets: Node,
    mask: Node | None,
    window: Sequence[WindowDimension],
    groups: int,
    offset_groups: int,
) -> Node:
    """All tensors are channels-last. The offsets' channels run over offset groups, then taps, then y and x."""
    batch, height, width, channels = map(int, with_rank(x, 4).shape)
    rows, columns = window
    outputs, taps = (batch, rows.output_length(height), columns.output_length(width)), rows.size * columns.size
    require(channels % positive(offset_groups, "offset groups") == 0, f"{channels} channels do not fit its groups")
    require(offsets.shape == (*outputs, offset_groups * taps * 2), f"its offsets do not fit an output of {outputs}")
    require(not mask or mask.shape == (*outputs, offset_groups * taps), f"its mask does not fit an output of {outputs}")
    limits.require_tensor((*outputs, taps, 4, channels))

    def by_tap(values: Node) -> Node:
        return builder.transpose(builder.reshape(values, (*outputs, offset_groups, taps)), (0, 1, 2, 4, 3))

    tap_rows, tap_columns = np.divmod(np.arange(taps)[:, None], columns.size)
    grid_y = np.arange(outputs[1]).reshape(-1, 1, 1, 1) * rows.stride - rows.before + tap_rows * rows.dilation
    grid_x = np.arange(outputs[2]).reshape(-1, 1, 1) * columns.stride - columns.before + tap_columns * columns.dilation
    shift_y, shift_x = map(by_tap, unstack(builder.reshape(offsets, (*outputs, offset_groups * taps, 2)), -1))
    top, y_weights = _neighbours(builder.add(shift_y, grid_y), height)
    left, x_weights = _neighbours(builder.add(shift_x, grid_x), width)
    if mask:
        y_weights = [builder.mul(weight, by_tap(mask)) for weight in y_weights]

    # A border of zeros stands for everything outside the image.
    table = builder.reshape(builder.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (-1, channels // offset_groups))
    line = (width + 2) * offset_groups
    origins = np.arange(batch).reshape(-1, 1, 1, 1, 1) * (height + 2) * line + np.arange(offset_groups)
    first = builder.add(builder.add(builder.mul(top, line), builder.mul(left, offset_groups)), origins)
    corners = builder.add(unsqueeze(first, [-1]), [0, offset_groups, line, line + offset_groups])
    samples = weighted_rows(table, corners, stack([builder.mul(a, b) for a in y_weights for b in x_weights], -1))

    image = builder.reshape(samples, (*outputs[:2], outputs[2] * taps, channels))
    filters = builder.reshape(weights, (weights.shape[0], 1, taps, weights.shape[-1]))
    return convolution(image, filters, bias, [WindowDimension(), WindowDimension(taps, taps)], groups)


def _neighbours(coordinates: Node, length: int) -> tuple[Node, list[Node]]:
    """The first of the two pixels around each coordinate, counted from the border, and the weights of both."""
    clamped = builder.clip(coordinates, -1, length)
    before = builder.clip(builder.unary("floor", clamped), high=length - 1)
    fraction = builder.sub(clamped, before)
    return builder.cast(builder.add(before, 1), INT32), [builder.sub(1, fraction), fraction]
