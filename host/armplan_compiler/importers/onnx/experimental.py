"""Operators that early opsets had as experiments. Later ones dropped them, so the onnx package has no schemas."""

from ...ir import builder
from ...ir.graph import FLOAT32, Node, constant, require
from ..core.checks import REQUIRED, with_rank
from ..lowerings import movement, normalization
from .call import OPERATORS, OnnxCall
from .tensors import dtype_of


@OPERATORS.add("Affine")
def affine(call: OnnxCall) -> Node:
    return builder.add(builder.mul(call.input(0), call.attribute("alpha", 1)), call.attribute("beta", 0))


@OPERATORS.add("ImageScaler")
def image_scaler(call: OnnxCall) -> Node:
    scaled = builder.mul(with_rank(call.input(0), 4), call.attribute("scale", 1))
    return normalization.affine(scaled, None, constant(call.attribute("bias", [0], list[float]), FLOAT32), axis=1)


@OPERATORS.add("ScaledTanh", "ParametricSoftplus")
def scaled_activation(call: OnnxCall) -> Node:
    stretched = builder.mul(call.input(0), call.attribute("beta", REQUIRED))
    function = "tanh" if call.kind == "ScaledTanh" else "softplus"
    return builder.mul(builder.unary(function, stretched), call.attribute("alpha", REQUIRED))


@OPERATORS.add("Crop")
def crop(call: OnnxCall) -> Node:
    """Its `scale` is the result's height and width, and replaces the bottom and right borders."""
    x, border = with_rank(call.input(0), 4), call.attribute("border", REQUIRED, list[int])
    require(len(border) == 4 and min(border) >= 0, f"its border {border} must be four sizes")
    left, top, right, bottom = border
    size = call.attribute("scale", [], list[int]) or [x.shape[2] - top - bottom, x.shape[3] - left - right]
    return movement.sized_slice(x, [0, 0, top, left], [-1, -1, *size])


@OPERATORS.add("ConstantFill")
def constant_fill(call: OnnxCall) -> Node:
    """PyTorch's early exports make the first state of a recurrent layer with it."""
    shape = call.attribute("shape", [], list[int])
    if call.has(0):
        shape = call.integers(0, "shape") if call.attribute("input_as_shape", 0, int) else call.raw_input(0).shape
    sizes = [*shape, *call.attribute("extra_shape", [], list[int])]
    return builder.cast(
        movement.filled(sizes, call.attribute("value", 0, float), FLOAT32), dtype_of(call.attribute("dtype", 1, int))
    )
