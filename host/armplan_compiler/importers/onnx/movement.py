"""Constants, shapes, and operators that only rearrange."""

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import BOOL, FLOAT32, INT64, Node, constant, require
from ...ir.ops.elementwise import broadcast_shapes
from ...ir.sizes import maximum
from ..core.checks import REQUIRED, positive, require_same_length, with_min_rank, with_rank
from ..lowerings import counts, indexing, movement
from ..lowerings.windows import channels_first, channels_last, split_pads
from .call import OPERATORS, OnnxCall
from .tensors import dtype_of, require_numpy_dtype


@OPERATORS.add("Constant")
def constant_(call: OnnxCall) -> Node:
    require(len(call.detail.attributes) == 1, "it must have exactly one attribute")
    (name,) = call.detail.attributes
    require("string" not in name, "strings are not supported")
    return constant(call.attribute(name), FLOAT32 if "float" in name else INT64 if "int" in name else None)


@OPERATORS.add("ConstantOfShape", note="a shape of constants or lengths")
def constant_of_shape(call: OnnxCall) -> Node:
    value = call.attribute("value", np.zeros(1, FLOAT32))
    require(value.size == 1, f"its value must be one number, not {value.size}")
    return movement.filled(call.integers(0, "shape"), value.reshape(()), require_numpy_dtype(value.dtype))


@OPERATORS.add("Range", note="bounds that are constants or lengths")
def range_(call: OnnxCall) -> Node:
    bounds = [call.raw_input(index) for index in range(3)]
    if any(bound.data is None for bound in bounds):
        return indexing.varying_range(bounds[0], bounds[1], bounds[2], require_numpy_dtype(bounds[0].dtype))
    start, limit, step = (call.constant(index, "bounds") for index in range(3))
    dtype = require_numpy_dtype(start.dtype)
    if dtype.kind == "f":  # ONNX Runtime computes the length in float64.
        start, limit, step = (bound.astype(float) for bound in (start, limit, step))
    return indexing.arithmetic_range(start, limit, step, dtype)


@OPERATORS.add("EyeLike")
def eye_like(call: OnnxCall) -> Node:
    x, code = call.raw_input(0), call.attribute("dtype")
    ones = builder.binary("equal", indexing.diagonal_numbers(*with_rank(x, 2).shape), call.attribute("k"))
    return builder.cast(ones, dtype_of(code) if code else x.dtype)


@OPERATORS.add("Shape")
def shape(call: OnnxCall) -> Node:
    return constant(call.raw_input(0).shape[call.attribute("start") : call.attribute("end")], INT64)


@OPERATORS.add("Size")
def size(call: OnnxCall) -> Node:
    return constant(call.raw_input(0).size, INT64)


@OPERATORS.add("Identity")
def identity(call: OnnxCall) -> Node:
    return call.raw_input(0)


@OPERATORS.add("Dropout", note="not in training mode")
def dropout(call: OnnxCall) -> list[Node]:
    x = call.raw_input(0)
    if call.has(2) and call.scalar(2, "training mode"):
        keeps_all = call.has(1) and call.scalar(1, "ratio") == 0
        require(keeps_all, "it is in training mode, where it is random; export the model for inference")
    has_mask = any(call.operation.outputs[1:])
    return [x, movement.filled(x.shape, 1, BOOL if call.opset >= 10 else x.dtype)] if has_mask else [x]


@OPERATORS.add("Reshape")
def reshape(call: OnnxCall) -> Node:
    x, sizes = call.input(0), call.integers(1, "shape") if call.opset >= 5 else call.attribute("shape", REQUIRED)
    return builder.reshape(x, sizes) if call.attribute("allowzero") else movement.reshape_copying_zeros(x, sizes)


@OPERATORS.add("Flatten")
def flatten(call: OnnxCall) -> Node:
    return movement.as_matrix(call.input(0), call.attribute("axis"))


@OPERATORS.add("Squeeze")
def squeeze(call: OnnxCall) -> Node:
    return movement.squeeze(call.input(0), call.input_or_attribute(1, "axes") or None)


@OPERATORS.add("Unsqueeze")
def unsqueeze(call: OnnxCall) -> Node:
    return movement.unsqueeze(call.input(0), call.input_or_attribute(1, "axes") or [])


@OPERATORS.add("Transpose")
def transpose(call: OnnxCall) -> Node:
    x = call.input(0)
    return builder.transpose(x, call.attribute("perm") or range(x.rank)[::-1])


