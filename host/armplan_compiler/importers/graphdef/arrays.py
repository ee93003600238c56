"""Constants, shapes, and operators that move elements."""

from typing import Literal

import numpy as np

from ... import limits
from ...errors import ModelError
from ...ir import builder
from ...ir.graph import INT32, Node, constant, require
from ...ir.ops.elementwise import broadcast_shapes
from ..core.checks import look_up, require_same_length, with_min_rank
from ..core.values import Results
from ..lowerings import counts, indexing, masks, movement
from ..lowerings.scatter import scatter_nd_sum
from .call import OPERATORS, GraphDefCall

CONSTANTS_ONLY = "On constants only."
MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


@OPERATORS.add("Const", "HostConst")
def const(call: GraphDefCall) -> Node:
    return constant(call.attribute("value", np.ndarray))


@OPERATORS.add("Shape", "ShapeN")
def shape(call: GraphDefCall) -> Results:
    return [constant(x.shape, call.attribute("out_type", np.dtype, INT32)) for x in call.inputs]


@OPERATORS.add("Size")
def size(call: GraphDefCall) -> Node:
    return constant(call.input(0).size, call.attribute("out_type", np.dtype, INT32))


@OPERATORS.add("Rank")
def rank(call: GraphDefCall) -> Node:
    return constant(call.input(0).rank, INT32)


@OPERATORS.add("Fill")
def fill(call: GraphDefCall) -> Node:
    return builder.broadcast(call.input(1), call.integers(0, "shape"))


@OPERATORS.add("ZerosLike", "OnesLike")
def filled_like(call: GraphDefCall) -> Node:
    return movement.filled(call.input(0).shape, call.kind == "OnesLike", call.input(0).dtype)


@OPERATORS.add("Range", shape_from_data=True, note="On constants and lengths only.")
def range_(call: GraphDefCall) -> Node:
    if any(call.input(index).data is None for index in range(3)):
        return indexing.varying_range(call.input(0), call.input(1), call.input(2), call.input(0).dtype)
    start, limit, step = (call.constant(index, "bounds") for index in range(3))
    return indexing.arithmetic_range(start, limit, step, start.dtype)


@OPERATORS.add("LinSpace", note=CONSTANTS_ONLY)
def lin_space(call: GraphDefCall) -> Node:
    start, stop = call.constant(0, "start"), call.constant(1, "end")
    require(start.size == stop.size == 1 and start.dtype.kind == "f", "its start and end must each be one float")
    limits.require_tensor([count := call.integer(2, "count")], itemsize=8)
    return constant(np.linspace(start, stop, count), start.dtype)


@OPERATORS.add("BroadcastArgs", note=CONSTANTS_ONLY)
def broadcast_args(call: GraphDefCall) -> Node:
    return constant(broadcast_shapes(call.integers(0, "shape"), call.integers(1, "shape")), call.input(0).dtype)


@OPERATORS.add("InvertPermutation", note=CONSTANTS_ONLY)
def invert_permutation(call: GraphDefCall) -> Node:
    return constant(np.argsort(call.integers(0, "permutation")), call.input(0).dtype)


@OPERATORS.add("Where")
def where(call: GraphDefCall) -> Node:
    return masks.true_coordinates(call.input(0), axis=1)


@OPERATORS.add("ListDiff", shape_from_data=True, note=CONSTANTS_ONLY)
def list_diff(call: GraphDefCall) -> Results:
    values = call.constant(0, "list").reshape(-1)
    kept = np.flatnonzero(~np.isin(values, call.constant(1, "list")))
    return [constant(values[kept]), constant(kept, call.attribute("out_idx", np.dtype, INT32))]


@OPERATORS.add(
    "Unique", "DynamicPartition", shape_from_data=True, note="Refused: the output's shape depends on the data."
)
def varying_length(call: GraphDefCall) -> Node:
    raise ModelError("it is not supported, even on constants")


@OPERATORS.add("DynamicStitch", note="The indices must be constants.")
def dynamic_stitch(call: GraphDefCall) -> Node:
    count = len(call.inputs) // 2
    indices = [value for index in range(count) for value in call.integers(index, "indices")]
    row = call.input(count).shape[call.input(0).rank :]
    rows = builder.concat([builder.reshape(part, (-1, *row)) for part in call.inputs[count:] if part.size], 0)
    last = {index: place for place, index in enumerate(indices)}
    require(last and sorted(last) == list(range(len(last))), "its indices must cover every row of its output")
    return builder.gather(rows, constant([last[index] for index in range(max(last) + 1)], INT32))


@OPERATORS.add("Reshape")
def reshape(call: GraphDefCall) -> Node:
    return builder.reshape(call.input(0), call.integers(1, "shape"))


@OPERATORS.add("Squeeze")
def squeeze(call: GraphDefCall) -> Node:
    return movement.squeeze(call.input(0), call.attribute("squeeze_dims", list[int], None) or None)


@OPERATORS.add("ExpandDims")
def expand_dims(call: GraphDefCall) -> Node:
    return movement.unsqueeze(call.input(0), [call.integer(1, "axis")])


@OPERATORS.add("Transpose")
def transpose(call: GraphDefCall) -> Node:
    return builder.transpose(call.input(0), call.integers(1, "permutation"))


@OPERATORS.add("BroadcastTo")
def broadcast_to(call: GraphDefCall) -> Node:
    return builder.broadcast(call.input(0), call.integers(1, "shape"))


@OPERATORS.add("Tile")
def tile(call: GraphDefCall) -> Node:
    return movement.tile(call.input(0), call.integers(1, "multiples"))


