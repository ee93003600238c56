"""Data movement operators: copies, slices, broadcasts, transposes, concatenation, padding, gathers and scatters."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....ir import ops
from ....ir.graph import Node, Sizes
from ....ir.sizes import maximum
from ....schedule.copy import Copy
from ....schedule.kernel import Call, CallSite, Field, ImageAccess, InlineArray, image_shape
from ...strides import Axis, axes_of, dense_strides, merged
from .rows import any_axis, row, split_at_axis
from .walk import Walk

BYTES = (1, 1)
VECTOR_BYTES = 16
STRIP = 64
"""One unit of a transpose's work covers this many elements of the matrix's longer side."""


def _copy(op: Copy, site: CallSite) -> Call:
    rows, width, channels = image_shape(site.node.shape)
    output, (source,) = site.output, site.inputs
    inner = [Axis(width, (output.pixel, source.pixel)), Axis(channels * site.node.dtype.itemsize, BYTES)]
    return Call("ap_copy", "copy.h", "ap_walk", Walk(Axis(rows, (output.row, source.row)), inner, BYTES).fields())


def _strides(node: Node) -> list[int]:
    return dense_strides(node.shape, node.dtype.itemsize)


def _strided_copy(node: Node, input_strides: Sequence[int], start: int = 0) -> Call:
    axes = [*axes_of(node.shape, _strides(node), input_strides), Axis(node.dtype.itemsize, BYTES)]
    walk = replace(Walk.dense(axes, BYTES), starts={1: start})
    return Call("ap_copy", "copy.h", "ap_walk", walk.fields(), walk.units.size)


def _slice(op: ops.Slice, site: CallSite) -> Call:
    axes = list(zip(op.ranges, _strides(site.node.inputs[0]), strict=True))
    start = sum(kept.start * stride for kept, stride in axes)
    return _strided_copy(site.node, [kept.step * stride for kept, stride in axes], start)


def _broadcast(op: ops.Broadcast, site: CallSite) -> Call:
    return _strided_copy(site.node, _strides(site.node.inputs[0]))


def _transpose(op: ops.Transpose, site: CallSite) -> Call:
    node, size = site.node, site.node.dtype.itemsize
    strides = [_strides(node.inputs[0])[axis] for axis in op.order]
    axes = merged(axes_of(node.shape, _strides(node), strides))
    if size not in (1, 4) or len(axes) not in (2, 3) or axes[-2].strides[1] != size:
        return _strided_copy(node, strides)
    columns, rows = axes[-2:]
    if rows.strides[1] != columns.size * size:
        return _strided_copy(node, strides)
    matrices = math.prod(axis.size for axis in axes[:-2])
    strips = (maximum(rows.size, columns.size) + STRIP - 1) // STRIP
    fields = {"rows": rows.size, "columns": columns.size, "strip": STRIP, "strips": strips}
    return Call(f"ap_transpose_{8 * size}", "transpose.h", "ap_transpose_layer", fields, matrices * strips)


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
    return Call("ap_scatter", "gather.h", "ap_gather_layer", fields)


def _sizes(op: Sizes, site: CallSite) -> Call:
    fields: dict[str, Field] = {"values": InlineArray(f"{op.dtype}_t", op.values), "bytes": site.node.nbytes}
    return Call("ap_store", "copy.h", "ap_store_layer", fields)


KERNELS = [
    row(Sizes, _sizes, honours_lengths=any_axis),
    row(Copy, _copy, image=lambda op, node: ImageAccess(), honours_lengths=any_axis),
    row(ops.Slice, _slice, honours_lengths=any_axis),
    row(ops.Broadcast, _broadcast, honours_lengths=any_axis),
    row(ops.Transpose, _transpose, honours_lengths=any_axis),
    row(ops.Concat, _concat, honours_lengths=any_axis),
    row(ops.Pad, _pad_image, accepts=_pads_image, image=lambda op, node: ImageAccess(_pad_window(op, node))),
    row(ops.Pad, _pad, honours_lengths=any_axis),
    row(ops.Gather, _gather, honours_lengths=any_axis),
    row(ops.Scatter, _scatter, honours_lengths=any_axis),
]
