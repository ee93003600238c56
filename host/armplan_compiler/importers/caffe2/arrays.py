"""Fills, shapes, and operators that move elements."""

import math

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT32, INT64, UINT8, DType, Node, constant, require
from ...ir.ops.elementwise import broadcast_shapes
from ..core.checks import look_up, typed
from ..core.protobuf import Message
from ..core.values import Results
from ..lowerings import movement
from ..lowerings.windows import channels_first, channels_last
from .call import OPERATORS, Caffe2Call, argument

DATA_TYPES = {
    1: "float32", 2: "int32", 5: "bool", 6: "uint8", 7: "int8", 8: "uint16", 9: "int16", 10: "int64", 12: "float16",
    13: "float64",
}  # fmt: skip
TYPE_NUMBERS = {
    "FLOAT": 1, "INT32": 2, "BOOL": 5, "UINT8": 6, "INT8": 7, "UINT16": 8, "INT16": 9, "INT64": 10, "FLOAT16": 12,
    "DOUBLE": 13,
}  # fmt: skip
GIVEN_TYPES = {
    "GivenTensorFill": 1, "GivenTensorIntFill": 2, "GivenTensorBoolFill": 5, "GivenTensorInt16Fill": 9,
    "GivenTensorInt64Fill": 10, "GivenTensorDoubleFill": 13, "Int8GivenIntTensorFill": 2,
}  # fmt: skip


def _dtype(number: int) -> DType:
    require(number in DATA_TYPES, f"Caffe2's data type {number} is not supported")
    return np.dtype(DATA_TYPES[number])


def fill_type(fill: Message) -> DType:
    """A fill that states no type and has an integer `value` makes int64."""
    if fill.type == "Int8GivenTensorFill":
        return UINT8
    default = 10 if isinstance(argument(fill, "value", object), int) else GIVEN_TYPES.get(fill.type, 1)
    return _dtype(argument(fill, "dtype", int, default))


def _fill_shape(call: Caffe2Call) -> list[int]:
    if not call.has(0):
        return list(call.argument("shape", list[int], []))
    leading = call.integers(0, "shape") if call.argument("input_as_shape", bool) else call.input(0).shape
    return [*leading, *call.argument("extra_shape", list[int], [])]


@OPERATORS.add(*GIVEN_TYPES)
def given_tensor_fill(call: Caffe2Call) -> Node:
    values, shape = call.required("values", list[float]), _fill_shape(call)
    limits.require_tensor(shape, itemsize=1)
    require(len(values) == math.prod(shape), f"it has {len(values)} values for a shape of {shape}")
    return constant(np.reshape(values, shape), fill_type(call.detail.proto))


@OPERATORS.add("ConstantFill")
def constant_fill(call: Caffe2Call) -> Node:
    value = call.optional(1) or constant(call.argument("value", float, 0), fill_type(call.detail.proto))
    return builder.broadcast(builder.reshape(value, ()), _fill_shape(call))


@OPERATORS.add("Copy", "Alias", "StopGradient", "EnsureCPUOutput", "CopyFromCPUInput", "CopyCPUToGPU", "CopyGPUToCPU")
def copy(call: Caffe2Call) -> Node:
    return call.input(0)


@OPERATORS.add("Dropout", note="Passes its input on.")
def dropout(call: Caffe2Call) -> Node:
    if not call.argument("is_test", bool):
        call.notice("Dropout that is set for training is left out.")
    return call.input(0)


@OPERATORS.add("Cast")
def cast(call: Caffe2Call) -> Node:
    target = call.required("to", object)
    number = look_up(TYPE_NUMBERS, target.upper(), "data type") if isinstance(target, str) else typed("to", target, int)
    return builder.cast(call.input(0), _dtype(number))


@OPERATORS.add("HalfToFloat")
def half_to_float(call: Caffe2Call) -> Node:
    return builder.cast(call.input(0), FLOAT32)


@OPERATORS.add("Shape")
def shape(call: Caffe2Call) -> Node:
    x = call.input(0)
    return constant([builder.size_of(x, axis) for axis in call.argument("axes", list[int]) or range(x.rank)], INT64)


@OPERATORS.add("Reshape")
def reshape(call: Caffe2Call) -> Results:
    x, sizes = call.input(0), call.integers(1, "shape") if call.has(1) else call.required("shape", list[int])
    return [movement.reshape_copying_zeros(x, sizes), constant(x.shape, INT64)]


