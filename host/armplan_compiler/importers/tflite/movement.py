"""Shapes, and operators that rearrange stored values without reading them."""

import tflite

from ...ir import builder
from ...ir.graph import Node, constant
from ...ir.ops.elementwise import broadcast_shapes
from ..core.checks import require_same_length
from ..lowerings import counts, indexing, movement
from .call import OPERATORS, TfliteCall, activate
from .tensors import vector


@OPERATORS.add("SHAPE")
def shape(call: TfliteCall) -> Node:
    return constant(call.input(0).shape, call.output_dtype)


@OPERATORS.add("RANK")
def rank(call: TfliteCall) -> Node:
    return constant(call.input(0).rank, call.output_dtype)


@OPERATORS.add("BROADCAST_ARGS")
def broadcast_args(call: TfliteCall) -> Node:
    return constant(broadcast_shapes(call.integers(0, "shape"), call.integers(1, "shape")), call.output_dtype)


@OPERATORS.add("RANGE", shape_from_data=True)
def range_(call: TfliteCall) -> Node:
    if any(call.input(index).data is None for index in range(3)):
        return indexing.varying_range(call.input(0), call.input(1), call.input(2), call.output_dtype)
    start, limit, step = (call.constant(index, "bounds") for index in range(3))
    return indexing.arithmetic_range(start, limit, step, call.output_dtype)


@OPERATORS.add("FILL")
def fill(call: TfliteCall) -> Node:
    return builder.broadcast(call.input(1), call.integers(0, "shape"))


@OPERATORS.add("ZEROS_LIKE")
def zeros_like(call: TfliteCall) -> Node:
    x = call.dequantized(0)
    return builder.broadcast(constant(0, x.dtype), x.shape)


@OPERATORS.add("DENSIFY")
def densify(call: TfliteCall) -> Node:
    """Sparse constants are made dense as they are read."""
    return call.input(0)


@OPERATORS.add("RESHAPE")
def reshape(call: TfliteCall) -> Node:
    if call.has(1) and call.input(1).rank == 1:
        return builder.reshape(call.input(0), call.integers(1, "new shape"))
    sizes = vector(call.options("Reshape").NewShapeAsNumpy()).tolist()
    return builder.reshape(call.input(0), [] if sizes == [0] else sizes)  # Early files write a scalar's shape as [0].


@OPERATORS.add("SQUEEZE")
def squeeze(call: TfliteCall) -> Node:
    return movement.squeeze(call.input(0), vector(call.options("Squeeze").SqueezeDimsAsNumpy()).tolist() or None)


@OPERATORS.add("EXPAND_DIMS")
def expand_dims(call: TfliteCall) -> Node:
    return movement.unsqueeze(call.input(0), [call.integer(1, "axis")])


@OPERATORS.add("TRANSPOSE")
def transpose(call: TfliteCall) -> Node:
    return builder.transpose(call.input(0), call.integers(1, "permutation"))


@OPERATORS.add("BROADCAST_TO")
def broadcast_to(call: TfliteCall) -> Node:
    return builder.broadcast(call.input(0), call.integers(1, "shape"))


@OPERATORS.add("TILE")
def tile(call: TfliteCall) -> Node:
    return movement.tile(call.input(0), call.integers(1, "multiples"))


@OPERATORS.add("REVERSE_V2")
def reverse_v2(call: TfliteCall) -> Node:
    return movement.reverse(call.input(0), call.integers(1, "axes"))


@OPERATORS.add("CONCATENATION")
def concatenation(call: TfliteCall) -> Node:
    options = call.options("Concatenation")
    read = call.dequantized if options.FusedActivationFunction() else call.requantized
    return activate(builder.concat([read(index) for index in range(len(call.inputs))], options.Axis()), options)


@OPERATORS.add("PACK")
def pack(call: TfliteCall) -> Node:
    return movement.stack([call.requantized(index) for index in range(len(call.inputs))], call.options("Pack").Axis())


@OPERATORS.add("UNPACK")
def unpack(call: TfliteCall) -> list[Node]:
    return movement.unstack(call.input(0), call.options("Unpack").Axis())


@OPERATORS.add("SPLIT")
def split(call: TfliteCall) -> list[Node]:
    return movement.split(call.input(1), call.integer(0, "axis"), len(call.operation.outputs))


@OPERATORS.add("SPLIT_V")
def split_v(call: TfliteCall) -> list[Node]:
    return movement.split(call.input(0), call.integer(2, "axis"), call.integers(1, "sizes"))


@OPERATORS.add("SLICE")
def slice_(call: TfliteCall) -> Node:
    x, starts = call.input(0), call.integers(1, "begin")
    return movement.sized_slice(x, starts, counts.slice_sizes(x, starts, call.input(2)))


@OPERATORS.add("STRIDED_SLICE")
def strided_slice(call: TfliteCall) -> Node:
    options = call.options("StridedSlice")
    begin, strides = call.integers(1, "bounds"), call.integers(3, "bounds")
    shifts_axes = bool(options.EllipsisMask() or options.NewAxisMask() or options.Offset())
    end = counts.strided_slice_ends(call.input(0), call.input(2), strides, shifts_axes)
    if options.Offset():
        require_same_length("begins and ends", begin, end)
        end = [start + length for start, length in zip(begin, end, strict=True)]
    masks = (getattr(options, f"{name}Mask")() for name in ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis"))
    return movement.strided_slice(call.input(0), begin, end, strides, *masks)


@OPERATORS.add("PAD", "PADV2")
def pad(call: TfliteCall) -> Node:
    x, pads = call.input(0), call.pairs(1, "paddings")
    if not call.has(2):
        quantization = call.detail.outputs[0].quantization
        return builder.pad(x, pads, quantization.zero_point if quantization and x.dtype.kind != "f" else 0)
    return movement.pad_with(x, pads, call.requantized(2))


@OPERATORS.add("MIRROR_PAD")
def mirror_pad(call: TfliteCall) -> Node:
    reflect = call.options("MirrorPad").Mode() == tflite.MirrorPadMode.REFLECT
    return movement.pad_with_mode(call.input(0), call.pairs(1, "paddings"), "reflect" if reflect else "symmetric")


@OPERATORS.add("DEPTH_TO_SPACE")
def depth_to_space(call: TfliteCall) -> Node:
    return movement.depth_to_space(call.input(0), call.options("DepthToSpace").BlockSize())


@OPERATORS.add("SPACE_TO_DEPTH")
def space_to_depth(call: TfliteCall) -> Node:
    return movement.space_to_depth(call.input(0), call.options("SpaceToDepth").BlockSize())


@OPERATORS.add("SPACE_TO_BATCH_ND")
def space_to_batch_nd(call: TfliteCall) -> Node:
    return movement.space_to_batch(call.dequantized(0), call.integers(1, "block shape"), call.pairs(2, "paddings"))


@OPERATORS.add("BATCH_TO_SPACE_ND")
def batch_to_space_nd(call: TfliteCall) -> Node:
    return movement.batch_to_space(call.input(0), call.integers(1, "block shape"), call.pairs(2, "crops"))
