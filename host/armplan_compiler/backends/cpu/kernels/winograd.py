"""3x3 convolution by Winograd's algorithm, in float32 and, exactly, in integers. winograd.h describes it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ....ir.graph import FLOAT16, Array
from ....ir.ops import Conv, IntConv, Window
from ....ir.ops.spatial import Filter
from ....schedule.kernel import Call, CallSite, Cost, Field, Strides
from ..neon.conv_tile import Runs, round_up
from ..neon.epilogues import Clamp
from .filters import filter_of, folded_bias
from .gemm import Element, Gemm
from .panels import PanelContents, panel_fields, pixel_offsets
from .rows import int_output, to_float32
from .tiling import FEW_ROWS, Tiling, tilings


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

TRANSFORM_CYCLES = {"a9": 20, "a53": 14, "a55": 14, "a72": 6, "a76": 4}
"""The cycles that the input or output transform takes for one vector at one position of a patch."""

MISS_WEIGHT = 1.5
"""Threads divide the arithmetic but share the memory bandwidth, so a cache miss is weighted above its one-core cost."""

BLOCK_SIZES = (8, 12, 18, 24, 36, 48, 64)


@dataclass(frozen=True)
class Winograd:
    variant: Variant
    tiling: Tiling
    block: int
    cycles: float
    """The estimated cycles for one band of rows."""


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


def _options(site: CallSite, variant: Variant) -> Iterator[Winograd]:
    """Large blocks of patches read the weights less often, and small ones keep their own inputs in the cache."""
    core = site.core
    element, element_bytes = (Element.INT16, 2) if isinstance(site.node.op, IntConv) else (Element.FLOAT32, 4)
    outputs, _, _, inputs = filter_of(site.node).weights.shape
    patches = -(-site.band // variant.size) * -(-site.node.shape[2] // variant.size)
    vectors = -(-inputs * element_bytes // 16) + outputs // 4
    transforms = patches * variant.positions * vectors * TRANSFORM_CYCLES[core.tuning]
    patch_bytes = variant.positions * inputs * element_bytes
    usable_cache = 0.8 * core.l2_bytes

    for option in tilings(Gemm(element, element, Runs((), inputs), outputs, Clamp(4)), core, patches):
        if len(option.panels) > 1:
            continue
        channels = option.tile.channels
        for blocks in {-(-patches // size) for size in BLOCK_SIZES}:
            block = min(round_up(-(-patches // blocks), option.tile.pixels), patches)
            scratch = block * (patch_bytes + 4 * variant.positions * channels)
            if scratch > usable_cache:
                continue
            counts = Counter(min(block, patches - first) for first in range(0, patches, block))
            missed = outputs * patch_bytes * (counts.total() if scratch + outputs * patch_bytes > usable_cache else 1)
            if scratch + channels * patch_bytes > usable_cache:
                missed += outputs // channels * patches * patch_bytes
            gemm_cycles = variant.positions * sum(times * option.cycles(count) for count, times in counts.items())
            cycles = transforms + gemm_cycles + MISS_WEIGHT * missed * core.rates.cycles_per_missed_byte
            # Scratch that fits still pushes neighbouring tensors out of the cache.
            yield Winograd(variant, option, block, cycles * (1 + 0.05 * scratch / core.l2_bytes))


def plan_winograd(site: CallSite) -> Winograd | None:
    op = filter_of(site.node)
    plain = op.window == Window((3, 3), pads=op.window.pads)
    if not plain or op.groups > 1 or len(op.weights) % 4 or site.node.dtype == FLOAT16:
        return None
    if isinstance(op, Conv) and op.has_whole_weights:
        return None  # The transforms would round sums that the direct kernel gives exactly.
    usable = (variant for variant in VARIANTS if not isinstance(op, IntConv) or _supports_integers(op, variant))
    options = [option for variant in usable for option in _options(site, variant)]
    return min(options, key=lambda option: (option.cycles, option.block), default=None)


def winograd_cost(site: CallSite, plan: Winograd) -> Cost:
    tile, positions = plan.tiling.tile, plan.variant.positions
    patch_bytes = round_up(tile.runs.length * tile.microkernel.input_element, 16)
    scratch_bytes = positions * ((round_up(plan.block * patch_bytes, 64) | 64) + plan.block * 4 * tile.channels)
    return Cost(plan.cycles * site.node.shape[1] / site.band, positions * plan.tiling.weight_bytes, scratch_bytes)


def lower_winograd(site: CallSite, plan: Winograd) -> Call:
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

    panels = outputs // tile.channels
    weights = weights.reshape(positions, panels, tile.channels, inputs).swapaxes(0, 1).reshape(-1, 1, inputs)
    no_bias, one_panel = np.zeros(len(weights), np.int32), Tiling(tile, tile.channels)
    patch_bytes, sum_bytes = round_up(inputs * weights.itemsize, 16), 4 * positions * tile.channels
    # An odd number of cache lines apart, so that a patch's positions do not compete for the same sets.
    position_bytes = round_up(plan.block * patch_bytes, 64) | 64
    split_panels = site.alone and node.shape[1] < FEW_ROWS and panels >= 4
    fields: dict[str, Field] = {
        "products": {
            **panel_fields(one_panel, PanelContents(weights, no_bias), panels * positions),
            "offsets": pixel_offsets(plan.block, 1, Strides(patch_bytes, 0), Strides(sum_bytes, 0)),
            "group_input_bytes": position_bytes,
        },
        "height": node.shape[1],
        "width": node.shape[2],
        "inputs": inputs,
        "outputs": outputs,
        "pad_top": op.window.pads[0][0],
        "pad_left": op.window.pads[1][0],
        "block": plan.block,
        "patch_bytes": patch_bytes,
        "sums_offset": positions * position_bytes,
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
