"""Runs convolutions with quantized weights in integers.

    Dequantize -> Conv -> [leaky ReLU] -> Quantize      =>      IntConv

Each result is at most one quantization step from that of the float layer, for any input.
Trained networks have dead channels, with weights so small that the bias, counted in their steps, overflows. Such a
channel gets a coarser step. A layer that would still overflow, or lose accuracy, stays in float. So does one with any
other activation before its Quantize: rounding to 8 bits ahead of it can be several times coarser.
"""

from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, INT8, INT32, Array, Node, Quantization
from ..ir.ops.rounding import INT32_LIMITS, Rescale
from ..ir.rewrite import Uses, as_pass, rebuilt

BYTE_RANGE = 255
MIN_FACTOR = 2.0**-21
"""This keeps a bias that spans the whole output range within 30 bits."""

MAX_FACTOR = 2.0**15
MAX_ERROR = 1.0
"""The worst-case error that the integer form may add, in quantization steps of the output."""

WEIGHTS_PER_CHUNK = 2**18
"""Limits the memory that float64 copies of the weights take."""


@as_pass
def lower_convolutions(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, ops.Quantize) or node.dtype != INT8:
        return None
    (layer,) = node.inputs
    slopes = fusible_slopes(layer) if uses(layer) == 1 else None
    if slopes is not None:
        layer = layer.inputs[0]
    if not isinstance(layer.op, ops.Conv) or uses(layer) > 1:
        return None
    (x,) = layer.inputs
    if not isinstance(x.op, ops.Dequantize):
        return None
    lowered = _in_integers(layer.op, x.op.quantization, node.op, slopes)
    return rebuilt(layer, lowered, *x.inputs) if lowered else None


def fusible_slopes(node: Node) -> Array | None:
    """Returns a leaky ReLU's slope for each channel, if all are from -1 to 1, as `Rescale.leaks` requires."""
    if node.op != ops.Binary("prelu") or node.inputs[0].shape != node.shape:
        return None
    slopes = node.inputs[1].data
    if slopes is None or slopes.size != max(slopes.shape[-1:], default=1) or not (np.abs(slopes) <= 1).all():
        return None
    return np.broadcast_to(slopes.reshape(-1).astype(np.float64), node.shape[-1:])


def _in_integers(
    conv: ops.Conv, source: Quantization, quantize: ops.Quantize, slopes: Array | None
) -> ops.IntConv | None:
    if conv.weight_scales is None or conv.weight_scales.ndim > 1:
        return None
    if slopes is not None and (conv.low, conv.high) != (-np.inf, np.inf):
        return None
    # From here on the unit is one step of the output, and weights are per step of the input.
    target = quantize.quantization
    gain = source.scale / target.scale
    wanted = np.where(conv.weights.any((1, 2, 3)), conv.weight_scales.astype(np.float64) * gain, 0)
    if not wanted.max() < MAX_FACTOR:
        return None
    wanted = np.maximum(wanted, MIN_FACTOR * 2 ** Rescale.by(wanted, 0).shift)
    with np.errstate(over="ignore"):
        low, high = quantize.evaluate(np.array([conv.low, conv.high], FLOAT32)).tolist()
    rescale = Rescale.by(wanted, target.zero_point, min(low, high), high)
    if slopes is not None:
        rescale = replace(rescale, leaks=np.rint(rescale.multipliers * slopes).astype(INT32))
    factors = np.ldexp(rescale.multipliers.astype(np.float64), rescale.shift - 31)

    filters = np.empty(conv.weights.shape, np.int16)
    reach, real_reach, error = np.empty((3, len(filters)))
    count = max(WEIGHTS_PER_CHUNK // filters[0].size, 1)
    for rows in (slice(start, start + count) for start in range(0, len(filters), count)):
        real_weights = conv.weights[rows].reshape(-1, filters[0].size).astype(np.float64) * gain
        weights = np.rint(real_weights / wanted[rows, None])
        if not np.abs(weights).max() <= BYTE_RANGE:
            return None
        filters[rows] = weights.reshape(-1, *filters.shape[1:])
        reach[rows], real_reach[rows] = _max_accumulator(weights), _max_accumulator(real_weights)
        error[rows] = _max_accumulator(weights * factors[rows, None] - real_weights)

    saturating = real_reach + BYTE_RANGE + 1
    lowest = -saturating if slopes is None else -np.inf
    real_bias = np.clip(conv.bias.astype(np.float64) / target.scale, lowest, saturating)
    bias = np.rint(real_bias / factors)

    error += np.abs(bias * factors - real_bias)
    if slopes is not None:
        error += np.ldexp(reach + np.abs(bias), rescale.shift - 32)
    if not ((reach + np.abs(bias)).max() <= INT32_LIMITS.max and error.max() <= MAX_ERROR):
        return None
    return ops.IntConv(filters, bias.astype(INT32), conv.window, conv.groups, source.zero_point, rescale)


def _max_accumulator(weights: Array) -> Array:
    """The largest magnitude that each channel's accumulator can reach, for any input."""
    return np.asarray(np.abs(weights).sum(1) * BYTE_RANGE)
