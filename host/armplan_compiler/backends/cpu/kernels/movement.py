"""Data movement operators: copies, slices, broadcasts, transposes, concatenation, padding, gathers and scatters."""

import math
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from ....ir import ops
from ....ir.graph import Node, Sizes
from ....ir.sizes import capacity, maximum
from ....schedule.copy import Copy
from ....schedule.kernel import Call, CallSite, Cost, Field, ImageAccess, InlineArray, image_shape
from ...strides import Axis, axes_of, dense_strides, merged
from ..fused_ops import Rearranged
from .element_cycles import element_cycles
from .rows import any_axis, row, split_at_axis, suffix
from .timing import Cycles
from .walk import Walk

StridedCopy: TypeAlias = ops.Slice | ops.Broadcast | ops.Transpose | Rearranged

BYTES = (1, 1)
VECTOR_BYTES = 16
STRIP = 64
"""One unit of a transpose's work covers this many elements of the matrix's longer side."""

MOST_PLANES = 4

COPIED_RUN, MOVED_ELEMENT = Cycles(a9=9, a53=9, a72=5, a76=3), Cycles(a9=5, a53=4, a72=2, a76=1.5)
TRANSPOSED_STRIP = Cycles(a9=25, a53=22, a72=12, a76=7)
TRANSPOSED_ELEMENT = {1: Cycles(a9=0.7, a53=0.42, a72=0.26, a76=0.17), 4: Cycles(a9=1.6, a53=1.3, a72=0.9, a76=0.4)}
"""By the element's size."""


def _copy_walk(site: CallSite) -> Walk:
    rows, width, channels = image_shape(site.node.shape)
    output, (source,) = site.output, site.inputs
    inner = [Axis(width, (output.pixel, source.pixel)), Axis(channels * site.node.dtype.itemsize, BYTES)]
    return Walk(Axis(rows, (output.row, source.row)), inner, BYTES)


def _copy(op: Copy, site: CallSite) -> Call:
    return Call("ap_copy", "copy.h", "ap_walk", _copy_walk(site).fields())


def _copy_cost(op: Copy, site: CallSite) -> Cost:
    return _copy_walk(site).cost("copy", site.core, site.calls)


def _strides(node: Node) -> list[int]:
    return dense_strides(node.shape, node.dtype.itemsize)


def _strided_walk(op: StridedCopy, node: Node) -> Walk:
    shape, size, strides, start = node.shape, node.dtype.itemsize, _strides(node.inputs[0]), 0
    if isinstance(op, ops.Slice):
        start = sum(kept.start * stride for kept, stride in zip(op.ranges, strides, strict=True))
        strides = [kept.step * stride for kept, stride in zip(op.ranges, strides, strict=True)]
    elif isinstance(op, ops.Transpose):
        strides = [strides[axis] for axis in op.order]
    elif isinstance(op, Rearranged):
        shape, strides = tuple(x.size for x in op.view.loops), [size * x.strides[0] for x in op.view.loops]
    axes = [*axes_of(shape, dense_strides(shape, size), strides), Axis(size, BYTES)]
    return replace(Walk.dense(axes, BYTES), starts={1: start})


def _strided_copy(op: StridedCopy, site: CallSite) -> Call:
    walk = _strided_walk(op, site.node)
    return Call("ap_copy", "copy.h", "ap_walk", walk.fields(), walk.units.size)


def _strided_copy_cost(op: StridedCopy, site: CallSite) -> Cost:
    read_bytes = min(capacity(site.node.nbytes), capacity(site.node.inputs[0].nbytes))
    return replace(_strided_walk(op, site.node).cost("copy", site.core), partial_reads={0: read_bytes})


def _matrices(op: ops.Transpose, node: Node) -> tuple[int, int, int] | None:
    """Their count, rows and columns, if the operator transposes a stack of matrices that transpose.c can."""
    size, strides = node.dtype.itemsize, [_strides(node.inputs[0])[axis] for axis in op.order]
    axes = merged(axes_of(node.shape, _strides(node), strides))
    if size not in (1, 4) or len(axes) not in (2, 3) or axes[-2].strides[1] != size:
        return None
    columns, rows = axes[-2:]
    count = math.prod(axis.size for axis in axes[:-2])
    return (count, rows.size, columns.size) if rows.strides[1] == columns.size * size else None


