"""What MatMul and attention share: tiles over a second operand that is packed at run time, as product.c calls them."""

from collections.abc import Callable

from armplan_boards.cores import Core

from ....schedule.kernel import Field
from ...views import View
from ..neon.conv_tile import DEPTH_STEP, Packing, Runs, Tile, cycles, round_up
from ..neon.epilogues import Clamp
from .gemm import Element, Gemm
from .panels import tile_routine
from .rows import places
from .tiling import Tiling, call_cycles, cheapest, tilings
from .timing import Cycles

PACKED_ELEMENT = Cycles(1.6, 1.2, 0.7, 0.5)
PRODUCT_IN_PLACE = Cycles(0.8, 0.45, 0.28, 0.14)
"""Of one multiply-add, where a few rows share each load."""

PRODUCT_OF_ONE_ROW = Cycles(1.2, 0.85, 0.35, 0.2)
ROWS_IN_PLACE = 4


def choose_tile(
    core: Core, rows: int, depth: int, columns: int, packing: Packing, fits: Callable[[Tile], bool] = lambda tile: True
) -> Tile:
    """Every tile is whole, so the rows and the columns count as rounded up to its size."""
    runs = Runs((), round_up(depth, DEPTH_STEP) if packing == Packing.AT_RUN_TIME_ANY_DEPTH else depth)
    gemm = Gemm(Element.FLOAT32, Element.FLOAT32, runs, round_up(columns, 4), Clamp(4), packing=packing)
    candidates = [_WholeTiles(x.tile, x.outputs) for x in tilings(gemm, core, rows) if fits(x.tile)]
    return cheapest(candidates, rows).tile


class _WholeTiles(Tiling):
    def cycles(self, pixels: int) -> float:
        return packed_cycles(self.tile, pixels, self.outputs)


def packed_cycles(tile: Tile, rows: int, columns: int) -> float:
    return -(-columns // tile.channels) * (call_cycles(tile.core) + -(-rows // tile.pixels) * cycles(tile))


def in_place_cycles(core: Core, rows: int, depth: int, columns: int) -> float:
    single = rows % ROWS_IN_PLACE
    size = round_up(depth, 4) * round_up(columns, 4)
    return PRODUCT_IN_PLACE.times((rows - single) * size, core) + PRODUCT_OF_ONE_ROW.times(single * size, core)


def panel_floats(tile: Tile, depth: int, columns: int) -> int:
    return round_up(depth, DEPTH_STEP) * round_up(columns, tile.channels)


def tile_fields(tile: Tile) -> dict[str, Field]:
    """The members of an ap_product_tile."""
    return {"routine": tile_routine(tile), "rows": tile.pixels, "columns": tile.channels}


def matrix_stack(view: View) -> dict[str, Field]:
    """The members of an ap_matrix_stack."""
    strides = {"row_stride": view.stride(-2), "column_stride": view.stride(-1)}
    return {"start": view.start, **strides, "matrices": places(view.batch, operand=0)}
