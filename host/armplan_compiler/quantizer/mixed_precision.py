"""Finds few and cheap layers to keep in float, so that the outputs meet a stated error."""

from functools import partial

import numpy as np

from ..ir.graph import Array, Node
from ..ir.sizes import capacity
from ..progress import Progress
from .accuracy import QdqMapping
from .calibration import Calibration, Candidate
from .sensitivity import Values


def choose_float_layers(calibration: Calibration, first: Candidate, limit: float, progress: Progress) -> Candidate:
    """Ranks the layers by sensitivity over cost, and keeps as few in float as will meet the limit, but never all."""
    if first.error <= limit:
        return first
    sensitivity = _sensitivities(first.qdq, calibration)
    ranked = sorted(sensitivity, key=lambda layer: -sensitivity[layer] / _cost(layer))
    best, too_few, enough = first, 0, len(ranked)
    while enough - too_few > 1:
        # Doubling from below finds the usual answer, a handful of layers, sooner than halving from above.
        count = min(max(2 * too_few, 1), (too_few + enough) // 2)
        progress(f"Trying {count} of {len(ranked)} layers in float")
        candidate = calibration.quantize(ranked[:count])
        if candidate.error <= limit:
            best, enough = candidate, count
        else:
            best, too_few = min(best, candidate, key=lambda one: one.error), count
    return best


def _cost(layer: Node) -> int:
    """The cost is in multiply-adds. Converting a value to float and back takes about as long as a few of them."""
    return layer.macs + 4 * capacity(layer.size + sum(x.size for x in layer.inputs))


def _sensitivities(qdq: QdqMapping, calibration: Calibration) -> dict[Node, float]:
    """Returns, for each layer, the outputs' squared error when only that layer is quantized."""
    changes = [{result: partial(_quantized_alone, qdq, result)} for result in qdq.layers]
    errors = calibration.sensitivity.errors(changes, calibration.layer_samples("Ranking the layers"))
    return dict(zip(qdq.layers.values(), np.square(errors).tolist(), strict=True))


def _quantized_alone(qdq: QdqMapping, result: Node, _: Array, values: Values) -> Array:
    return qdq.run_layer_alone(result, values)
