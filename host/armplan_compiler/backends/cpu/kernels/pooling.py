"""Pooling, and the mean over a whole image."""

import math

import numpy as np

from ....ir import ops
from ....ir.graph import FLOAT32, INT8, INT32, UINT8, Array, Node
from ....ir.sizes import capacity, varies
from ....schedule.kernel import Call, CallSite, Cost, Field, ImageAccess
from .rows import int_output, only_rows, row, suffix
from .timing import Cycles

PIXEL, TAP_STEP = Cycles(a9=20, a53=16, a72=11, a76=5), Cycles(a9=3, a53=3, a72=1.6, a76=0.7)
TAP, INT_AVERAGE_TAP = Cycles(a9=3.4, a53=2.8, a72=1.4, a76=0.55), Cycles(a9=4, a53=4.4, a72=1.8, a76=1.1)
"""For one vector of channels."""


def _taps(window: ops.Window, axis: int, size: int, outputs: int) -> Array:
    """For each output row or column, the first of its taps that is inside the image, and how many are."""
    dilation = window.dilations[axis]
    starts = np.arange(outputs) * window.strides[axis] - window.pads[axis][0]
    skipped = np.maximum(-(starts // dilation), 0)
    counts = np.maximum(np.minimum((size - 1 - starts) // dilation + 1, window.size[axis]) - skipped, 0)
    return np.stack([np.where(counts > 0, starts + skipped * dilation, 0), counts], -1).astype(INT32)


def _pool(window: ops.Window, node: Node) -> dict[str, Field]:
    batch, height, width, channels = node.inputs[0].shape
    # The scheduler splits batches unless the window is one pixel, in which case a batch is just a taller image.
    rows = _taps(window, 0, capacity(batch * height), capacity(batch * node.shape[1]))
    columns = _taps(window, 1, width, node.shape[2])
    fields: dict[str, Field] = {"width": node.shape[2], "pixel_bytes": channels * node.dtype.itemsize}
    return {**fields, "dilations": window.dilations, "rows": rows, "columns": columns, "input_height": batch * height}


def _max_pool(op: ops.MaxPool, site: CallSite) -> Call:
    return Call(f"ap_max_pool_{suffix(site.node.dtype)}", "pooling.h", "ap_pool_layer", _pool(op.window, site.node))


def _average_pool(op: ops.AveragePool, site: CallSite) -> Call:
    divisor = math.prod(op.window.size) if op.count_pads or not any(map(any, op.window.pads)) else 0
    fields: dict[str, Field] = {"pool": _pool(op.window, site.node), "divisor": divisor}
    return Call("ap_average_pool", "pooling.h", "ap_average_pool_layer", fields)


def _int_average_pool(op: ops.IntAveragePool, site: CallSite) -> Call:
    multipliers = op.rescale.multipliers.astype(INT32)
    per_pixel = multipliers.size > 1
    fields: dict[str, Field] = {
        "pool": _pool(op.window, site.node),
        "input_zero": op.input_zero,
        "multipliers": np.broadcast_to(multipliers, (*site.node.shape[:3], 1)) if per_pixel else multipliers,
        "multiplier_step": int(per_pixel),
        "output": int_output(op.rescale),
    }
    return Call("ap_int_average_pool", "pooling.h", "ap_int_average_pool_layer", fields)


def _cost(op: ops.MaxPool | ops.AveragePool | ops.IntAveragePool, site: CallSite) -> Cost:
    node, core = site.node, site.core
    pixels, vectors = math.prod(node.shape[:3]), (node.shape[3] * node.dtype.itemsize + 15) // 16
    taps = min(math.prod(op.window.size), capacity(math.prod(node.inputs[0].shape[1:3])))
    # Four vectors of channels share each step of the loop over the taps, and any others take one each.
    steps = capacity(vectors) // 4 + capacity(vectors) % 4
    tap = INT_AVERAGE_TAP if isinstance(op, ops.IntAveragePool) else TAP
    per_pixel = PIXEL.times(1 + steps, core) + taps * (TAP_STEP.times(steps, core) + tap.times(vectors, core))
    return Cost(capacity(pixels) * per_pixel)


def _access(op: ops.MaxPool | ops.AveragePool | ops.IntAveragePool, node: Node) -> ImageAccess:
    return ImageAccess(op.window)


def _fixed_width(node: Node) -> bool:
    return not varies(node.inputs[0].shape[2])


def _is_global_average(op: ops.Reduce, node: Node) -> bool:
    return op == ops.Reduce("mean", (1, 2)) and node.rank == 4 and node.shape[0] == 1 and node.shape[3] >= 4


def _whole_image(node: Node) -> ops.Window:
    _, height, width, _ = node.inputs[0].shape
    return ops.Window((height, width))


POOLED_TYPES = FLOAT32, INT8, UINT8, INT32

KERNELS = [
    row(ops.MaxPool, _max_pool, cost=_cost, dtypes=POOLED_TYPES, image=_access, honours_lengths=_fixed_width),
    row(ops.AveragePool, _average_pool, cost=_cost, dtypes=(FLOAT32,), image=_access, honours_lengths=_fixed_width),
    row(ops.IntAveragePool, _int_average_pool, cost=_cost, image=_access, honours_lengths=only_rows),
    row(
        ops.Reduce,
        lambda op, site: _average_pool(ops.AveragePool(_whole_image(site.node)), site),
        cost=lambda op, site: _cost(ops.AveragePool(_whole_image(site.node)), site),
        dtypes=(FLOAT32,),
        accepts=_is_global_average,
        image=lambda op, node: ImageAccess(_whole_image(node)),
    ),
]
