"""Finds few and cheap layers to keep in float, so that the outputs meet a stated error."""

import numpy as np

from ..ir import reference
from ..ir.graph import Node
from ..progress import Progress
from .accuracy import QdqMapping, RelativeError
from .calibration import Calibration, Candidate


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
    return layer.macs + 4 * (layer.size + sum(x.size for x in layer.inputs))


def _sensitivities(qdq: QdqMapping, calibration: Calibration) -> dict[Node, float]:
    """Returns, for each layer, the outputs' squared error when only that layer is quantized."""
    graph = qdq.graph
    differences = {result: {output: RelativeError() for output in graph.outputs.values()} for result in qdq.layers}
    for sample in calibration.layer_samples("Ranking the layers"):
        exact = dict(reference.trace(graph, sample))
        for result, by_output in differences.items():
            changed = {result: qdq.run_layer_alone(result, exact)}
            for node in graph.nodes:
                if any(x in changed for x in node.inputs):
                    with np.errstate(all="ignore"):
                        value = node.op.evaluate(*(changed.get(x, exact[x]) for x in node.inputs))
                    changed[node] = np.asarray(value, node.dtype)
            for output, difference in by_output.items():
                difference.add(exact[output], changed.get(output, exact[output]))
    return {qdq.layers[at]: sum(one.error**2 for one in each.values()) for at, each in differences.items()}
