"""Constants, shapes, and operators that only rearrange."""

import math

import numpy as np

from ... import build
from ...graph import BOOL, FLOAT32, INT64, Node, constant, require
from ..composite import movement
from ..composite.windows import channels_first, channels_last
from .call import OPERATORS, OnnxCall
from .tensors import dtype_of, plain


@OPERATORS.add("Constant")
def constant_(call: OnnxCall) -> Node:
    (name,) = call.detail.attributes
    require("string" not in name, "strings are not supported")
    return constant(call.attribute(name), FLOAT32 if "float" in name else INT64 if "int" in name else None)


@OPERATORS.add("ConstantOfShape", shape_from_data=True)
def constant_of_shape(call: OnnxCall) -> Node:
    value = call.attribute("value", np.zeros(1, FLOAT32))
    return constant(np.full(call.integers(0, "shape"), value.reshape(()), plain(value.dtype)))


@OPERATORS.add("Range", shape_from_data=True)
def range_(call: OnnxCall) -> Node:
    start, limit, delta = (call.known(index, "bounds").item() for index in range(3))
    count = max(-int((start - limit) // delta), 0) if isinstance(delta, int) else math.ceil((limit - start) / delta)
    return constant(start + np.arange(count) * delta, plain(call.stored(0).dtype))


@OPERATORS.add("EyeLike")
def eye_like(call: OnnxCall) -> Node:
    x, code = call.stored(0), call.attribute("dtype")
    rows, columns = x.shape
    return constant(np.eye(rows, columns, call.attribute("k")), dtype_of(code) if code else x.dtype)


@OPERATORS.add("Shape")
def shape(call: OnnxCall) -> Node:
    return constant(call.stored(0).shape[call.attribute("start") : call.attribute("end")], INT64)


@OPERATORS.add("Size")
def size(call: OnnxCall) -> Node:
    return constant(call.stored(0).size, INT64)


@OPERATORS.add("Identity")
def identity(call: OnnxCall) -> Node:
    return call.stored(0)


@OPERATORS.add("Dropout", note="not in training mode")
def dropout(call: OnnxCall) -> list[Node]:
    x = call.stored(0)
    if call.has(2) and call.known(2, "training mode").item():
        keeps_all = call.has(1) and call.known(1, "ratio").item() == 0
        require(keeps_all, "it is in training mode, where it is random; export the model for inference")
    return [x, constant(np.broadcast_to(np.ones((), BOOL if call.opset >= 10 else x.dtype), x.shape))]


@OPERATORS.add("Reshape")
def reshape(call: OnnxCall) -> Node:
    x, sizes = call.input(0), call.integers(1, "shape")
    if not call.attribute("allowzero"):
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return build.reshape(x, sizes)


@OPERATORS.add("Flatten")
def flatten(call: OnnxCall) -> Node:
    x, axis = call.input(0), call.attribute("axis")
    require(abs(axis) <= x.rank, f"{list(x.shape)} has no axis {axis}")
    return build.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@OPERATORS.add("Squeeze")
def squeeze(call: OnnxCall) -> Node:
    return movement.squeeze(call.input(0), call.listed(1, "axes") or None)


@OPERATORS.add("Unsqueeze")
def unsqueeze(call: OnnxCall) -> Node:
    return movement.unsqueeze(call.input(0), call.listed(1, "axes") or [])


@OPERATORS.add("Transpose")
def transpose(call: OnnxCall) -> Node:
    x = call.input(0)
    return build.transpose(x, call.attribute("perm") or range(x.rank)[::-1])


@OPERATORS.add("Expand")
def expand(call: OnnxCall) -> Node:
    x = call.input(0)
    return build.broadcast(x, np.broadcast_shapes(x.shape, tuple(call.integers(1, "shape"))))


@OPERATORS.add("Tile")
def tile(call: OnnxCall) -> Node:
    return movement.tile(call.input(0), call.integers(1, "repeats"))


@OPERATORS.add("Concat")
def concat(call: OnnxCall) -> Node:
    return build.concat(call.inputs, call.attribute("axis"))


@OPERATORS.add("Split")
def split(call: OnnxCall) -> list[Node]:
    x, axis, count = call.input(0), call.attribute("axis"), call.attribute("num_outputs", len(call.operation.outputs))
    length = x.shape[build.axis_of(x, axis)]
    ends = np.minimum(np.arange(count + 1) * math.ceil(length / count), length)
    return movement.split(x, axis, call.listed(1, "split") or np.diff(ends))


@OPERATORS.add("Slice")
def slice_(call: OnnxCall) -> Node:
    x, starts, ends = call.input(0), call.listed(1, "starts") or [], call.listed(2, "ends") or []
    axes, steps = call.listed(3, "axes") or range(len(starts)), call.listed(4, "steps") or [1] * len(starts)
    slices = [slice(None)] * x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        axis = build.axis_of(x, axis)
        # Going backwards from before the first element, ONNX starts at it, where Python gives nothing.
        slices[axis] = slice(max(start, -x.shape[axis]), end, step)
    return build.select(x, *slices)


@OPERATORS.add("Pad")
def pad(call: OnnxCall) -> Node:
    x, amounts = call.input(0), call.listed(1, "pads") or []
    axes = call.listed(3, "axes") or range(x.rank)
    pairs = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        pairs[build.axis_of(x, axis)] = before, after
    if (mode := call.choice("mode", "constant", "reflect", "edge", "wrap")) != "constant":
        return movement.pad_from_self(x, pairs, mode)
    value, grown = call.optional(2), np.maximum(pairs, 0)
    if value is None or not value.size:
        padded = build.pad(x, grown, call.attribute("value", 0))
    elif value.data is not None:
        padded = build.pad(x, grown, value.data.item())
    else:
        inside = build.pad(constant(np.ones(x.shape, BOOL)), grown)
        padded = build.where(inside, build.pad(x, grown), build.reshape(value, ()))
    return build.pad(padded, np.minimum(pairs, 0))  # a crop may reach into the other side's padding


@OPERATORS.add("DepthToSpace", "SpaceToDepth")
def rearrange_blocks(call: OnnxCall) -> Node:
    rearrange = movement.depth_to_space if call.kind == "DepthToSpace" else movement.space_to_depth
    channel_major = call.choice("mode", "DCR", "CRD") == "CRD"
    return channels_first(rearrange(channels_last(call.input(0)), call.attribute("blocksize"), channel_major))


@OPERATORS.add("Trilu")
def trilu(call: OnnxCall) -> Node:
    x, diagonal = call.input(0), build.reshape(call.input(1), ()) if call.has(1) else constant(0, INT64)
    rows, columns = np.indices(x.shape[-2:], INT64)
    bounds = (diagonal, columns - rows) if call.attribute("upper") else (columns - rows, diagonal)
    return build.where(build.binary("less_equal", *bounds), x, constant(0, x.dtype))
