"""Products of two stacks of matrices, neither of them constant."""

import math
from collections.abc import Iterator
from functools import partial

from ....ir import ops
from ....ir.graph import FLOAT32, INT32, INT64
from ....ir.sizes import capacity, least, varies
from ....schedule.kernel import Call, CallSite, Candidate, Cost, Field, Kernel, Reread
from ...views import View
from ..neon.conv_tile import Packing, Tile
from ..strided_matmul import StridedMatMul
from . import products
from .rows import any_axis, suffix


def _call(op: StridedMatMul, site: CallSite, tile: Tile | None = None, block_columns: int = 0) -> Call:
    *batch, rows, columns = site.node.shape
    strip_rows = tile.pixels if tile else products.ROWS_IN_PLACE
    strips = (rows + strip_rows - 1) // strip_rows
    fields: dict[str, Field] = {"rows": rows, "columns": columns, "depth": op.a.shape[-1]}
    fields |= {"strip_rows": strip_rows, "strips": strips}
    fields |= {"a": products.matrix_stack(op.a), "b": products.matrix_stack(op.b)}
    if tile:
        fields |= {"tile": products.tile_fields(tile), "block_columns": block_columns}
    return Call(
        f"ap_matmul_{suffix(site.node.dtype)}",
        "matmul.h",
        "ap_matmul_layer",
        fields,
        math.prod(batch) * strips,
        variant=f"packed {tile.pixels}x{tile.channels}" if tile else "",
        also_needs=("product.h",),
    )


def _candidates(site: CallSite) -> Iterator[Candidate]:
    node, core = site.node, site.core
    op = node.op if isinstance(node.op, StridedMatMul) else StridedMatMul(*(View.dense(x.shape) for x in node.inputs))
    count, rows, columns, depth = map(capacity, (math.prod(node.shape[:-2]), *node.shape[-2:], op.a.shape[-1]))
    b_bytes = depth * columns * node.dtype.itemsize
    rereads = [Reread(count * ((rows - 1) // products.ROWS_IN_PLACE) * b_bytes, b_bytes)]
    cycles = count * products.in_place_cycles(core, rows, depth, columns)
    yield Candidate(Cost(cycles, rereads=rereads), partial(_call, op, site))

    has_tiles = node.dtype == FLOAT32 and core.architecture != "native" and not varies(op.a.shape[-1])
    if has_tiles and depth and columns >= 4 and least(op.a.stride(-2)) >= 0:
        tile = products.choose_tile(core, rows, depth, columns, Packing.AT_RUN_TIME, lambda x: x.channels <= columns)
        panel_bytes = 4 * products.panel_floats(tile, depth, 1)
        panels = max(1, min(core.l2_bytes // 8 // panel_bytes, columns // tile.channels))
        cycles = products.packed_cycles(tile, rows, columns) + products.PACKED_ELEMENT.times(depth * columns, core)
        a_bytes, blocks = 4 * rows * depth, -(-columns // (panels * tile.channels))
        rereads = [Reread(count * (blocks - 1) * a_bytes, a_bytes + panels * panel_bytes)]
        cost = Cost(count * cycles, scratch_bytes=panels * panel_bytes, rereads=rereads)
        yield Candidate(cost, partial(_call, op, site, tile, panels * tile.channels))


KERNELS = [
    Kernel(op, _candidates, lambda node, core: node.dtype in (FLOAT32, INT32, INT64), honours_lengths=any_axis)
    for op in (ops.MatMul, StridedMatMul)
]
