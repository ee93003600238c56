"""Moves each Dequantize down past operators that only select elements, so that those work on bytes.

    Dequantize -> MaxPool -> Reshape      =>      MaxPool -> Reshape -> Dequantize
    Dequantize -> ArgMax                  =>      ArgMax

Dequantize keeps the order of its bytes unless it overflows, so this is exact. All inputs must share one scale and zero
point, and a padded value must be one that a byte stands for.
"""

import numpy as np

from ..ir import ops
from ..ir.graph import FLOAT32, INT8, Node, apply
from ..ir.rewrite import Uses, as_pass
from .helpers.patterns import EVERY_BYTE, converted, picked_from
from .helpers.pooling import as_pool


@as_pass
def sink_dequantize(node: Node, uses: Uses) -> Node | None:
    if not node.inputs or not isinstance(dequantize := node.inputs[0].op, ops.Dequantize):
        return None
    (stored,) = node.inputs[0].inputs
    quantize = ops.Quantize(dequantize.quantization)
    match node.op:
        case _ if stored.dtype != INT8 or not np.isfinite(dequantize.evaluate(EVERY_BYTE.view(INT8))).all():
            return None
        case ops.ArgMax() | ops.TopK():
            return apply(node.op, stored)
        case ops.Reduce("max", axes):
            largest = as_pool(stored, axes, ops.MaxPool)
            return largest and apply(dequantize, largest)
        case ops.Pad(value=value) if not _is_representable(value, quantize, dequantize):
            return None
        case ops.MaxPool(window) if not window.counts(stored.shape).all():
            return None  # A window of padding alone gives minus infinity, which no byte stands for.
    sources = picked_from(node)
    if not sources or any(x.op != dequantize for x in sources):
        return None
    picked = apply(converted(node, quantize), *(x.inputs[0] for x in sources), *node.inputs[len(sources) :])
    return apply(dequantize, picked)


def _is_representable(value: float, quantize: ops.Quantize, dequantize: ops.Dequantize) -> bool:
    real = np.asarray(value, FLOAT32)
    with np.errstate(over="ignore"):
        return bool(dequantize.evaluate(quantize.evaluate(real)) == real)