def _transpose(op: ops.Transpose, site: CallSite) -> Call:
    matrices = _matrices(op, site.node)
    assert matrices
    count, rows, columns = matrices
    strips = (maximum(rows, columns) + STRIP - 1) // STRIP
    fields = {"rows": rows, "columns": columns, "strip": STRIP, "strips": strips}
    name = f"ap_transpose_{8 * site.node.dtype.itemsize}"
    return Call(name, "transpose.h", "ap_transpose_layer", fields, count * strips)


def _transposing_cost(site: CallSite, strips: int, rows: int, columns: int) -> Cost:
    (few, many), size = sorted(map(capacity, (rows, columns))), site.node.dtype.itemsize
    has_vectors = few >= (8 if size == 1 else 4) or (few <= 4 and many * size >= VECTOR_BYTES)
    rate = TRANSPOSED_ELEMENT[size] if has_vectors else MOVED_ELEMENT
    return Cost(rate.times(site.node.size, site.core) + TRANSPOSED_STRIP.times(strips, site.core))


def _transpose_cost(op: ops.Transpose, site: CallSite) -> Cost:
    count, rows, columns = map(capacity, _matrices(op, site.node) or ())
    return _transposing_cost(site, count * math.ceil(max(rows, columns) / STRIP), rows, columns)


def _interleaves_planes(op: ops.Transpose, node: Node) -> bool:
    is_image = op.order == (0, 2, 3, 1) and node.shape[0] == 1 and node.dtype.itemsize in (1, 4)
    return is_image and not node.varies and node.shape[3] <= MOST_PLANES


def _interleave(op: ops.Transpose, site: CallSite) -> Call:
    fields = {"width": site.node.shape[2], "channels": site.node.shape[3]}
    return Call(f"ap_interleave_{8 * site.node.dtype.itemsize}", "transpose.h", "ap_interleave_layer", fields)


def _interleave_cost(op: ops.Transpose, site: CallSite) -> Cost:
    return _transposing_cost(site, *site.node.shape[1:])


def _runs_cost(site: CallSite, runs: int) -> Cost:
    """For a kernel that fills its output with that many contiguous runs."""
    return Cost(element_cycles("copy").times(site.node.nbytes, site.core) + COPIED_RUN.times(runs, site.core))


def _concat_cost(op: ops.Concat, site: CallSite) -> Cost:
    return _runs_cost(site, math.prod(site.node.shape[: op.axis]) * len(site.inputs))


def _pad_cost(op: ops.Pad, site: CallSite) -> Cost:
    innermost = max((axis for axis, pads in enumerate(op.pads) if any(pads)), default=0)
    return _runs_cost(site, 2 * math.prod(site.node.shape[:innermost]))


def _gather_cost(op: ops.Gather, site: CallSite) -> Cost:
    source, indices = site.node.inputs
    cost = _runs_cost(site, math.prod(source.shape[: op.axis]) * indices.size)
    return replace(cost, partial_reads={0: min(capacity(site.node.nbytes), capacity(source.nbytes))})


def _scatter_cost(op: ops.Scatter, site: CallSite) -> Cost:
    return _runs_cost(site, site.node.inputs[1].size)


def _concat(op: ops.Concat, site: CallSite) -> Call:
    node = site.node
    outer = math.prod(node.shape[: op.axis])
    widths = [math.prod(part.shape[op.axis :]) * part.dtype.itemsize for part in node.inputs]
    fields: dict[str, Field] = {
        "input_count": len(widths),
        "widths": InlineArray("int32_t", widths),
        "output_width": sum(widths),
    }
    return Call("ap_concat", "copy.h", "ap_concat_layer", fields, outer)


