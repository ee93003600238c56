"""3x3 convolution by Winograd's algorithm, in float32 and, exactly, in integers. winograd.h describes it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from armplan_boards.cores import Core

from ....ir.graph import FLOAT16, Array, Node
from ....ir.ops import Conv, IntConv, Window
from ....ir.ops.spatial import Filter
from ....schedule.kernel import Call, CallSite, Candidate, Cost, Field, Reread, Split, Strides
from ..neon.conv_tile import Runs, round_up
from ..neon.epilogues import Clamp
from .filters import filter_of, folded_bias
from .gemm import Element, Gemm
from .panels import PanelContents, panel_fields, pixel_offsets
from .rows import int_output, to_float32
from .tiling import Tiling, tilings
from .timing import Cycles, in_parts, once_per_node


@dataclass(frozen=True)
class Variant:
    size: int
    """Output pixels along a patch's side."""

    matrix: tuple[tuple[int, int, int], ...]
    """The weight transform G, multiplied by `scale` so that its entries are integers."""

    scale: int
    scale_bits: int
    """How many bits of a 32-bit accumulator the scale uses up."""

    @property
    def positions(self) -> int:
        return (self.size + 2) ** 2


VARIANTS = (
    Variant(2, ((2, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 2)), scale=2, scale_bits=2),
    Variant(4, ((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 6)), scale=24, scale_bits=6),
)

INPUT_TRANSFORM, OUTPUT_TRANSFORM = Cycles(a9=32, a53=15, a72=5, a76=4), Cycles(a9=34, a53=16, a72=5, a76=4)
"""For one vector at one position of a patch."""

PATCH_PANEL = Cycles(a9=60, a53=60, a72=30, a76=20)
"""For starting on the sums of one patch and one panel."""

BLOCK_SIZES = (8, 12, 18, 24, 36, 48, 64)


@dataclass(frozen=True)
class Winograd:
    variant: Variant
    tiling: Tiling
    block: int
    """How many patches are transformed before they are multiplied."""

    @property
    def patch_bytes(self) -> int:
        """Of one patch's transformed inputs at one position."""
        tile = self.tiling.tile
        return round_up(tile.runs.length * tile.microkernel.input_element, 16)

    @property
    def position_bytes(self) -> int:
        """An odd number of cache lines, so that a patch's positions do not compete for the same sets."""
        return round_up(self.block * self.patch_bytes, 64) | 64

    @property
    def sum_bytes(self) -> int:
        """Of one patch's sums for one panel."""
        return 4 * self.variant.positions * self.tiling.tile.channels


def _transformed(op: Filter, variant: Variant) -> Array:
    """Returns the transformed weights as [position, output, input], with positions in column-major order."""
    matrix = np.array(variant.matrix, np.float64)
    taps = op.weights.transpose(2, 1, 0, 3).reshape(9, -1)
    return np.asarray(np.kron(matrix, matrix) @ taps).reshape(variant.positions, len(op.weights), -1)


def _supports_integers(op: IntConv, variant: Variant) -> bool:
    """Whether the result is exact, and its requantization needs no shift or leaky ReLU, which winograd.c lacks."""
    if op.rescale.shift or op.rescale.leaks is not None:
        return False
    if 128 * np.abs(op.weights).sum((1, 2, 3), np.int64).max() >= 2 ** (31 - variant.scale_bits):
        return False
    growth = int(np.abs(variant.matrix).sum(1).max()) ** 2
    return int(np.abs(op.weights).max()) * growth < 2**15 or bool(np.abs(_transformed(op, variant)).max() < 2**15)


@once_per_node
def _usable_variants(node: Node) -> list[Variant]:
    op = filter_of(node)
    plain = op.window == Window((3, 3), dilations=(op.window.dilations[0],) * 2, pads=op.window.pads)
    if not plain or op.groups > 1 or len(op.weights) % 4 or node.dtype == FLOAT16 or node.varies:
        return []
    if isinstance(op, Conv) and op.has_whole_weights:
        return []  # The transforms would round sums that the direct kernel gives exactly.
    return [variant for variant in VARIANTS if not isinstance(op, IntConv) or _supports_integers(op, variant)]


def _patches(rows: int, node: Node, variant: Variant) -> int:
    dilation = filter_of(node).window.dilations[0]
    parts = [divmod(side, variant.size * dilation) for side in (rows, node.shape[2])]
    return math.prod(whole * dilation + min(rest, dilation) for whole, rest in parts)


