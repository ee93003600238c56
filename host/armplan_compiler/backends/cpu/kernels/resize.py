"""Resizing images."""

import numpy as np

from ....ir import ops
from ....ir.graph import FLOAT32, INT8, INT32, Array, Node
from ....ir.ops.spatial import Resize, neighbours
from ....schedule.kernel import Call, CallSite, Cost, Field, ImageAccess
from .element_cycles import element_cycles
from .rows import row
from .timing import Cycles

NEAREST_PIXEL = Cycles(a9=9, a53=8, a72=4, a76=3)
LINEAR_ELEMENT = Cycles(a9=8.7, a53=7.4, a72=2.3, a76=1.1)

SCRATCH_OVERRUN = 64
"""How many bytes the last vector of an interpolated row may extend past the row's end."""


def _nearest(op: ops.ResizeNearest, site: CallSite) -> Call:
    fields: dict[str, Field] = {
        "width": len(op.columns),
        "pixel_bytes": site.node.shape[3] * site.node.dtype.itemsize,
        "rows": op.rows.astype(INT32),
        "columns": op.columns.astype(INT32) * site.inputs[0].pixel,
    }
    return Call("ap_resize_nearest", "resize.h", "ap_resize_nearest_layer", fields)


def _nearest_cost(op: ops.ResizeNearest, site: CallSite) -> Cost:
    node, core = site.node, site.core
    return Cost(element_cycles("copy").times(node.nbytes, core) + NEAREST_PIXEL.times(node.size // node.shape[3], core))


def _linear(op: Resize, site: CallSite) -> Call:
    _, height, width, channels = site.node.inputs[0].shape
    integer = isinstance(op, ops.IntResize)

    def table(coordinates: Array, size: int, step: int) -> Array:
        before, after, fraction = (ops.IntResize.neighbours if integer else neighbours)(coordinates, size)
        return np.stack([before * step, after * step, fraction.view(INT32)], -1).astype(INT32)

    fields: dict[str, Field] = {"width": len(op.columns), "input_width": width, "channels": channels}
    fields |= {"rows": table(op.rows, height, 1), "columns": table(op.columns, width, channels)}
    return Call("ap_int_resize" if integer else "ap_resize_linear", "resize.h", "ap_resize_linear_layer", fields)


def _linear_cost(op: Resize, site: CallSite) -> Cost:
    _, _, width, channels = site.node.inputs[0].shape
    cycles = LINEAR_ELEMENT.times(site.node.size, site.core)
    return Cost(cycles, scratch_bytes=4 * width * channels + SCRATCH_OVERRUN)


def _any_rows(op: Resize, node: Node) -> ImageAccess:
    return ImageAccess(window=None)


KERNELS = [
    row(ops.ResizeNearest, _nearest, cost=_nearest_cost, image=_any_rows),
    row(ops.ResizeLinear, _linear, cost=_linear_cost, dtypes=(FLOAT32,), image=_any_rows),
    row(ops.IntResize, _linear, cost=_linear_cost, dtypes=(INT8,), image=_any_rows),
]