def _pattern(op: ops.Pad, node: Node) -> list[int]:
    return list(np.full(VECTOR_BYTES // node.dtype.itemsize, op.value, node.dtype).tobytes())


def _pads_image(op: ops.Pad, node: Node) -> bool:
    only_channels = not any(map(any, op.pads[:-1]))
    return node.rank > 0 and (only_channels or (node.rank == 4 and node.shape[0] == 1))


def _pad_window(op: ops.Pad, node: Node) -> ops.Window:
    return ops.Window(pads=(op.pads[1], op.pads[2])) if node.rank == 4 else ops.Window()


def _pad_image(op: ops.Pad, site: CallSite) -> Call:
    node, size = site.node, site.node.dtype.itemsize
    (top, _), (left, _) = _pad_window(op, node).pads
    input_height, input_width, input_channels = image_shape(node.inputs[0].shape)
    _, width, channels = image_shape(node.shape)
    fields: dict[str, Field] = {
        "top": top, "left": left, "input_height": input_height, "input_width": input_width, "width": width,
        "before": op.pads[-1][0] * size, "input_pixel_bytes": input_channels * size, "pixel_bytes": channels * size,
        "pattern": _pattern(op, node),
    }  # fmt: skip
    return Call("ap_pad_image", "copy.h", "ap_pad_image_layer", fields)


def _pad(op: ops.Pad, site: CallSite) -> Call:
    node, (source,) = site.node, site.node.inputs
    start = sum(before * stride for (before, _), stride in zip(op.pads, _strides(node), strict=True))
    axes = [*axes_of(source.shape, _strides(node), _strides(source)), Axis(node.dtype.itemsize, BYTES)]
    walk = replace(Walk.dense(axes, BYTES), starts={0: start})
    fields: dict[str, Field] = {"interior": walk.fields(), "interior_units": walk.units.size, "bytes": node.nbytes}
    return Call("ap_pad", "copy.h", "ap_pad_layer", {**fields, "pattern": _pattern(op, node)}, work=1)


def _gather(op: ops.Gather, site: CallSite) -> Call:
    source, indices = site.node.inputs
    outer, length, inner = split_at_axis(source.shape, op.axis)
    fields = {"length": length, "count": indices.size, "bytes": inner * source.dtype.itemsize}
    name = f"ap_gather_{8 * indices.dtype.itemsize}"
    return Call(name, "gather.h", "ap_gather_layer", fields, outer * indices.size)


def _scatter(op: ops.Scatter, site: CallSite) -> Call:
    _, length, inner = split_at_axis(site.node.shape, 0)
    fields = {"length": length, "count": site.node.inputs[1].size, "bytes": inner * site.node.dtype.itemsize}
    name = f"ap_scatter_add_{suffix(site.node.dtype)}" if op.accumulate else "ap_scatter"
    return Call(name, "gather.h", "ap_gather_layer", fields)


def _sizes(op: Sizes, site: CallSite) -> Call:
    fields: dict[str, Field] = {"values": InlineArray(f"{op.dtype}_t", op.values), "bytes": site.node.nbytes}
    return Call("ap_store", "copy.h", "ap_store_layer", fields)


_row = partial(row, honours_lengths=any_axis)

KERNELS = [
    _row(Sizes, _sizes),
    _row(Copy, _copy, cost=_copy_cost, image=lambda op, node: ImageAccess()),
    row(
        ops.Transpose,
        _interleave,
        cost=_interleave_cost,
        accepts=_interleaves_planes,
        image=lambda op, node: ImageAccess(window=None),
    ),
    _row(ops.Transpose, _transpose, cost=_transpose_cost, accepts=lambda op, node: bool(_matrices(op, node))),
    _row(ops.Transpose, _strided_copy, cost=_strided_copy_cost),
    _row(ops.Slice, _strided_copy, cost=_strided_copy_cost),
    _row(ops.Broadcast, _strided_copy, cost=_strided_copy_cost),
    row(Rearranged, _strided_copy, cost=_strided_copy_cost),
    _row(ops.Concat, _concat, cost=_concat_cost),
    row(
        ops.Pad,
        _pad_image,
        cost=_pad_cost,
        accepts=_pads_image,
        image=lambda op, node: ImageAccess(_pad_window(op, node)),
    ),
    _row(ops.Pad, _pad, cost=_pad_cost),
    _row(ops.Gather, _gather, cost=_gather_cost),
    _row(ops.Scatter, _scatter, cost=_scatter_cost),
]