@OPERATORS.add("Expand")
def expand(call: OnnxCall) -> Node:
    x = call.input(0)
    return builder.broadcast(x, broadcast_shapes(x.shape, call.integers(1, "shape")))


@OPERATORS.add("Tile")
def tile(call: OnnxCall) -> Node:
    """Before opset 6, it repeats one axis."""
    x = call.input(0)
    if call.opset >= 6 or not call.has(2):
        return movement.tile(x, call.integers(1, "repeats"))
    axis = builder.axis_of(x, call.integer(2, "axis"))
    return movement.tile(x, [call.integer(1, "repeats") if other == axis else 1 for other in range(x.rank)])


@OPERATORS.add("Concat")
def concat(call: OnnxCall) -> Node:
    return builder.concat(call.inputs, call.attribute("axis", 1))


@OPERATORS.add("Split")
def split(call: OnnxCall) -> list[Node]:
    x, axis = call.input(0), call.attribute("axis", 0)
    count = call.attribute("num_outputs", len(call.operation.outputs))
    length = builder.size_of(x, axis)
    limits.require_nodes(positive(count, "number of outputs"))
    if sizes := call.input_or_attribute(1, "split"):
        return movement.split(x, axis, sizes)
    longest = (length + count - 1) // count
    return [builder.narrow(x, axis, part * longest, (part + 1) * longest) for part in range(count)]


@OPERATORS.add("Slice")
def slice_(call: OnnxCall) -> Node:
    x, starts = call.input(0), call.input_or_attribute(1, "starts") or []
    ends = counts.integers_or_nodes(call.raw_input(2), "ends") if call.has(2) else call.attribute("ends", [])
    axes, steps = (
        call.input_or_attribute(3, "axes") or range(len(starts)),
        call.input_or_attribute(4, "steps") or [1] * len(starts),
    )
    require_same_length("axes, starts, ends and steps", axes, starts, ends, steps)
    slices = [slice(None)] * x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = builder.axis_of(x, axis)
        # With a negative step, ONNX clamps the start to the first element, where Python would give an empty slice.
        first = maximum(start, -maximum(x.shape[axis], 1)) if step < 0 else start
        slices[axis] = slice(first, counts.slice_end(end, x.shape[axis], step), step)
    return builder.select(x, *slices)


@OPERATORS.add("Pad")
def pad(call: OnnxCall) -> Node:
    require(call.opset > 1, "opset 1 gives its paddings two different orders; export the model with a newer opset")
    x, amounts = call.input(0), call.input_or_attribute(1, "pads") or []
    axes = call.input_or_attribute(3, "axes") or range(x.rank)
    pairs = [(0, 0)] * x.rank
    for axis, pair in zip(axes, split_pads(amounts, len(axes)), strict=True):
        pairs[builder.axis_of(x, axis)] = pair
    if (mode := call.enum_attribute("mode", "constant", "reflect", "edge", "wrap")) != "constant":
        return movement.pad_with_mode(x, pairs, mode)
    value, grown = call.optional(2), [(maximum(before, 0), maximum(after, 0)) for before, after in pairs]
    if value is None or not value.size:
        padded = builder.pad(x, grown, call.attribute("value", 0))
    else:
        padded = movement.pad_with(x, grown, value)
    # Cropping comes last, since it may reach into the other side's padding.
    return builder.cropped_after_padding(padded, x.shape, pairs)


@OPERATORS.add("DepthToSpace", "SpaceToDepth")
def rearrange_blocks(call: OnnxCall) -> Node:
    rearrange = movement.depth_to_space if call.kind == "DepthToSpace" else movement.space_to_depth
    channel_major = call.enum_attribute("mode", "DCR", "CRD") == "CRD"
    return channels_first(rearrange(channels_last(call.input(0)), call.attribute("blocksize"), channel_major))


@OPERATORS.add("Trilu")
def trilu(call: OnnxCall) -> Node:
    x, diagonal = call.input(0), builder.reshape(call.input(1), ()) if call.has(1) else constant(0, INT64)
    diagonals = indexing.diagonal_numbers(*with_min_rank(x, 2).shape[-2:])
    bounds = (diagonal, diagonals) if call.attribute("upper") else (diagonals, diagonal)
    return builder.where(builder.binary("less_equal", *bounds), x, constant(0, x.dtype))
