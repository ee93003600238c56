"""Gives each 8-bit tensor its scale. Tensors that are copies of each other share one, so copying costs nothing."""

from collections.abc import Callable, Mapping

import numpy as np

from ..ir import ops
from ..ir.graph import Array, Graph, Node, Quantization
from ..passes.helpers.patterns import scalar, variables
from .placement import Placement, is_lookup_table, passthrough_inputs
from .ranges import Histogram, choose_range, covering
from .recipe import Recipe

UNLIKE_RANGE_RATIO = 2
"""A tensor that is this much narrower than a concat keeps its own scale for its other readers."""


def eight_bit_tensors(placement: Placement) -> set[Node]:
    return {*placement.stored, *(x for layer in placement.layers for x in variables(layer))}


def choose_scales(
    graph: Graph, placement: Placement, histograms: Mapping[Node, Histogram], recipe: Recipe
) -> dict[Node, Quantization]:
    outputs, results = set(graph.outputs.values()), _region_outputs(graph, placement)
    scales: dict[Node, Quantization] = {}
    for group in _groups(graph, placement, histograms):
        # Only what leaves the group matters: not the values that a max pool drops, nor the padding that it reads.
        exits = [node for node in group if node in outputs or not group.issuperset(graph.consumers[node])]
        readers = [reader for node in exits for reader in graph.consumers[node] if reader not in group]
        histogram = Histogram.joined([histograms[node] for node in exits])
        if recipe.ranges == "error" and not results.isdisjoint(exits):
            scale = covering(histogram.low, histogram.high)
        else:
            activates = len(readers) == 1 and is_lookup_table(readers[0])
            scale = choose_range(histogram, recipe, _function_of(readers[0]) if activates else np.asarray)
        scales |= dict.fromkeys(group, scale)
    return scales


def _groups(graph: Graph, placement: Placement, histograms: Mapping[Node, Histogram]) -> list[set[Node]]:
    def width(node: Node) -> float:
        return histograms[node].high - histograms[node].low

    groups = {node: {node} for node in eight_bit_tensors(placement)}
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
    results = set(graph.outputs.values())
    for reader in reversed(graph.nodes):
        ends = reader not in placement.readers and not isinstance(reader.op, ops.Conv)
        if ends and (not is_lookup_table(reader) or reader in results):
            results.update(x for x in reader.inputs if x in placement.stored or is_lookup_table(x))
    return results


def _function_of(table: Node) -> Callable[[Array], Array]:
    return lambda values: table.op.evaluate(*(values if x.data is None else np.array(scalar(x)) for x in table.inputs))
