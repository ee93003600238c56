"""Activations, softmax, and dropout, which does nothing in inference."""

from ...ir import builder
from ...ir.graph import BOOL, Node, constant, require
from ..core.checks import look_up
from ..lowerings import activations, attention, movement
from .call import TorchCall, aten

IN_TRAINING = "it is in training mode; call model.eval() before you export"


@aten("relu")
def relu(x: Node) -> Node:
    return activations.relu(x)


@aten("relu6")
def relu6(x: Node) -> Node:
    return builder.clip(x, 0, 6)


@aten("hardtanh")
def hardtanh(x: Node, min_val: float = -1, max_val: float = 1) -> Node:
    require(min_val <= max_val, f"its range from {min_val} to {max_val} is empty")
    return builder.clip(x, min_val, max_val)


@aten("leaky_relu")
def leaky_relu(x: Node, negative_slope: float = 0.01) -> Node:
    return activations.leaky_relu(x, negative_slope)


@aten("rrelu")
def rrelu(x: Node, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Node:
    require(not training, IN_TRAINING)
    return activations.leaky_relu(x, (lower + upper) / 2)


@aten("prelu")
def prelu(x: Node, weight: Node) -> Node:
    slope = builder.reshape(weight, ()) if weight.size == 1 else movement.align_to_axis(weight, 1, x)
    return activations.leaky_relu(x, slope)


@aten("elu")
def elu(x: Node, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Node:
    if input_scale == 1:
        return builder.mul(activations.elu(x, alpha), scale)
    negative = builder.sub(builder.unary("exp", builder.mul(builder.clip(x, high=0), input_scale)), 1)
    return builder.mul(builder.add(activations.relu(x), builder.mul(negative, alpha)), scale)


@aten("celu")
def celu(x: Node, alpha: float = 1) -> Node:
    require(alpha, "its alpha cannot be 0")
    return elu(x, alpha, input_scale=1 / alpha)


@aten("selu")
def selu(x: Node) -> Node:
    return activations.selu(x)


@aten("gelu")
def gelu(x: Node, approximate: str = "none") -> Node:
    return builder.unary(look_up({"none": "gelu", "tanh": "gelu_tanh"}, approximate, "approximation"), x)


@aten("silu")
def silu(x: Node) -> Node:
    return builder.unary("silu", x)


@aten("mish")
def mish(x: Node) -> Node:
    return activations.mish(x)


@aten("hardswish")
def hardswish(x: Node) -> Node:
    return builder.unary("hard_swish", x)


@aten("hardsigmoid")
def hardsigmoid(x: Node) -> Node:
    return activations.hard_sigmoid(x, 1 / 6, 0.5)


@aten("softplus")
def softplus(x: Node, beta: float = 1, threshold: float = 20) -> Node:
    """From the default threshold on, the formula gives x in float32 too."""
    stretched = x if beta == 1 else builder.mul(x, beta)
    result = builder.unary("softplus", stretched)
    result = result if beta == 1 else builder.div(result, beta)
    return result if threshold >= 20 else builder.where(builder.binary("less", threshold, stretched), x, result)


@aten("log_sigmoid")
def log_sigmoid(x: Node) -> Node:
    return builder.unary("neg", builder.unary("softplus", builder.unary("neg", x)))


@aten("threshold")
def threshold_(x: Node, threshold: float, value: float) -> Node:
    return builder.where(builder.binary("less_equal", x, threshold), constant(value, x.dtype), x)


@aten("hardshrink")
def hardshrink(x: Node, lambd: float = 0.5) -> Node:
    return builder.where(builder.binary("less_equal", builder.unary("abs", x), lambd), constant(0, x.dtype), x)


@aten("softshrink")
def softshrink(x: Node, lambd: float = 0.5) -> Node:
    return builder.sub(x, hardtanh(x, -lambd, lambd))


@aten("glu")
def glu(x: Node, dim: int = -1) -> Node:
    values, gates = movement.split(x, dim, 2)
    return builder.mul(values, builder.unary("sigmoid", gates))


@aten("softmax", "_softmax", "special_softmax")
def softmax(call: TorchCall, x: Node, dim: int) -> Node:
    return builder.softmax(call.promoted(x), dim)


@aten("_safe_softmax")
def safe_softmax(call: TorchCall, x: Node, dim: int) -> Node:
    return builder.move_axis(attention.safe_softmax(builder.move_axis(call.promoted(x), dim, -1)), -1, dim)


@aten("log_softmax", "_log_softmax", "special_log_softmax")
def log_softmax(call: TorchCall, x: Node, dim: int) -> Node:
    return activations.log_softmax(call.promoted(x), dim)


@aten("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "native_dropout", note="not in training")
def dropout(call: TorchCall, x: Node, p: float, train: bool | None) -> list[Node]:
    require(train is False or not p, IN_TRAINING)
    return [x, movement.filled(x.shape, True, BOOL)] if call.needs(1) else [x]
