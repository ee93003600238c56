"""Which convolutions can keep their weights in fewer bits than they multiply in, and what they then store."""

import math
from dataclasses import replace

import numpy as np

from ....ir.graph import FLOAT16, INT8, Array
from ....ir.ops import Conv, IntConv
from ....ir.ops.spatial import Filter
from ....ir.weights import BLOCK_SIZES, QuantizedWeights, integer_limits
from ..gemm_ops import DynamicConv, SharedConv
from ..neon.panel_readers import Storage

LARGEST_WIDENED_BYTES = 256 * 1024
"""Weights of up to this size may be widened when compiling, where that is faster."""


def narrow_storage(op: Filter) -> Storage | None:
    """The microkernels load several weights at a time, so a pixel's channels must be a multiple of that."""
    channels = op.weights.shape[3]
    if isinstance(op, IntConv):
        low, high = integer_limits(4)
        return Storage(4) if channels % 16 == 0 and low <= op.weights.min() and op.weights.max() <= high else None
    assert isinstance(op, Conv)
    if (weights := op.quantized_weights) and channels % 4 == 0 and _whole_block(weights):
        return Storage(weights.bits, weights.zero_points is not None, in_blocks=weights.scales.shape[1] > 1)
    return Storage(16) if op.has_float16_weights and not op.depthwise else None


def must_stay_narrow(op: Filter) -> bool:
    return isinstance(op, SharedConv) or op.weights.size * (4 if isinstance(op, Conv) else 1) > LARGEST_WIDENED_BYTES


def scale_depth(op: Filter, storage: Storage) -> int:
    """How many of an output channel's weights share a scale."""
    weights = op.quantized_weights if isinstance(op, Conv) and storage.in_blocks else None
    return _whole_block(weights) if weights else op.weights[0].size


def narrow_weights(op: Filter, storage: Storage) -> tuple[Array, QuantizedWeights | None]:
    """The stored values, with a row for each output channel, and their scales if they stand for floats."""
    if storage.bits == 16 or not isinstance(op, Conv):
        return op.weights.reshape(len(op.weights), -1).astype(FLOAT16 if storage.bits == 16 else INT8), None
    weights = op.quantized_weights
    assert weights
    blocks = np.arange(0, weights.values.shape[1], _whole_block(weights)) // weights.block
    zero_points = None if weights.zero_points is None else weights.zero_points[:, blocks]
    return weights.values, replace(weights, scales=weights.scales[:, blocks], zero_points=zero_points)


def stored_weights(op: SharedConv) -> Array:
    if isinstance(op, DynamicConv) and op.quantized_weights:
        return op.quantized_weights.values
    storage = narrow_storage(op)
    return narrow_weights(op, storage)[0] if storage else op.weights.reshape(len(op.weights), -1)


def _whole_block(weights: QuantizedWeights) -> int:
    """A float input has no padding, so a short last block needs smaller blocks. Returns 0 if none is large enough."""
    size = math.gcd(weights.block, weights.values.shape[1])
    return size if size == weights.block or size in BLOCK_SIZES else 0
