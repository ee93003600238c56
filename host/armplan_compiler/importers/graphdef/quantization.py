"""Quantization-aware training's FakeQuant nodes, and weights that are stored as integers."""

import numpy as np

from ...ir import builder
from ...ir.graph import FLOAT32, UINT8, Array, Node, Quantization, constant, require
from ..lowerings.quantization import dequantize, quantize
from .call import OPERATORS, GraphDefCall


def _round_half_up(values: Array) -> Array:
    return np.asarray(np.floor(values + np.float32(0.5)))


@OPERATORS.add(
    "FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel",
    note="With 8 bits, layers run on the int8 kernels.",
)  # fmt: skip
def fake_quant(call: GraphDefCall) -> Node:
    """The range is nudged so that zero is one of its levels."""
    x, bits = call.input(0), call.attribute("num_bits", int, 8)
    require(2 <= bits <= 16, f"it cannot have {bits} bits")
    if call.has(1):
        low, high = call.constant(1, "minimum"), call.constant(2, "maximum")
    else:
        low, high = (
            np.array(call.attribute(key, float, default), FLOAT32) for key, default in (("min", -6), ("max", 6))
        )
    require(
        low.shape == high.shape and low.dtype.kind == high.dtype.kind == "f", "its bounds must be floats of one shape"
    )
    if not (low.any() or high.any()):
        return constant(np.zeros(x.shape, x.dtype))
    require(((low < high) & np.isfinite(high - low)).all(), "its range is empty or not finite")
    first, last = int(call.attribute("narrow_range", bool, False)), 2**bits - 1
    scale = (high - low) / np.float32(last - first)
    zero = _round_half_up(np.clip(first - low / scale, first, last))
    low, high = (first - zero) * scale, (last - zero) * scale
    if x.data is None and bits == 8 and scale.size == 1:
        require(np.isfinite(zero), "its range is too narrow")
        quantization = Quantization(scale.item(), int(zero.item()))
        return dequantize(quantize(builder.clip(x, low.item()) if first else x, quantization, UINT8), quantization)
    inside = builder.binary("min", builder.binary("max", x, low), high)
    levels = builder.unary("floor", builder.add(builder.mul(builder.sub(inside, low), 1 / scale), 0.5))
    result = builder.mul(builder.add(levels, first - zero), scale)
    return result if result.data is None or bits > 8 else constant(result.data, step=scale)


@OPERATORS.add("Dequantize", note="The range must be constant.")
def dequantize_(call: GraphDefCall) -> Node:
    x, mode, axis = call.input(0), call.attribute("mode", str, "MIN_COMBINED"), call.attribute("axis", int, -1)
    require(mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"), f"the mode {mode!r} is not supported")
    require(call.attribute("dtype", np.dtype, FLOAT32) == FLOAT32, "only a float32 output is supported")
    shape = () if axis == -1 else (-1, *[1] * (x.rank - 1 - builder.axis_of(x, axis)))
    low, high = (builder.known(builder.reshape(call.input(index), shape), "range") for index in (1, 2))
    require(
        low.shape == high.shape and low.dtype.kind == high.dtype.kind == "f", "its bounds must be floats of one shape"
    )
    (first, last), stored = builder.integer_range(x.dtype), builder.cast(x, FLOAT32)
    if mode == "SCALED":
        lowest = first + call.attribute("narrow_range", bool, False)
        return builder.mul(stored, np.maximum(low / lowest, high / last) if first else high / last)
    scale = (high - low) / np.float32(last - first)
    if mode == "MIN_FIRST":
        steps = low / np.where(scale == 0, 1, scale)
        low = np.where(scale == 0, low, np.sign(steps) * _round_half_up(np.abs(steps)) * scale)
    return builder.add(builder.mul(builder.sub(stored, first), scale), low)
