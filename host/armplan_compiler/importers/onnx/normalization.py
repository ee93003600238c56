"""Normalization, and ONNX Runtime's operators that join it with a residual or with embeddings."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ...ir import builder
from ...ir.graph import INT32, Node, constant, require
from ...ir.sizes import capacity
from ..core.checks import positive, with_rank
from ..lowerings import normalization
from ..lowerings.reductions import p_norm
from ..lowerings.windows import channels_first, channels_last
from .call import OPERATORS, OnnxCall, to_compute_type
from .tensors import dtype_of

CONTRIB_EPSILON = 1e-12


@OPERATORS.add("BatchNormalization", note="not in training mode")
def batch_normalization(call: OnnxCall) -> Node:
    training = call.attribute("training_mode", any(call.operation.outputs[1:]))
    require(not training, "it is in training mode; export the model for inference")
    x, scale, shift, mean, variance = call.inputs
    channels = x if call.attribute("spatial", 1) and x.rank > 1 else builder.reshape(x, (builder.size_of(x, 0), -1))
    normal = normalization.batch_norm(channels, scale, shift, mean, variance, call.attribute("epsilon"), axis=1)
    return builder.reshape(normal, x.shape)


@OPERATORS.add("InstanceNormalization")
def instance_normalization(call: OnnxCall) -> Node:
    x, scale, shift = call.inputs
    groups = builder.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    normal = builder.reshape(normalization.layer_norm(groups, 2, call.attribute("epsilon")), x.shape)
    return normalization.affine(normal, scale, shift, axis=1)


@OPERATORS.add("GroupNormalization")
def group_normalization(call: OnnxCall) -> Node:
    """The scale and shift are for each channel or, before opset 21, each group."""
    x, scale, shift = call.inputs
    groups = builder.reshape(x, (builder.size_of(x, 0), call.attribute("num_groups"), -1))
    normal = normalization.layer_norm(groups, 2, call.attribute("epsilon"))
    channels = builder.reshape(normal, x.shape) if call.opset >= 21 else normal
    return builder.reshape(normalization.affine(channels, scale, shift, axis=1), x.shape)


@OPERATORS.add("LayerNormalization")
def layer_normalization(call: OnnxCall) -> list[Node]:
    stored, epsilon = call.raw_input(0), call.attribute("epsilon", 1e-5)
    x, scale, shift = (
        to_compute_type(stored),
        to_compute_type(call.raw_input(1)),
        to_compute_type(call.raw_input(2)) if call.has(2) else None,
    )
    axes = range(builder.axis_of(x, call.attribute("axis", -1)), x.rank)
    result = normalization.affine(normalization.layer_norm(x, axes[0], epsilon), scale, shift)
    stash = dtype_of(call.attribute("stash_type", 1))
    return [builder.cast(result, stored.dtype), *(builder.cast(part, stash) for part in _statistics(x, axes, epsilon))]


def _statistics(x: Node, axes: Sequence[int], epsilon: float, centred: bool = True) -> list[Node]:
    """The mean that a normalization subtracts, and the factor that it then applies."""
    mean = builder.reduce("mean", x, axes)
    distances = builder.sub(x, mean) if centred else x
    variance = builder.reduce("mean", builder.mul(distances, distances), axes)
    factor = builder.unary("rsqrt", builder.add(variance, epsilon))
    return [mean if centred else builder.broadcast(constant(0, x.dtype), mean.shape), factor]


@OPERATORS.add("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(call: OnnxCall) -> list[Node]:
    """The result has the scale's type. Only ONNX Runtime's operator has the second output."""
    x, epsilon = to_compute_type(call.raw_input(0)), call.attribute("epsilon", 1e-5)
    axes = range(builder.axis_of(x, call.attribute("axis", -1)), x.rank)
    _, factor = _statistics(x, axes, epsilon, centred=False)
    return [builder.mul(normalization.layer_norm(x, axes[0], epsilon, centred=False), call.input(1)), factor]


@OPERATORS.add("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def skip_layer_normalization(call: OnnxCall) -> list[Node]:
    """The bias is added before the residual, so that it can fold into the dense layer that it belongs to."""
    centred, epsilon = call.kind == "SkipLayerNormalization", call.attribute("epsilon", CONTRIB_EPSILON)
    x, residual, scale = map(call.input, range(3))
    shift, bias = (call.optional(3), call.optional(4)) if centred else (None, call.optional(3))
    total = builder.add(normalization.affine(x, None, bias), residual)
    require(total.shape == x.shape, f"its residual, {list(residual.shape)}, does not fit {list(x.shape)}")
    normal = normalization.layer_norm(total, -1, epsilon, centred)
    return [normalization.affine(normal, scale, shift), *_statistics(total, [-1], epsilon, centred), total]


@OPERATORS.add("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(call: OnnxCall) -> list[Node]:
    """The second output counts the ones in each row of the mask. Without a mask it is 0."""
    tokens, positions = with_rank(call.input(0), 2), with_rank(call.input(3), 2)
    batch, length = tokens.shape
    require(call.has(1) == call.has(4), "it needs both the segments and their embeddings, or neither")
    terms = [builder.gather(with_rank(call.input(2), 2), tokens)]
    if call.has(8):
        terms.append(builder.gather(positions, call.input(8)))
    else:
        require(capacity(length) <= positions.shape[0], f"it has {positions.shape[0]} positions, for {length} tokens")
        terms.append(builder.narrow(positions, 0, 0, length))
    if call.has(1):
        terms.append(builder.gather(with_rank(call.input(4), 2), call.input(1)))
    total = functools.reduce(builder.add, terms)
    normal = normalization.layer_norm(total, -1, call.attribute("epsilon", CONTRIB_EPSILON))
    mask = with_rank(call.input(7), 2) if call.has(7) else constant(np.zeros((1, 1), INT32))
    ones = builder.reduce("sum", builder.cast(builder.binary("equal", mask, 1), INT32), [1], keep_axes=False)
    return [normalization.affine(normal, call.input(5), call.input(6)), builder.broadcast(ones, [batch]), total]


@OPERATORS.add("MeanVarianceNormalization")
def mean_variance_normalization(call: OnnxCall) -> Node:
    """Older opsets define the variance as E[x^2] - E[x]^2, which cancels where the mean is large."""
    x = call.input(0)
    axes = call.attribute("axes") or range(x.rank)
    centred = builder.sub(x, builder.reduce("mean", x, axes))
    deviation = builder.unary("sqrt", builder.reduce("mean", builder.mul(centred, centred), axes))
    return builder.div(centred, builder.add(deviation, call.attribute("epsilon", 1e-9)))


@OPERATORS.add("LpNormalization")
def lp_normalization(call: OnnxCall) -> Node:
    x = call.input(0)
    norm = p_norm(x, [builder.axis_of(x, call.attribute("axis"))], positive(call.attribute("p"), "order p"))
    return builder.div(x, builder.where(builder.binary("equal", norm, 0), constant(1, x.dtype), norm))


@OPERATORS.add("LRN")
def lrn(call: OnnxCall) -> Node:
    size, bias, alpha, beta = map(call.attribute, ("size", "bias", "alpha", "beta"))
    image = channels_last(call.input(0))
    return channels_first(
        normalization.local_response_norm(image, (size - 1) // 2, size // 2, bias, alpha / positive(size, "size"), beta)
    )
