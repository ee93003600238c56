"""Direct convolution on NEON: pointwise, general, grouped, dilated and fully connected."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from armplan_boards.cores import Core

from ....ir.graph import FLOAT16, INT8, INT32, DType
from ....ir.ops import Conv, IntConv
from ....ir.ops.spatial import Filter
from ....ir.sizes import capacity, varies
from ....schedule.kernel import Call, CallSite, Candidate, Cost, Field, Kernel, Strides
from ..gemm_ops import SharedConv
from ..neon.conv_tile import Runs, round_up
from .filters import epilogue_constants, epilogue_of, filter_of, folded_bias, halo_access
from .gemm import Element, Gemm
from .narrow_weights import must_stay_narrow, narrow_storage, narrow_weights, scale_depth
from .panels import PanelContents, panel_fields, pixel_offsets
from .rows import only_rows
from .tiling import FEW_ROWS, Tiling, cheapest, tilings
from .winograd import lower_winograd, plan_winograd, winograd_cost

WINOGRAD_MUST_SAVE = 0.1
"""The fraction of the time that Winograd must save to be worth its larger weights and scratch."""


@dataclass(frozen=True)
class Product:
    """A convolution as a GEMM, and what its panels hold."""

    gemm: Gemm
    contents: Callable[[], PanelContents]
    weight_offset: int = 0
    """Subtracted from the weights to fit them in int8."""


def _operands(op: Filter, dtype: DType, core: Core) -> tuple[Element, Element, int]:
    """Returns the types of the input and the weights, and the offset to subtract from the weights first."""
    aarch64 = core.architecture == "aarch64"
    if isinstance(op, Conv):
        element = Element.FLOAT16 if dtype == FLOAT16 else Element.FLOAT32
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


def products(op: Filter, dtype: DType, core: Core, strides: Strides) -> Iterator[Product]:
    """With the weights as they are stored in the model, and with them widened, where each is allowed."""
    source, element, offset = _operands(op, dtype, core)
    runs, outputs = _runs(op, strides, dtype.itemsize), len(op.weights) // op.groups
    gemm = Gemm(source, element, runs, outputs, epilogue_of(op, dtype), has_fixed_layout=isinstance(op, SharedConv))

    def contents(gemm: Gemm) -> PanelContents:
        bias, quantized = folded_bias(op).astype(dtype if isinstance(op, Conv) else INT32), None
        if gemm.storage:
            weights, quantized = narrow_weights(op, gemm.storage)
        elif isinstance(op, Conv):
            weights = op.weights.astype(dtype, copy=False)
        else:
            weights = (op.weights - offset).astype(np.int16 if element is Element.INT16 else INT8)
        by_run = weights.reshape(len(weights), -1, gemm.runs.length)
        return PanelContents(by_run, bias, partial(epilogue_constants, op, dtype), quantized)

    if storage := None if dtype == FLOAT16 else narrow_storage(op):
        size = scale_depth(op, storage)
        blocks = Runs(((runs.length // size, size * dtype.itemsize),), size) if storage.in_blocks else runs
        narrow = replace(gemm, runs=blocks, storage=storage)
        yield Product(narrow, partial(contents, narrow))
    if not storage or not must_stay_narrow(op):
        yield Product(gemm, partial(contents, gemm), offset)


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
    product: Product
    block_rows: int


def plan_direct(site: CallSite, product: Product) -> Direct:
    node, rows, width = site.node, _block_rows(site), site.node.shape[2]
    chosen = cheapest(tilings(product.gemm, site.core, rows * width), rows * width)
    whole_tiles = chosen.tile.pixels // math.gcd(chosen.tile.pixels, width)
    chosen = replace(chosen, tile=replace(chosen.tile, corrected=bool(product.weight_offset)))
    return Direct(chosen, product, min(round_up(rows, whole_tiles), capacity(node.shape[0] * node.shape[1])))


def lower_direct(site: CallSite, direct: Direct) -> Call:
    node, op, source = site.node, filter_of(site.node), site.inputs[0]
    tile, window = direct.tiling.tile, op.window
    height, width, element = node.shape[0] * node.shape[1], node.shape[2], node.dtype.itemsize
    panels = op.groups * sum(count for count, _ in direct.tiling.panels)
    split_panels = site.alone and not varies(height) and height < FEW_ROWS and panels > height
    steps = Strides(window.strides[0] * source.row, window.strides[1] * source.pixel)
    fields: dict[str, Field] = {
        **panel_fields(direct.tiling, direct.product.contents(), op.groups, direct.block_rows * width),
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
    if direct.product.weight_offset:
        (rows, row_stride), (columns, column_stride) = [(1, 0), (1, 0), *tile.runs.grid][-2:]
        fields |= {
            "weight_offset": direct.product.weight_offset,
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
    rows = min(direct.block_rows, site.band) if tiling.storage else site.band
    blocks, pixels = capacity(node.shape[0] * node.shape[1]) / rows, rows * node.shape[2]
    scratch_bytes = 4 * direct.block_rows * node.shape[2] if direct.product.weight_offset else tiling.scratch_bytes
    return Cost(blocks * groups * tiling.cycles(pixels), groups * tiling.weight_bytes, scratch_bytes)


def direct_candidate(site: CallSite, direct: Direct) -> Candidate:
    return Candidate(direct_cost(site, direct), partial(lower_direct, site, direct))


def candidates(site: CallSite) -> Iterator[Candidate]:
    node = site.node
    directs = [plan_direct(site, x) for x in products(filter_of(node), node.dtype, site.core, site.inputs[0])]
    winograd = None if node.varies else plan_winograd(site)
    direct_cycles = min(x.tiling.cycles(site.band * node.shape[2]) + x.tiling.fetch_cycles for x in directs)
    if winograd and winograd.cycles < (1 - WINOGRAD_MUST_SAVE) * direct_cycles:
        yield Candidate(winograd_cost(site, winograd), partial(lower_winograd, site, winograd))
    else:
        yield from (direct_candidate(site, direct) for direct in directs)


KERNELS = [
    Kernel(op, candidates, lambda node, core: core.architecture != "native", halo_access, only_rows)
    for op in (Conv, IntConv)
]
