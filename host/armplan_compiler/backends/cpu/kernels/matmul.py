"""Products of two stacks of matrices, neither of them constant."""

import math

from ....ir import ops
from ....ir.graph import FLOAT32, INT32, INT64
from ....schedule.kernel import Call, CallSite, Field
from ...views import View
from ..strided_matmul import StridedMatMul
from .rows import any_axis, places, row, suffix

TILE_ROWS = 4


def _operand(view: View, outer_axis: int) -> dict[str, Field]:
    return {"start": view.start, "stride": view.stride(outer_axis), "matrices": places(view.batch, operand=0)}


def _strided(op: StridedMatMul, site: CallSite) -> Call:
    *batch, rows, columns = site.node.shape
    tiles, is_transposed = (rows + TILE_ROWS - 1) // TILE_ROWS, not op.b.has_contiguous(-1)
    fields: dict[str, Field] = {"rows": rows, "columns": columns, "depth": op.a.shape[-1], "tiles": tiles}
    fields |= {"a": _operand(op.a, -2), "b": _operand(op.b, -1 if is_transposed else -2)}
    name = f"ap_matmul_{'transposed_' * is_transposed}{suffix(site.node.dtype)}"
    return Call(name, "matmul.h", "ap_matmul_layer", fields, math.prod(batch) * tiles)


def _dense(op: ops.MatMul, site: CallSite) -> Call:
    return _strided(StridedMatMul(*(View.dense(x.shape) for x in site.node.inputs)), site)


KERNELS = [
    row(ops.MatMul, _dense, dtypes=(FLOAT32, INT32, INT64), honours_lengths=any_axis),
    row(StridedMatMul, _strided, dtypes=(FLOAT32,), honours_lengths=any_axis),
]
