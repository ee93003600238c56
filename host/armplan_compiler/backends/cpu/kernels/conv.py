"""Direct convolution on NEON: pointwise, general, grouped, dilated and fully connected."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from armplan_boards.cores import Core

from ....ir.graph import FLOAT16, INT8, INT32, DType, Node
from ....ir.ops import Conv, IntConv
from ....ir.ops.spatial import Filter
from ....ir.sizes import capacity, varies
from ....schedule.kernel import Call, CallSite, Candidate, Cost, Field, Kernel, Reread, Split, Strides
from ..gemm_ops import SharedConv, WithAddend
from ..neon.conv_tile import Runs, round_up
from . import conv_regions, winograd
from .filters import epilogue_constants, epilogue_of, filter_of, folded_bias, halo_access, runs_of
from .gemm import Element, Gemm
from .narrow_weights import must_stay_narrow, narrow_storage, narrow_weights, scale_depth
from .panels import PanelContents, panel_fields, pixel_offsets
from .rows import only_rows
from .tiling import Tiling, cheapest, tilings
from .timing import Cycles, in_parts, once_per_node

BLOCK_INSTRUCTIONS = 70
CORRECTION_RUN, CORRECTION_BYTE = Cycles(a9=0, a53=36, a72=16, a76=10), Cycles(a9=0, a53=0.6, a72=0.2, a76=0.1)
"""For summing a pixel's inputs, where the weights have an offset."""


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


def products(op: Filter, dtype: DType, core: Core, strides: Strides) -> Iterator[Product]:
    """With the weights as they are stored in the model, and with them widened, where each is allowed."""
    source, element, offset = _operands(op, dtype, core)
    runs, outputs = runs_of(op, strides, dtype.itemsize), len(op.weights) // op.groups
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
    if product.weight_offset:
        chosen = replace(chosen, tile=replace(chosen.tile, corrected=True))
    if isinstance(node.op, WithAddend):
        addend = site.inputs[1]
        assert addend.row == width * addend.pixel
        chosen = replace(chosen, tile=replace(chosen.tile, addend_stride=addend.pixel))
    return Direct(chosen, product, min(round_up(rows, whole_tiles), capacity(node.shape[0] * node.shape[1])))


def lower_direct(site: CallSite, direct: Direct, split_panels: bool = False) -> Call:
    node, op, source = site.node, filter_of(site.node), site.inputs[0]
    tile, window = direct.tiling.tile, op.window
    height, width, element = node.shape[0] * node.shape[1], node.shape[2], node.dtype.itemsize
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
        **({"addend_bytes": tile.addend_stride} if tile.addend_stride else {}),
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
        work=op.groups * direct.tiling.panel_count if split_panels else None,
        variant=direct.tiling.description,
    )


def _direct_cost(site: CallSite, direct: Direct) -> Cost:
    node, op, tiling = site.node, filter_of(site.node), direct.tiling
    height, width, runs = capacity(node.shape[0] * node.shape[1]), node.shape[2], tiling.tile.runs
    calls = in_parts(height, site.band)
    blocks = [(size, times * count) for rows, times in calls for size, count in in_parts(rows, direct.block_rows)]
    block_cycles, scratch_bytes = BLOCK_INSTRUCTIONS * site.core.rates.cycles_per_instruction, tiling.scratch_bytes
    cycles = sum(count * (block_cycles + op.groups * tiling.cycles(rows * width)) for rows, count in blocks)
    if direct.product.weight_offset:
        summed, scratch_bytes = (
            height * width * math.prod(count for count, _ in runs.grid),
            4 * direct.block_rows * width,
        )
        cycles += CORRECTION_RUN.times(summed, site.core) + CORRECTION_BYTE.times(summed * runs.length, site.core)

    block_rows, weight_bytes = min(direct.block_rows, site.band), op.groups * tiling.weight_bytes
    block_bytes = block_rows * (op.window.strides[0] * site.inputs[0].row + site.output.row)
    repeats = sum(count for _, count in blocks) - sum(count for _, count in calls)
    rereads = [Reread(repeats * weight_bytes, weight_bytes + block_bytes, weight_bytes)]
    return Cost(cycles, weight_bytes, scratch_bytes, rereads)


def direct_candidates(site: CallSite, product: Product) -> Iterator[Candidate]:
    """Threads divide the rows or, if the layer has a stage to itself, the panels."""
    node, direct = site.node, plan_direct(site, product)
    cost = _direct_cost(site, direct)
    ways: list[tuple[Cost, Callable[..., Call]]] = [(cost, partial(lower_direct, site, direct))]
    if not product.weight_offset and (regions := conv_regions.plan(site, direct.tiling, direct.block_rows)):
        ways.append((regions.cost(cost), partial(regions.lower, product.contents)))
    for cost, lower in ways:
        yield Candidate(cost, lower)
        if site.alone and not varies(node.shape[0] * node.shape[1]):
            split = Split(filter_of(node).groups * direct.tiling.panel_count)
            yield Candidate(replace(cost, split=split), partial(lower, split_panels=True))


@once_per_node
def _products(node: Node, core: Core, strides: Strides) -> list[Product]:
    return list(products(filter_of(node), node.inputs[0].dtype, core, strides))


def candidates(site: CallSite) -> Iterator[Candidate]:
    for product in _products(site.node, site.core, site.inputs[0]):
        yield from direct_candidates(site, product)
    yield from winograd.candidates(site)


KERNELS = [
    Kernel(op, candidates, lambda node, core: core.architecture != "native", halo_access, only_rows)
    for op in (Conv, IntConv)
]
