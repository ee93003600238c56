"""The 8-bit operators. Each is its float namesake, on the bytes or in the QDQ form that the passes fuse."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ... import limits
from ...ir import builder
from ...ir.graph import FLOAT32, INT32, UINT8, Node, Quantization, constant, require
from ..core.values import Results
from ..lowerings import activations
from ..lowerings.quantization import dequantize, quantize
from . import arithmetic, arrays, layers
from .blobs import stated_quantization
from .call import OPERATORS, Caffe2Call, stored_argument

BIAS = 2


def _quantization(call: Caffe2Call, index: int) -> Quantization:
    dtype, found = call.raw_input(index).dtype, call.detail.quantizations[index]
    require(found and dtype == UINT8, f"its input {index} must come from an Int8 operator")
    assert found
    return found


class _InFloat(Caffe2Call):
    """Shows an 8-bit operator to the lowering of its float namesake."""

    def input(self, index: int) -> Node:
        """An integer bias has the data's scale times the weights' scale, whatever scale it declares."""
        x = self.raw_input(index)
        if x.dtype == INT32 and index == BIAS:
            step = _quantization(self, 0).scale * _quantization(self, 1).scale
            return builder.mul(builder.cast(x, FLOAT32), step)
        return x if x.dtype == FLOAT32 else dequantize(x, _quantization(self, index))


def _is_for_servers(call: Caffe2Call) -> bool:
    return str(call.detail.proto.engine).startswith("DNNLOWP")


def _concat(call: Caffe2Call) -> Node:
    """The mobile operator joins along the first axis unless it is given an order."""
    require(not call.argument("add_axis", bool), "add_axis is not supported")
    default = call.channel_axis if call.argument("order", str) else int(_is_for_servers(call))
    return builder.concat(call.inputs, call.argument("axis", int, default))


def _average_pool(call: Caffe2Call) -> Node:
    """The mobile operator counts the padding, unlike the float one."""
    return layers.pool(call, count_pads=not _is_for_servers(call))


def _activation(kind: str, call: Caffe2Call) -> Node:
    return arithmetic.ACTIVATIONS[kind](call, call.input(0))


IN_FLOAT: dict[str, Callable[[Caffe2Call], Node]] = {
    **dict.fromkeys(["Int8Conv", "Int8ConvRelu"], layers.conv),
    **dict.fromkeys(["Int8FC", "Int8FCRelu"], arithmetic.fully_connected),
    **dict.fromkeys(["Int8AveragePool", "Int8AveragePoolRelu"], _average_pool),
    **dict.fromkeys(
        ["Int8Add", "Int8AddRelu", "Int8Sum", "Int8SumRelu"], lambda call: builder.add(*call.exact_inputs(2))
    ),
    "Int8Concat": _concat,
    "Int8ConvTranspose": layers.conv_transpose,
    "Int8LeakyRelu": partial(_activation, "LeakyRelu"),
    "Int8Quantize": lambda call: call.exact_inputs(1)[0],
    "Int8RoIAlign": layers.roi_align,
    "Int8Sigmoid": lambda call: builder.unary("sigmoid", call.input(0)),
    "Int8Softmax": partial(_activation, "Softmax"),
}
ON_BYTES: dict[str, Callable[[Caffe2Call], Results]] = {
    "Int8ChannelShuffle": arrays.channel_shuffle,
    "Int8Flatten": arrays.flatten,
    "Int8MaxPool": layers.pool,
    "Int8Reshape": arrays.reshape,
    "Int8ResizeNearest": layers.resize_image,
    "Int8Slice": arrays.slice_,
    "Int8Transpose": arrays.transpose,
}


@OPERATORS.add(*IN_FLOAT)
def requantizing(call: Caffe2Call) -> Node:
    require(not call.argument("broadcast", bool), "legacy broadcasting is not supported")
    require(not call.has(BIAS + 1) or call.kind == "Int8Concat", "quantization parameters as inputs are not supported")
    result = IN_FLOAT[call.kind](call.viewed_as(_InFloat))
    if call.kind.endswith("Relu") and call.kind != "Int8LeakyRelu":
        result = activations.relu(result)
    if (quantization := stated_quantization(call.detail.proto)) is None:
        return result
    is_dynamic = _is_for_servers(call) and call.argument("Y_scale", float) is None
    require(not is_dynamic, "it chooses its scale at run time; export the net with Y_scale and Y_zero_point")
    return quantize(result, quantization, UINT8)


@OPERATORS.add(*ON_BYTES)
def moving(call: Caffe2Call) -> Results:
    require(not call.argument("output_size", list[int]), "output_size is not supported; export it with scales")
    return ON_BYTES[call.kind](call)


@OPERATORS.add("Int8Relu", "Int8MaxPoolRelu")
def relu(call: Caffe2Call) -> Node:
    quantization, x = _quantization(call, 0), call.input(0) if call.kind == "Int8Relu" else layers.pool(call)
    return quantize(activations.relu(dequantize(x, quantization)), quantization, UINT8)


@OPERATORS.add("Int8Dequantize")
def int8_dequantize(call: Caffe2Call) -> Node:
    return dequantize(call.input(0), _quantization(call, 0))


@OPERATORS.add("Int8GivenTensorFill")
def given_bytes(call: Caffe2Call) -> Node:
    content, shape = stored_argument(call.detail.proto, "values"), call.argument("shape", list[int], [])
    require(isinstance(content, bytes), "its values must be a string of bytes")
    limits.require_tensor(shape, itemsize=1)
    return builder.reshape(constant(np.frombuffer(content, UINT8)), shape)
