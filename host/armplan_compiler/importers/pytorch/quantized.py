"""The quantize and dequantize operators of PT2E, in the QDQ form that the passes fuse."""

from collections.abc import Callable

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, INT8, INT32, UINT8, DType, Node, Quantization, constant, require
from ...ir.ops.elementwise import broadcast_shape
from ..core.checks import positive
from ..lowerings import movement, quantization
from . import views
from .call import Function, TorchCall, aten, operator


def _decomposed(*names: str) -> Callable[[Function], Function]:
    return operator(*(f"quantized_decomposed.{name}" for name in names))


def _per_tensor(scale: Node, zero: Node, dtype: DType) -> Quantization | None:
    """Returns the parameters if they suit the graph's own Quantize and Dequantize."""
    if dtype not in (INT8, UINT8) or scale.data is None or zero.data is None or (scale.size, zero.size) != (1, 1):
        return None
    require(np.isfinite(zero.data), "its zero point must be an integer")
    return Quantization(scale.data.item(), int(zero.data.item()))


def _quantized(x: Node, scale: Node, zero: Node, low: int, high: int, dtype: DType) -> Node:
    """The scale and the zero point broadcast against x."""
    if x.data is None and (steps := _per_tensor(scale, zero, dtype)):
        if (low, high) != builder.integer_range(dtype):
            x = builder.clip(x, (low - steps.zero_point) * steps.scale, (high - steps.zero_point) * steps.scale)
        return quantization.quantize(x, steps, dtype)
    levels = builder.unary("round", builder.mul(x, builder.div(1, scale)))
    return builder.cast(builder.clip(builder.add(levels, builder.cast(zero, FLOAT32)), low, high), dtype)


def _dequantized(x: Node, scale: Node, zero: Node) -> Node:
    require(broadcast_shape(x, scale, zero) == x.shape, f"its scale or zero point does not fit {list(x.shape)}")
    if x.data is not None and scale.data is not None and zero.data is not None and x.dtype.kind in "iu":
        scales, zeros = (np.broadcast_to(part, x.shape) for part in (scale.data, zero.data))
        return quantization.dequantized_constant(x.data, scales, zeros)
    if steps := _per_tensor(scale, zero, x.dtype):
        return quantization.dequantize(x, steps)
    return builder.mul(builder.sub(builder.cast(x, FLOAT32), builder.cast(zero, FLOAT32)), scale)


def _spread(x: Node, parameter: Node | None, axis: int | None = None, group_size: int | None = None) -> Node:
    """Lines a scale or zero point up with x. Unless it is for an axis or for groups, it already broadcasts."""
    if parameter is None or parameter.size == 1:
        return builder.reshape(parameter or constant(0), ())
    if group_size:
        groups = builder.reshape(parameter, (*x.shape[:-1], -1))
        return builder.gather(groups, builder.div(builder.arange(x.shape[-1]), positive(group_size, "group size")), -1)
    return parameter if axis is None else movement.align_to_axis(parameter, axis, x)


@_decomposed("quantize_per_tensor")
def quantize(call: TorchCall, x: Node, scale: Node, zero_point: Node, quant_min: int, quant_max: int) -> Node:
    return quantize_in_parts(call, x, scale, zero_point, quant_min, quant_max)


@_decomposed("dequantize_per_tensor")
def dequantize(x: Node, scale: Node, zero_point: Node, quant_min: int, quant_max: int) -> Node:
    return dequantize_in_parts(x, scale, zero_point, quant_min, quant_max)


@_decomposed("quantize_per_channel", "quantize_per_token", "quantize_per_channel_group")
def quantize_in_parts(
    call: TorchCall,
    x: Node,
    scales: Node,
    zero_points: Node,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
    group_size: int | None = None,
) -> Node:
    scale, zero = (_spread(x, part, axis, group_size) for part in (scales, zero_points))
    return _quantized(x, scale, zero, quant_min, quant_max, call.dtype)


@_decomposed("dequantize_per_channel", "dequantize_per_token", "dequantize_per_channel_group")
def dequantize_in_parts(
    x: Node,
    scales: Node,
    zero_points: Node | None,
    quant_min: int,
    quant_max: int,
    axis: int | None = None,
    group_size: int | None = None,
) -> Node:
    return _dequantized(x, *(_spread(x, part, axis, group_size) for part in (scales, zero_points)))


@aten("fake_quantize_per_tensor_affine", "fake_quantize_per_channel_affine")
def fake_quantize(
    x: Node, scale: Node, zero_point: Node, quant_min: int, quant_max: int, axis: int | None = None
) -> Node:
    dtype = INT8 if -128 <= quant_min <= quant_max <= 127 else UINT8 if 0 <= quant_min <= quant_max <= 255 else INT32
    scale, zero = _spread(x, scale, axis), _spread(x, zero_point, axis)
    return _dequantized(_quantized(x, scale, zero, quant_min, quant_max, dtype), scale, zero)


@_decomposed("choose_qparams", "choose_qparams_symmetric")
def choose_parameters(call: TorchCall, x: Node, quant_min: int, quant_max: int, eps: float) -> list[Node]:
    """The scale and the zero point of dynamic quantization."""
    values = views.flatten(x)
    low, high = (
        builder.clip(builder.reduce("min", values, [0]), high=0),
        builder.clip(builder.reduce("max", values, [0]), 0),
    )
    if call.name.endswith("symmetric"):
        largest = builder.binary("max", builder.unary("neg", low), high)
        return [
            builder.clip(builder.div(largest, (quant_max - quant_min) / 2), eps),
            constant([0 if quant_min else 128]),
        ]
    scale = builder.clip(builder.div(builder.sub(high, low), float(quant_max - quant_min)), eps)
    zero = builder.sub(quant_min, builder.unary("round", builder.div(low, scale)))
    return [scale, builder.clip(zero, quant_min, quant_max)]