@OPERATORS.add("Concat")
def concat(call: GraphDefCall) -> Node:
    return builder.concat(call.inputs[1:], call.integer(0, "axis"))


@OPERATORS.add("ConcatV2")
def concat_v2(call: GraphDefCall) -> Node:
    *parts, _ = call.inputs
    return builder.concat(parts, call.integer(len(parts), "axis"))


@OPERATORS.add("Pack")
def pack(call: GraphDefCall) -> Node:
    return movement.stack(call.inputs, call.attribute("axis", int, 0))


@OPERATORS.add("Unpack")
def unpack(call: GraphDefCall) -> Results:
    parts, count = movement.unstack(call.input(0), call.attribute("axis", int, 0)), call.attribute("num", int)
    require(len(parts) == count, f"it unpacks {count} parts, but its input has {len(parts)}")
    return parts


@OPERATORS.add("Split")
def split(call: GraphDefCall) -> Results:
    return movement.split(call.input(1), call.integer(0, "axis"), call.attribute("num_split", int))


@OPERATORS.add("SplitV")
def split_v(call: GraphDefCall) -> Results:
    return movement.split(call.input(0), call.integer(2, "axis"), call.integers(1, "sizes"))


@OPERATORS.add("Slice")
def slice_(call: GraphDefCall) -> Node:
    x, starts = call.input(0), call.integers(1, "start")
    return movement.sized_slice(x, starts, counts.slice_sizes(x, starts, call.input(2)))


@OPERATORS.add("StridedSlice")
def strided_slice(call: GraphDefCall) -> Node:
    x, begin, strides = call.input(0), call.integers(1, "begin"), call.integers(3, "strides")
    flags = {key: call.attribute(key, int, 0) for key in MASKS}
    end = counts.strided_slice_ends(x, call.input(2), strides, bool(flags["ellipsis_mask"] or flags["new_axis_mask"]))
    return movement.strided_slice(x, begin, end, strides, **flags)


@OPERATORS.add("ReverseV2")
def reverse(call: GraphDefCall) -> Node:
    return movement.reverse(call.input(0), call.integers(1, "axes"))


@OPERATORS.add("ReverseSequence")
def reverse_sequence(call: GraphDefCall) -> Node:
    time_axis, batch_axis = call.attribute("seq_dim", int), call.attribute("batch_dim", int, 0)
    return indexing.reverse_sequence(call.input(0), call.input(1), time_axis, batch_axis)


@OPERATORS.add("Roll")
def roll(call: GraphDefCall) -> Node:
    x = call.input(0)
    shifts, axes = call.integers(1, "shift"), call.integers(2, "axis")
    require_same_length("shifts and axes", shifts, axes)
    for shift, axis in zip(shifts, axes, strict=True):
        cut = -shift % max(builder.size_of(x, axis), 1)
        x = builder.concat([builder.narrow(x, axis, cut, None), builder.narrow(x, axis, 0, cut)], axis)
    return x


@OPERATORS.add("Pad", "PadV2")
def pad(call: GraphDefCall) -> Node:
    return movement.pad_with(call.input(0), call.pairs(1, "paddings"), call.optional(2) or constant(0))


def mirrored(call: GraphDefCall, x: Node, index: int) -> Node:
    modes: dict[str, Literal["reflect", "symmetric"]] = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}
    return movement.pad_with_mode(x, call.pairs(index, "paddings"), look_up(modes, call.attribute("mode", str), "mode"))


@OPERATORS.add("MirrorPad")
def mirror_pad(call: GraphDefCall) -> Node:
    return mirrored(call, call.input(0), 1)


@OPERATORS.add("Gather", "GatherV2", "ResourceGather")
def gather(call: GraphDefCall) -> Node:
    batch_axes = call.attribute("batch_dims", int, 0)
    axis = call.integer(2, "axis") if call.has(2) else batch_axes
    return indexing.batched_gather(call.input(0), call.input(1), axis, batch_axes)


@OPERATORS.add("GatherNd")
def gather_nd(call: GraphDefCall) -> Node:
    return indexing.gather_nd(call.input(0), call.input(1))


@OPERATORS.add("ScatterNd")
def scatter_nd(call: GraphDefCall) -> Node:
    return scatter_nd_sum(call.input(0), call.input(1), call.integers(2, "shape"))


@OPERATORS.add("OneHot")
def one_hot(call: GraphDefCall) -> Node:
    indices, _, on, off = call.exact_inputs(4)
    return indexing.one_hot(indices, call.integer(1, "depth"), on, off, call.attribute("axis", int, -1))


@OPERATORS.add("MatrixBandPart")
def matrix_band_part(call: GraphDefCall) -> Node:
    x, below, above = call.input(0), call.integer(1, "lower band"), call.integer(2, "upper band")
    rows, columns = np.indices(with_min_rank(x, 2).shape[-2:], INT32, sparse=True)
    inside = ((below < 0) | (rows - columns <= below)) & ((above < 0) | (columns - rows <= above))
    return builder.where(constant(inside), x, constant(0, x.dtype))


@OPERATORS.add("DepthToSpace")
def depth_to_space(call: GraphDefCall) -> Node:
    return call.to_source_layout(movement.depth_to_space(call.image(), call.attribute("block_size", int)))


@OPERATORS.add("SpaceToDepth")
def space_to_depth(call: GraphDefCall) -> Node:
    return call.to_source_layout(movement.space_to_depth(call.image(), call.attribute("block_size", int)))
