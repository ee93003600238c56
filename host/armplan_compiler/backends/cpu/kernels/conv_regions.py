"""Direct convolution that leaves out the taps which fall on padding. On a 7x7 image those are a sixth of all.

The output is cut into regions whose pixels have the same taps inside the image. Each region gets routines that step
over the other weights of the same panels, and a bias that makes up for the padding's zero point.

    +--------------+
    |     top      |
    +-+----------+-+
    | | interior | |
    +-+----------+-+
    |    bottom    |
    +--------------+
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby

import numpy as np

from ....ir.graph import INT32, Array, Node
from ....ir.ops import Conv, IntConv
from ....schedule.kernel import Call, CallSite, Cost, Field, Strides
from ..neon.conv_tile import PanelPart, Runs, Tile
from .filters import filter_of, folded_bias, runs_of
from .panels import PanelContents, pack_panels, pixel_offsets, tile_routine, weights_of
from .tiling import Tiling
from .timing import once_per_node

MOST_REGIONS = 9
"""It must equal AP_MOST_REGIONS."""

LEAST_SAVING = 0.01
"""The share of the products that must be saved."""

REGION_INSTRUCTIONS, REGION_CODE_BYTES = 40, 2500


@dataclass(frozen=True)
class Region:
    rows: range
    columns: range
    tap_rows: range
    tap_columns: range


def _strips(node: Node, axis: int) -> Iterator[tuple[range, range]]:
    """Yields the ranges of output rows, or columns, that have the same taps inside the image, with those taps."""
    window, size = filter_of(node).window, node.inputs[0].shape[1 + axis]

    def inside(output: int) -> range:
        start, step = output * window.strides[axis] - window.pads[axis][0], window.dilations[axis]
        return range(max(-(start // step), 0), min((size - 1 - start) // step + 1, window.size[axis]))

    for taps, outputs in groupby(range(node.shape[1 + axis]), inside):
        first, *others = outputs
        yield range(first, first + 1 + len(others)), taps


@once_per_node
def _regions(node: Node, splits_columns: bool) -> list[Region]:
    """Only the tallest strip of rows is cut into columns, since corners have too few pixels for a tile."""
    height, width = filter_of(node).window.size
    strips = list(_strips(node, 0))
    tallest, whole = max(strips, key=lambda strip: len(strip[0])), [(range(node.shape[2]), range(width))]
    regions = [
        Region(rows, columns, tap_rows, tap_columns)
        for rows, tap_rows in strips
        for columns, tap_columns in (_strips(node, 1) if splits_columns and rows == tallest[0] else whole)
    ]
    taps = [len(x.rows) * len(x.columns) * len(x.tap_rows) * len(x.tap_columns) for x in regions]
    saves = sum(taps) <= (1 - LEAST_SAVING) * node.shape[1] * node.shape[2] * height * width
    return regions if saves and all(taps) and len(regions) <= MOST_REGIONS else []


@lru_cache(maxsize=4096)
def _tiling(whole: Tile, outputs: int, runs: Runs, pixels: int) -> Tiling:
    """For the same panels: the tallest tile, or one that leaves fewer of the pixels over."""
    heights = sorted({min(whole.pixels, pixels), pixels // -(-pixels // whole.pixels)}, reverse=True)
    options = [Tiling(replace(whole, pixels=height, runs=runs), outputs) for height in heights]
    return min(options, key=lambda option: option.cycles(pixels))


def plan(site: CallSite, tiling: Tiling, block_rows: int) -> RegionPlan | None:
    node, op = site.node, filter_of(site.node)
    is_plain = type(op) in (Conv, IntConv) and op.groups == 1 and not tiling.storage
    if not is_plain or node.varies or not any(map(any, op.window.pads)):
        return None
    # A run can start or end at a tap only if that is a whole group of k into it.
    depth = op.weights.shape[3]
    regions = _regions(node, tiling.tile.runs.length == depth or depth % tiling.tile.microkernel.k_group == 0)
    return RegionPlan(site, tiling, block_rows, regions) if regions else None


@dataclass(frozen=True)
class RegionPlan:
    site: CallSite
    whole: Tiling
    block_rows: int
    regions: Sequence[Region]

    def cost(self, plain: Cost) -> Cost:
        cycles, overhead = 0.0, REGION_INSTRUCTIONS * self.site.core.rates.cycles_per_instruction
        for region in self.regions:
            tiling, blocks = self._tiling_of(region)
            cycles += sum(count * (overhead + tiling.cycles(pixels)) for pixels, count in blocks.items())
        added_bytes = len(self.regions) * (REGION_CODE_BYTES + 4 * self.whole.outputs)
        return replace(plain, cycles=cycles, weight_bytes=plain.weight_bytes + added_bytes)

    def lower(self, contents: Callable[[], PanelContents], split_panels: bool = False) -> Call:
        node, window, whole = self.site.node, filter_of(self.site.node).window, self.whole
        unpacked = contents()
        biases = np.stack([self._bias(region) for region in self.regions]).astype(unpacked.bias.dtype)
        packed = pack_panels(whole, replace(unpacked, bias=biases))
        fields: dict[str, Field] = {
            "weights": weights_of(packed),
            "height": node.shape[1],
            "block_rows": self.block_rows,
            "row_step": window.strides[0],
            "pad_top": window.pads[0][0],
            "pad_left": window.pads[1][0],
            "panels": whole.panel_count,
            "full_panels": whole.panels[0][0],
            "panel_bytes": packed[0].panel_bytes,
            "output_step": whole.tile.channels * node.dtype.itemsize,
            "split_panels": split_panels,
            "region_count": len(self.regions),
            "regions": [self._region_fields(index, region) for index, region in enumerate(self.regions)],
        }
        work, variant = whole.panel_count if split_panels else None, f"{whole.description} regions"
        return Call("ap_conv_regions", "conv_regions.h", "ap_conv_regions_layer", fields, work, variant)

    def _tiling_of(self, region: Region) -> tuple[Tiling, Counter[int]]:
        """Also returns how many blocks have each number of the region's pixels."""
        site, rows = self.site, region.rows
        blocks = Counter(
            count * len(region.columns)
            for band in range(0, rows.stop, site.band)
            for start in range(band, band + site.band, self.block_rows)
            if (count := min(start + self.block_rows, band + site.band, rows.stop) - max(start, rows.start)) > 0
        )
        size = len(region.tap_rows), len(region.tap_columns)
        runs = runs_of(filter_of(site.node), site.inputs[0], site.node.dtype.itemsize, size)
        usual = max(blocks, key=lambda pixels: pixels * blocks[pixels])
        return _tiling(self.whole.tile, self.whole.outputs, runs, usual), blocks

    def _bias(self, region: Region) -> Array:
        op, rows, columns = filter_of(self.site.node), region.tap_rows, region.tap_columns
        return folded_bias(op, (slice(rows.start, rows.stop), slice(columns.start, columns.stop)))

    def _region_fields(self, index: int, region: Region) -> dict[str, Field]:
        op, whole, source = filter_of(self.site.node), self.whole.tile, self.site.inputs[0]
        window, (tiling, _) = op.window, self._tiling_of(region)
        has_run_per_tap = whole.runs.length == op.weights.shape[3]
        row_depth, tap_depth = (
            whole.depth // window.size[0],
            whole.padded_length if has_run_per_tap else op.weights.shape[3],
        )
        loops = [(len(region.tap_rows), row_depth), (len(region.tap_columns) if has_run_per_tap else 1, tap_depth)]
        first = region.tap_rows.start * row_depth + region.tap_columns.start * tap_depth
        part = PanelPart(
            first, tuple(depth for count, depth in loops if count > 1), whole.depth, index, len(self.regions)
        )
        tiles = [replace(tile, part=part) for _, tile in tiling.panels]

        steps = Strides(window.strides[0] * source.row, window.strides[1] * source.pixel)
        rows = min(self.block_rows, len(region.rows))
        first_tap = region.tap_rows.start * window.dilations[0] * source.row
        first_tap += region.tap_columns.start * window.dilations[1] * source.pixel
        corner = [region.columns.start * steps.pixel + first_tap, region.columns.start * self.site.output.pixel]
        has_leftovers = len(region.columns) % tiling.tile.pixels
        return {
            "first_row": region.rows.start,
            "end_row": region.rows.stop,
            "width": len(region.columns),
            "tile_pixels": tiling.tile.pixels,
            "offsets": pixel_offsets(rows, len(region.columns), steps, self.site.output) + np.array(corner, INT32),
            "tile": [tile_routine(tile) for tile in tiles],
            **({"pixel": [tile_routine(replace(tile, pixels=1)) for tile in tiles]} if has_leftovers else {}),
        }
