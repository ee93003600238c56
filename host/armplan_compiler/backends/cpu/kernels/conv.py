"""Direct convolution on NEON: pointwise, general, grouped, dilated and fully connected."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from armplan_boards.cores import Core

from ....ir.graph import FLOAT16, Node
from ....ir.ops import Conv, IntConv
from ....ir.ops.spatial import Filter
from ....ir.sizes import capacity, varies
from ....schedule.kernel import Call, CallSite, Candidate, Cost, Field, Kernel, Strides
from ..neon.conv_tile import Runs, round_up
from .filters import epilogue_constants, epilogue_of, filter_of, folded_bias, halo_access
from .gemm import Element, Gemm
from .panels import panel_fields, pixel_offsets
from .rows import only_rows
from .tiling import FEW_ROWS, Tiling, cheapest, tilings
from .winograd import lower_winograd, plan_winograd, winograd_cost

WINOGRAD_MUST_SAVE = 0.1
"""The fraction of the time that Winograd must save to be worth its larger weights and scratch."""


def _operands(node: Node, core: Core) -> tuple[Element, Element, int]:
    """Returns the types of the input and the weights, and the offset to subtract from the weights first."""
    op, aarch64 = filter_of(node), core.architecture == "aarch64"
    if isinstance(op, Conv):
        element = Element.FLOAT16 if node.dtype == FLOAT16 else Element.FLOAT32
        return element, element, 0
    lowest, highest = int(op.weights.min()), int(op.weights.max())
    offset = 0 if lowest >= -128 and highest <= 127 else highest - 127
    if highest - lowest > 255 or (offset and not (aarch64 and op.groups == 1)):
        return Element.INT8, Element.INT16, 0
    if (op.weights - offset == -128).sum((1, 2, 3)).max() < 2:
        return Element.INT8, Element.NARROW_RANGE_INT8, offset
    # Without a dot product, the weights are widened anyway, and an offset would only add work.
    return (Element.INT8, Element.INT16, 0) if offset and not core.dot_product else (Element.INT8, Element.INT8, offset)


def _runs(op: Filter, strides: Strides, element: int) -> Runs:
    _, height, width, depth = op.weights.shape
    grid = [(height, op.window.dilations[0] * strides.row), (width, op.window.dilations[1] * strides.pixel)]
    if grid[1][1] == depth * element:
        depth *= grid.pop()[0]
    return Runs(tuple(level for level in grid if level[0] > 1), depth)


def _block_rows(site: CallSite) -> int:
    """Sizes a block of rows to stay in cache while every panel passes over it: in L1, if the weights fit in L2."""
    op, width = filter_of(site.node), site.node.shape[2]
    small = op.weights.size * site.node.dtype.itemsize <= site.core.l2_bytes // 4
    budget = site.core.l1_bytes // 2 if small else site.core.l2_bytes // 4
    row_bytes = op.window.strides[0] * site.inputs[0].row
    rows = max(budget // row_bytes, -(-192 // width))
    rows = min(rows, max(1, 1024 // width), site.band)
    return -(-site.band // -(-site.band // rows))


@dataclass(frozen=True)
class Direct:
    tiling: Tiling
    weight_offset: int
    block_rows: int


def plan_direct(site: CallSite) -> Direct:
    node, op = site.node, filter_of(site.node)
    source, weights, offset = _operands(node, site.core)
    runs, rows, width = _runs(op, site.inputs[0], node.dtype.itemsize), _block_rows(site), node.shape[2]
    gemm = Gemm(source, weights, runs, node.shape[3] // op.groups, epilogue_of(node))
    chosen = cheapest(tilings(gemm, site.core, rows * width), rows * width)
    whole_tiles = chosen.tile.pixels // math.gcd(chosen.tile.pixels, width)
    chosen = replace(chosen, tile=replace(chosen.tile, corrected=bool(offset)))
    return Direct(chosen, offset, min(round_up(rows, whole_tiles), capacity(node.shape[0] * node.shape[1])))


def lower_direct(site: CallSite, direct: Direct) -> Call:
    node, op, source = site.node, filter_of(site.node), site.inputs[0]
    tile, window = direct.tiling.tile, op.window
    height, width, element = node.shape[0] * node.shape[1], node.shape[2], node.dtype.itemsize
    weights, bias = op.weights.reshape(len(op.weights), -1, tile.runs.length), folded_bias(op)
    if isinstance(op, Conv):
        weights, bias = weights.astype(node.dtype, copy=False), bias.astype(node.dtype)
    else:
        weights = (weights - direct.weight_offset).astype(f"int{8 * tile.microkernel.weight_element}")
    panels = op.groups * sum(count for count, _ in direct.tiling.panels)
    split_panels = site.alone and not varies(height) and height < FEW_ROWS and panels > height
    steps = Strides(window.strides[0] * source.row, window.strides[1] * source.pixel)
    fields: dict[str, Field] = {
        **panel_fields(direct.tiling, weights, bias, lambda channels: epilogue_constants(node, channels), op.groups),
        "offsets": pixel_offsets(direct.block_rows, width, steps, site.output),
        "height": height,
        "width": width,
        "block_rows": direct.block_rows,
        "row_step": window.strides[0],
        "pad_top": window.pads[0][0],
        "pad_left": window.pads[1][0],
        "group_input_bytes": op.weights.shape[3] * element,
        "split_panels": split_panels,
    }
    if direct.weight_offset:
        (rows, row_stride), (columns, column_stride) = [(1, 0), (1, 0), *tile.runs.grid][-2:]
        fields |= {
            "weight_offset": direct.weight_offset,
            "runs": [rows, row_stride, columns, column_stride, tile.runs.length],
        }
    return Call(
        "ap_conv",
        "conv.h",
        "ap_conv_layer",
        fields,
        work=panels if split_panels else None,
        variant=direct.tiling.description,
    )


def direct_cost(site: CallSite, direct: Direct) -> Cost:
    node, tiling, groups = site.node, direct.tiling, filter_of(site.node).groups
    bands = capacity(node.shape[0] * node.shape[1]) / site.band
    scratch_bytes = 4 * direct.block_rows * node.shape[2] if direct.weight_offset else 0
    return Cost(bands * groups * tiling.cycles(site.band * node.shape[2]), groups * tiling.weight_bytes, scratch_bytes)


def candidates(site: CallSite) -> Iterator[Candidate]:
    direct, winograd = plan_direct(site), None if site.node.varies else plan_winograd(site)
    direct_cycles = direct.tiling.cycles(site.band * site.node.shape[2]) + direct.tiling.fetch_cycles
    if winograd and winograd.cycles < (1 - WINOGRAD_MUST_SAVE) * direct_cycles:
        yield Candidate(winograd_cost(site, winograd), partial(lower_winograd, site, winograd))
    else:
        yield Candidate(direct_cost(site, direct), partial(lower_direct, site, direct))


KERNELS = [
    Kernel(op, candidates, lambda node, core: core.architecture != "native", halo_access, only_rows)
    for op in (Conv, IntConv)
]
