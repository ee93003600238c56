"""Chooses how much of each range to clip, by the effect on the outputs.

The range with the least error in its own tensor is only a first guess: rare large values may be what the network
looks for, or may not matter at all. So the float graph is run with wider and narrower ranges too.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..ir.graph import Array, Graph, Node, Quantization
from ..ir.sizes import capacity
from ..progress import Progress
from .ranges import fake_quantize
from .samples import Sample, evenly_spaced
from .scales import SharedRange
from .sensitivity import Change, Sensitivity, Values

WIDENINGS = (0, 0.4, 1, -0.3)
"""The arguments of `SharedRange.scale` that are tried. The first guess comes first."""

LEAST_GAIN = 0.9
"""The first guess gives way only to a range that lowers the error to this share, since the errors are estimates."""

EXTREME_SAMPLES = ORDINARY_SAMPLES = 4
FEWEST_SEARCHES, MOST_SEARCHES = 4, 32
BUDGET = 5 * 10**9
"""The number of searches, times the multiply-adds that one run is worth. Past it, neighbouring tensors share one."""


def search_widenings(
    ranges: Sequence[SharedRange],
    sensitivity: Sensitivity,
    samples: Sequence[Sample],
    extremes: Mapping[Node, Array],
    progress: Progress,
) -> dict[Node, float]:
    """Returns each tensor's widening. `extremes` has each tensor's lowest and highest value in each sample."""
    clipped = [one for one in ranges if one.clippable]
    count = min(len(clipped), _affordable_searches(sensitivity.graph))
    widenings: dict[Node, float] = {}
    for index in range(count):
        progress(f"Choosing ranges: part {index + 1} of {count}")
        part = clipped[index * len(clipped) // count : (index + 1) * len(clipped) // count]
        # Widenings that give the same scales are tried once.
        options: dict[tuple[Quantization, ...], float] = {}
        for widening in WIDENINGS:
            options.setdefault(tuple(one.scale(widening) for one in part), widening)
        chosen, weights = _stratified_samples(part, extremes)
        errors = sensitivity.errors([_quantizing(part, x) for x in options], (samples[i] for i in chosen), weights)
        errors[0] *= LEAST_GAIN
        widenings |= {node: list(options.values())[errors.argmin()] for one in part for node in one.tensors}
    return widenings


def _affordable_searches(graph: Graph) -> int:
    # In NumPy, a pass over one value takes about as long as 300 multiply-adds of a matrix product.
    cost = graph.macs + 300 * sum(capacity(node.size) for node in graph.nodes if node.data is None)
    return min(max(BUDGET // cost, FEWEST_SEARCHES), MOST_SEARCHES)


def _stratified_samples(ranges: Sequence[SharedRange], extremes: Mapping[Node, Array]) -> tuple[list[int], list[float]]:
    """Returns a few samples, and how many each stands for. Those that clipping would harm most are all among them."""
    excesses = [
        np.maximum(one.low - extremes[node][:, 0], extremes[node][:, 1] - one.high) / ((one.high - one.low) or 1)
        for one in ranges
        for node in one.exits
    ]
    order = np.argsort(-np.max(excesses, 0), kind="stable").tolist()
    extreme, others = order[:EXTREME_SAMPLES], order[EXTREME_SAMPLES:]
    ordinary = evenly_spaced(others, ORDINARY_SAMPLES)
    return extreme + ordinary, [1.0] * len(extreme) + [len(others) / len(ordinary) for _ in ordinary]


def _quantizing(ranges: Sequence[SharedRange], scales: Sequence[Quantization]) -> Change:
    return {node: partial(_quantized, scale) for one, scale in zip(ranges, scales, strict=True) for node in one.exits}


def _quantized(scale: Quantization, value: Array, _: Values) -> Array:
    return fake_quantize(value, scale)
