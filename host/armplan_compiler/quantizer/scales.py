"""Gives each 8-bit tensor its scale. Tensors that are copies of each other share one, so copying costs nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import ops
from ..ir.graph import Array, Graph, Node, Quantization
from ..passes.helpers.patterns import scalar
from .placement import Placement, is_lookup_table, passthrough_inputs
from .ranges import Histogram, choose_range, covering
from .recipe import Recipe

UNLIKE_RANGE_RATIO = 2
"""A tensor that is this much narrower than a concat keeps its own scale for its other readers."""


@dataclass(frozen=True)
class SharedRange:
    """The range of tensors that share a scale."""

    tensors: Collection[Node]
    exits: Sequence[Node]
    """Those that others read. The values that a max pool drops, or the padding that it reads, do not matter."""

    histogram: Histogram
    low: float
    high: float
    clippable: bool

    def scale(self, widening: float = 0) -> Quantization:
        """A widening of 1 covers every value seen. A negative one takes that share off each end instead."""
        if widening < 0 or not self.clippable:
            kept = 1 + widening * self.clippable
            return covering(self.low * kept, self.high * kept)
        low, high = self.histogram.low, self.histogram.high
        return covering(self.low + widening * (low - self.low), self.high + widening * (high - self.high))


def shared_ranges(
    graph: Graph, placement: Placement, histograms: Mapping[Node, Histogram], recipe: Recipe
) -> list[SharedRange]:
    """Returns the ranges that the recipe's method gives each tensor by itself, in the order of the graph."""
    outputs, results = set(graph.results), _region_outputs(graph, placement)
    order, ranges = {node: index for index, node in enumerate(graph.nodes)}, []
    for group in _groups(graph, placement, histograms):
        tensors = sorted(group, key=order.__getitem__)
        exits = [node for node in tensors if node in outputs or not group.issuperset(graph.consumers[node])]
        readers = [reader for node in exits for reader in graph.consumers[node] if reader not in group]
        histogram = Histogram.joined([histograms[node] for node in exits])
        low, high = histogram.low, histogram.high
        if clippable := recipe.ranges != "error" or results.isdisjoint(exits):
            activates = len(readers) == 1 and is_lookup_table(readers[0])
            low, high = choose_range(histogram, recipe, _function_of(readers[0]) if activates else np.asarray)
        ranges.append(SharedRange(tensors, exits, histogram, low, high, clippable))
    return sorted(ranges, key=lambda one: order[one.exits[0]])


def _groups(graph: Graph, placement: Placement, histograms: Mapping[Node, Histogram]) -> list[set[Node]]:
    def width(node: Node) -> float:
        return histograms[node].high - histograms[node].low

    groups = {node: {node} for node in placement.eight_bit}
    for node in placement.passthrough:
        for x in placement.stored.intersection(passthrough_inputs(node)):
            if (
                isinstance(node.op, ops.Concat)
                and len(graph.consumers[x]) > 1
                and width(x) * UNLIKE_RANGE_RATIO < width(node)
            ):
                continue
            smaller, larger = sorted((groups[node], groups[x]), key=len)
            if smaller is not larger:
                larger |= smaller
                groups |= dict.fromkeys(smaller, larger)
    return list({id(group): group for group in groups.values()}.values())


def _region_outputs(graph: Graph, placement: Placement) -> set[Node]:
    """Returns the tensors that leave the integer region. They are not clipped, as rare large scores matter most."""
    results = set(graph.results)
    for reader in reversed(graph.nodes):
        ends = reader not in placement.readers and not isinstance(reader.op, ops.Conv)
        if ends and (not is_lookup_table(reader) or reader in results):
            results.update(x for x in reader.inputs if x in placement.stored or is_lookup_table(x))
    return results


def _function_of(table: Node) -> Callable[[Array], Array]:
    return lambda values: table.op.evaluate(*(values if x.data is None else np.array(scalar(x)) for x in table.inputs))
