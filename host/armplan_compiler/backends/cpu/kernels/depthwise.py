"""Depthwise convolution on NEON."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from armplan_boards.cores import Core

from ....ir.graph import Array, Node
from ....ir.ops import Conv, IntConv, Window
from ....ir.ops.spatial import Filter
from ....ir.sizes import capacity
from ....schedule.kernel import Call, CallSite, Cost, Field, Kernel, Routine, Strides, one_candidate
from ..neon.depthwise_row import Arithmetic, Row, cycles, generate
from ..neon.epilogues import batched
from .filters import epilogue_constants, epilogue_of, filter_of, folded_bias, halo_access, join_bytes, padded_to
from .rows import only_rows
from .timing import once_per_node

ROW_INSTRUCTIONS = 35
"""For each row, in depthwise.c and in the routine's entry and exit."""

CHANNEL_BYTES = 8
"""The bias and the epilogue's constants."""


def int16_tap_groups(weights: Array) -> list[slice]:
    """Splits the taps of [channel, tap] weights into groups whose products with any int8 input sum within int16."""
    tap_groups, start = [], 0
    for tap in range(1, weights.shape[1]):
        if 128 * np.abs(weights[:, start : tap + 1]).sum(1).max() > 32767:
            tap_groups.append(slice(start, tap))
            start = tap
    return [*tap_groups, slice(start, None)]


def _arithmetics(op: Filter, core: Core) -> list[Arithmetic]:
    """Those that are exact for the layer, and whose weights fit in the registers."""
    if isinstance(op, Conv):
        return [Arithmetic.FLOAT]
    if op.weights.min() < -128 or op.weights.max() > 127:
        return [Arithmetic.INT16]
    (height, width), aarch64 = op.window.size, core.architecture == "aarch64"
    if core.dot_product and aarch64 and height > 2 and width < 8:
        return [Arithmetic.DOT]
    has_pairs = aarch64 and core.out_of_order and 1 < width < 6
    return [Arithmetic.INT8, *[Arithmetic.PAIRS] * has_pairs]


def _pairs(op: Filter) -> Iterator[tuple[list[tuple[int, int]], Array]]:
    """For each two rows of the window, and then any last one: the paired taps, and their [channel, tap] weights.

    A last row of an odd width has its last tap but one twice, the second time with weights of 0.
    """
    height, width = op.window.size
    for y in range(0, height, 2):
        if y + 1 < height:
            taps = [(y + below, x) for x in range(width) for below in (0, 1)]
        else:
            taps = [(y, min(x, width - 2) + right) for x in range(0, width, 2) for right in (0, 1)]
        counted = [tap not in taps[:index] for index, tap in enumerate(taps)]
        yield taps, np.stack([op.weights[:, y, x, 0] for y, x in taps], axis=1) * np.array(counted)


def _taps(window: Window) -> list[tuple[int, ...]]:
    """Taps that are one stride apart are made consecutive, so that they can reuse each other's loaded inputs."""
    return sorted(np.ndindex(window.size), key=lambda tap: (tap[0], tap[1] * window.dilations[1] % window.strides[1]))


@once_per_node
def _row(node: Node, core: Core, strides: Strides, output_step: int) -> Row:
    rows = [_row_in(arithmetic, node, core, strides, output_step) for arithmetic in _arithmetics(filter_of(node), core)]
    return min(rows, key=cycles)


def _row_in(arithmetic: Arithmetic, node: Node, core: Core, strides: Strides, output_step: int) -> Row:
    op = filter_of(node)
    window = op.window
    rows = [y * window.dilations[0] * strides.row for y in range(window.size[0])]
    columns = [x * window.dilations[1] * strides.pixel for x in range(window.size[1])]
    _, _, width, channels = node.shape
    row = Row(
        core,
        arithmetic,
        epilogue_of(op, node.dtype),
        width,
        channels,
        (),
        window.strides[1] * strides.pixel,
        output_step,
    )
    if arithmetic == Arithmetic.DOT:
        return replace(row, tap_groups=tuple(map(tuple, batched(rows, 4))), columns=tuple(columns))
    if arithmetic == Arithmetic.PAIRS:
        groups = [
            tuple(rows[y] + columns[x] for pair in batched(taps, 2)[group] for y, x in pair)
            for taps, weights in _pairs(op)
            for group in int16_tap_groups(np.vstack([weights[:, ::2], weights[:, 1::2]]).astype(np.int32))
        ]
        return replace(row, tap_groups=tuple(groups), row_bytes=window.dilations[0] * strides.row)
    taps = _taps(window)
    offsets = tuple(rows[y] + columns[x] for y, x in taps)
    weights = np.stack([op.weights[:, y, x, 0] for y, x in taps], axis=1)
    tap_groups = int16_tap_groups(weights.astype(np.int32)) if arithmetic == Arithmetic.INT8 else [slice(None)]
    return replace(row, tap_groups=tuple(offsets[tap_group] for tap_group in tap_groups))


def cost(site: CallSite) -> Cost:
    node, row = site.node, _row(site.node, site.core, site.inputs[0], site.output.pixel)
    row_cycles = cycles(row) + ROW_INSTRUCTIONS * site.core.rates.cycles_per_instruction
    element = 2 if row.arithmetic == Arithmetic.INT16 else node.dtype.itemsize
    weight_bytes = filter_of(node).weights.size * element + CHANNEL_BYTES * row.channels
    return Cost(capacity(node.shape[0] * node.shape[1]) * row_cycles, weight_bytes)


def lower(site: CallSite) -> Call:
    node, op, row = site.node, filter_of(site.node), _row(site.node, site.core, site.inputs[0], site.output.pixel)
    window, arithmetic = op.window, row.arithmetic
    blocks = padded_to(np.arange(row.channels), row.block).reshape(-1, row.block)
    weights = op.weights[..., 0].astype(np.int16 if arithmetic == Arithmetic.INT16 else node.dtype)
    if arithmetic == Arithmetic.DOT:
        by_four_rows = padded_to(weights, 4, axis=1).reshape(row.channels, -1, 4, len(row.columns))
        packed = by_four_rows[blocks].transpose(0, 2, 4, 1, 3)
    elif arithmetic == Arithmetic.PAIRS:
        paired = np.hstack([weights for _, weights in _pairs(op)]).astype(node.dtype).reshape(row.channels, -1, 2)
        packed = paired[blocks].transpose(0, 2, 1, 3)
    else:
        packed = np.stack([weights[:, y, x] for y, x in _taps(window)], axis=1)[blocks].transpose(0, 2, 1)
    bias = folded_bias(op).astype(node.dtype if arithmetic == Arithmetic.FLOAT else np.int32)
    fields: dict[str, Field] = {
        "row": Routine(f"depthwise_{window.size[0]}x{window.size[1]}_{node.dtype}", generate(row)),
        "weights": join_bytes([bias[blocks], packed, epilogue_constants(filter_of(node), node.dtype, blocks)]),
        "row_step": window.strides[0],
        "pad_top": window.pads[0][0],
        "pad_left": window.pads[1][0],
    }
    variant = f"{arithmetic.value} {row.tile_pixels}x{row.block}"
    return Call("ap_depthwise", "depthwise.h", "ap_depthwise_layer", fields, variant=variant)


def accepts(node: Node, core: Core) -> bool:
    return core.architecture != "native" and filter_of(node).depthwise


KERNELS = [Kernel(op, one_candidate(lower, cost), accepts, halo_access, only_rows) for op in (Conv, IntConv)]