@lru_cache(maxsize=1024)
def _plans(gemm: Gemm, core: Core, variant: Variant, patches: int) -> list[Winograd]:
    """The fastest tile for each size of block. Large blocks read the weights less often, and small ones stay cached."""
    options = [option for option in tilings(gemm, core, patches) if len(option.panels) == 1]

    def fastest(blocks: int) -> Winograd:
        plans = (Winograd(variant, x, min(round_up(-(-patches // blocks), x.tile.pixels), patches)) for x in options)
        return min(plans, key=lambda plan: _product_cycles(plan, patches))

    return [fastest(blocks) for blocks in sorted({-(-patches // size) for size in BLOCK_SIZES})] if options else []


def _product_cycles(plan: Winograd, patches: int) -> float:
    products = sum(count * plan.tiling.cycles(block) for block, count in in_parts(patches, plan.block))
    return plan.variant.positions * products + PATCH_PANEL.times(
        patches * plan.tiling.panel_count, plan.tiling.tile.core
    )


def _costs(site: CallSite, plan: Winograd) -> Iterator[Cost]:
    """With threads dividing the rows, and then, if the layer has a stage to itself, the panels."""
    _, height, _, outputs = site.node.shape
    core, positions = site.core, plan.variant.positions
    calls = [(_patches(rows, site.node, plan.variant), count) for rows, count in in_parts(height, site.band)]
    patches = sum(size * count for size, count in calls)
    input_cycles = INPUT_TRANSFORM.times(patches * positions * plan.patch_bytes // 16, core)
    cycles = input_cycles + OUTPUT_TRANSFORM.times(patches * positions * outputs // 4, core)
    cycles += sum(count * _product_cycles(plan, size) for size, count in calls)

    weight_bytes = positions * plan.tiling.weight_bytes
    scratch_bytes = positions * plan.position_bytes + plan.block * plan.sum_bytes
    repeats = sum(count * ((size - 1) // plan.block) for size, count in calls)
    operand_bytes = plan.block * plan.variant.size**2 * (site.inputs[0].pixel + site.output.pixel)
    panel_bytes, transformed_bytes = weight_bytes / plan.tiling.panel_count, patches * positions * plan.patch_bytes
    rereads = [
        Reread(repeats * weight_bytes, weight_bytes + scratch_bytes + operand_bytes, weight_bytes),
        Reread(plan.tiling.panel_count * transformed_bytes, scratch_bytes + panel_bytes),
    ]
    row_group = plan.variant.size * filter_of(site.node).window.dilations[0]
    cost = Cost(cycles, weight_bytes, scratch_bytes, rereads, row_group=row_group)
    yield cost
    if site.alone:
        yield replace(cost, split=Split(plan.tiling.panel_count, input_cycles))


def candidates(site: CallSite) -> Iterator[Candidate]:
    node = site.node
    element = Element.INT16 if isinstance(node.op, IntConv) else Element.FLOAT32
    for variant in _usable_variants(node):
        gemm = Gemm(element, element, Runs((), node.inputs[0].shape[3]), node.shape[3], Clamp(4))
        for plan in _plans(gemm, site.core, variant, _patches(site.band, node, variant)):
            for cost in _costs(site, plan):
                yield Candidate(cost, partial(_lower, site, plan, split_panels=cost.split is not None))


def _lower(site: CallSite, plan: Winograd, split_panels: bool) -> Call:
    node, op, tile, positions = site.node, filter_of(site.node), plan.tiling.tile, plan.variant.positions
    outputs, _, _, inputs = op.weights.shape
    weights = _transformed(op, plan.variant)
    epilogue: dict[str, Field]
    if isinstance(op, IntConv):
        weights = weights.astype(np.int16)
        multipliers = np.broadcast_to(op.rescale.multipliers, outputs)
        epilogue = {"multipliers": np.ascontiguousarray(multipliers), "output": int_output(op.rescale)}
    else:
        assert isinstance(op, Conv)
        weights = (weights / plan.variant.scale**2).astype(np.float32)
        epilogue = {"low": to_float32(op.low), "high": to_float32(op.high)}

    panels = plan.tiling.panel_count
    weights = weights.reshape(positions, panels, tile.channels, inputs).swapaxes(0, 1).reshape(-1, 1, inputs)
    no_bias, one_panel = np.zeros(len(weights), np.int32), Tiling(tile, tile.channels)
    fields: dict[str, Field] = {
        "products": {
            **panel_fields(one_panel, PanelContents(weights, no_bias), panels * positions),
            "offsets": pixel_offsets(plan.block, 1, Strides(plan.patch_bytes, 0), Strides(plan.sum_bytes, 0)),
            "group_input_bytes": plan.position_bytes,
        },
        "height": node.shape[1],
        "width": node.shape[2],
        "inputs": inputs,
        "outputs": outputs,
        "pad_top": op.window.pads[0][0],
        "pad_left": op.window.pads[1][0],
        "dilation": op.window.dilations[0],
        "block": plan.block,
        "patch_bytes": plan.patch_bytes,
        "sums_offset": positions * plan.position_bytes,
        "split_panels": split_panels,
        "bias": folded_bias(op),
        **epilogue,
    }
    return Call(
        f"ap_winograd{plan.variant.size}_{node.dtype}",
        "winograd.h",
        "ap_winograd_layer",
        fields,
        work=panels if split_panels else None,
        variant=f"winograd{plan.variant.size} {plan.tiling.description}",
        also_needs=("conv.h",),
    )