@OPERATORS.add("ResizeLike")
def resize_like(call: Caffe2Call) -> Node:
    return builder.reshape(call.input(0), call.input(1).shape)


@OPERATORS.add("Flatten")
def flatten(call: Caffe2Call) -> Node:
    return movement.as_matrix(call.input(0), call.argument("axis", int, 1))


@OPERATORS.add("FlattenToVec")
def flatten_to_vec(call: Caffe2Call) -> Node:
    return builder.reshape(call.input(0), [-1])


@OPERATORS.add("Squeeze")
def squeeze(call: Caffe2Call) -> Node:
    return movement.squeeze(call.input(0), call.required("dims", list[int]))


@OPERATORS.add("ExpandDims")
def expand_dims(call: Caffe2Call) -> Node:
    return movement.unsqueeze(call.input(0), sorted(set(call.required("dims", list[int]))))


@OPERATORS.add("Transpose")
def transpose(call: Caffe2Call) -> Node:
    return builder.transpose(call.input(0), call.argument("axes", list[int]) or reversed(range(call.input(0).rank)))


@OPERATORS.add("NCHW2NHWC")
def nchw_to_nhwc(call: Caffe2Call) -> Node:
    return channels_last(call.input(0))


@OPERATORS.add("NHWC2NCHW")
def nhwc_to_nchw(call: Caffe2Call) -> Node:
    return channels_first(call.input(0))


@OPERATORS.add("Concat", "DepthConcat")
def concat(call: Caffe2Call) -> Results:
    parts, axis = call.inputs, call.argument("axis", int, call.channel_axis)
    if call.argument("add_axis", bool):
        parts = [movement.unsqueeze(part, [axis]) for part in parts]
    return [builder.concat(parts, axis), constant([builder.size_of(part, axis) for part in parts], INT32)]


@OPERATORS.add("Split", "DepthSplit")
def split(call: Caffe2Call) -> Results:
    axis, sizes = call.argument("axis", int, call.channel_axis), call.integers(1, "sizes") if call.has(1) else None
    parts = movement.split(
        call.input(0), axis, sizes or call.argument("split", list[int]) or len(call.operation.outputs)
    )
    return [movement.squeeze(part, [axis]) for part in parts] if call.argument("add_axis", bool) else parts


@OPERATORS.add("Slice")
def slice_(call: Caffe2Call) -> Node:
    """Negative bounds count from one past the end: -1 is the end itself."""
    starts, ends = (
        call.integers(index, name) if call.has(index) else call.required(name, list[int])
        for index, name in ((1, "starts"), (2, "ends"))
    )
    x = call.input(0)
    bounds = zip(x.shape, starts, ends, strict=False)
    return builder.select(x, *(slice(*(at if at >= 0 else size + 1 + at for at in pair)) for size, *pair in bounds))


@OPERATORS.add("Gather", "BatchGather")
def gather(call: Caffe2Call) -> Node:
    require(not call.argument("match_outer", bool), "match_outer is not supported")
    return builder.gather(
        call.input(0), call.input(1), 1 if call.kind == "BatchGather" else call.argument("axis", int, 0)
    )


@OPERATORS.add("Tile")
def tile(call: Caffe2Call) -> Node:
    x = call.input(0)
    count = call.integer(1, "count") if call.has(1) else call.argument("tiles", int, 1)
    axis = builder.axis_of(x, call.integer(2, "axis") if call.has(2) else call.argument("axis", int, 0))
    return movement.tile(x, [count if other == axis else 1 for other in range(x.rank)])


@OPERATORS.add("Expand")
def expand(call: Caffe2Call) -> Node:
    sizes = [1 if size == -1 else size for size in call.integers(1, "shape")]
    return builder.broadcast(call.input(0), broadcast_shapes(call.input(0).shape, sizes))


@OPERATORS.add("ChannelShuffle")
def channel_shuffle(call: Caffe2Call) -> Node:
    x = call.image()
    grouped = builder.reshape(x, (math.prod(x.shape[:-1]), call.argument("group", int, 1), -1))
    return call.to_source_layout(builder.reshape(builder.transpose(grouped, (0, 2, 1)), x.shape))
