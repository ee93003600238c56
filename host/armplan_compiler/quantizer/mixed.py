"""Finds few and cheap layers to keep in float, so that the outputs meet a stated error."""

import numpy as np

from ..ir import reference
from ..ir.graph import Node
from ..progress import Progress
from .accuracy import Difference, Twins
from .calibration import Calibration, Trial


def cheapest_mix(calibration: Calibration, first: Trial, limit: float, progress: Progress) -> Trial:
    """Ranks the layers by harm for their cost, and bisects for the fewest that do. One always stays in int8."""
    if first.error <= limit:
        return first
    harm = _harm(first.twins, calibration)
    ranked = sorted(harm, key=lambda layer: -harm[layer] / _cost(layer))
    best, too_few, enough = first, 0, len(ranked)
    while enough - too_few > 1:
        # Doubling from below finds the usual answer, a handful of layers, sooner than halving from above.
        count = min(max(2 * too_few, 1), (too_few + enough) // 2)
        progress(f"Trying {count} of {len(ranked)} layers in float")
        trial = calibration.attempt(ranked[:count])
        if trial.error <= limit:
            best, enough = trial, count
        else:
            best, too_few = min(best, trial, key=lambda one: one.error), count
    return best


def _cost(layer: Node) -> int:
    """In multiply-adds. Converting a value to float and back takes about as long as a few of them."""
    return layer.op.macs(layer) + 4 * (layer.size + sum(x.size for x in layer.inputs))


def _harm(twins: Twins, calibration: Calibration) -> dict[Node, float]:
    """The outputs' squared error when only that layer is quantized."""
    graph = twins.graph
    differences = {result: {output: Difference() for output in graph.outputs.values()} for result in twins.layers}
    for sample in calibration.few_samples("Ranking the layers"):
        exact = dict(reference.trace(graph, sample))
        for result, by_output in differences.items():
            changed = {result: twins.alone(result, exact)}
            for node in graph.nodes:
                if any(x in changed for x in node.inputs):
                    with np.errstate(all="ignore"):
                        value = node.op.evaluate(*(changed.get(x, exact[x]) for x in node.inputs))
                    changed[node] = np.asarray(value, node.dtype)
            for output, difference in by_output.items():
                difference.add(exact[output], changed.get(output, exact[output]))
    return {twins.layers[at]: sum(one.error**2 for one in each.values()) for at, each in differences.items()}
