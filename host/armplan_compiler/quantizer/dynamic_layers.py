"""Chooses the layers that need no calibrated range: embedding lookups, and dense layers that scale each row.

A static scale must cover the widest token of any sample, and it is also paid on the layer's result and on the residual
sums. In a transformer those hold outliers. Static scales are a little faster, so they stay where they do no harm.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence, Set
from functools import partial

import numpy as np

from ..ir import ops, reference
from ..ir.graph import FLOAT32, Array, Graph, Node
from ..ir.range_groups import GroupFinder
from ..ir.rewrite import rewrite
from ..passes import simplify_float
from ..passes.helpers.patterns import variables
from .embeddings import embedding_lookups, tied_groups
from .placement import is_dense, place
from .ranges import Histogram, choose_range, covering, fake_quantize
from .recipe import Recipe
from .samples import Sample, split
from .sensitivity import Change, Sensitivity, Values, judged_tensors

BLOCK = 32
"""How many 4-bit weights share a scale. Their inputs are scaled in the same blocks."""

FEWEST_INT4_WEIGHTS = 4096

HARMFUL_ERROR = 0.01
"""Static scales are harmful if they add this much to the outputs' error, as the root of a difference of squares."""


def without_dynamic_quantization(graph: Graph) -> Graph:
    """Drops the roundings that a dynamically quantized file has, so that no value is rounded twice."""
    result = rewrite(graph, lambda node, _: node.inputs[0] if isinstance(node.op, ops.FakeQuantize) else None)
    return graph if result is graph else simplify_float(result)


def fully_connected_layers(graph: Graph) -> set[Node]:
    """The dense layers over a list of rows, such as tokens, or over normalized ones. Others are 1x1 convolutions."""
    normalized: set[Node] = set()
    for node in graph.nodes:
        has_window = isinstance(node.op, ops.Conv) and not is_dense(node)
        if isinstance(node.op, ops.Normalize) or not (has_window or normalized.isdisjoint(node.inputs)):
            normalized.add(node)
    return {node for node in graph.nodes if is_dense(node) and (node.shape[2] == 1 or node in normalized)}


def suits_int4(weights: Array) -> bool:
    return weights.shape[-1] >= BLOCK and weights.size >= FEWEST_INT4_WEIGHTS


def choose_dynamic_layers(
    graph: Graph, kept: Collection[Node], recipe: Recipe, bits: int, samples: Iterable[Sample] | None
) -> frozenset[Node]:
    """Without samples no layer can be static, so it returns all that can be dynamic."""
    layers, lookups = place(graph, kept).layers, embedding_lookups(graph) - set(kept)
    if recipe.activations == "static":
        return frozenset(lookups)
    if recipe.activations == "dynamic":
        return frozenset(lookups | set(filter(is_dense, layers)))
    dense = fully_connected_layers(graph) & layers
    if samples is None:
        return frozenset(lookups | dense)
    chosen = lookups | {layer for layer in dense if _has_blocks(layer, bits)}
    if lookups or any(isinstance(node.op, ops.MatMul) and len(variables(node)) == 2 for node in graph.nodes):
        # Only a dynamic layer can share its weights with a table, or with a layer that has other scales.
        chosen.update(layer for group in tied_groups(lookups | dense) if len(group) > 1 for layer in group)
        if dense - chosen and _static_scales_harm(graph, dense - chosen, {*kept, *chosen}, recipe, list(samples)):
            chosen |= dense
    return frozenset(chosen)


def _has_blocks(layer: Node, bits: int) -> bool:
    conv = layer.op
    assert isinstance(conv, ops.Conv)
    has_them = conv.weight_scales is not None and conv.weight_scales.ndim == 2
    return has_them or (bits == 4 and suits_int4(conv.weights))


def _static_scales_harm(
    graph: Graph, layers: Set[Node], others: Set[Node], recipe: Recipe, samples: Sequence[Sample]
) -> bool:
    """Rounds the float graph's activations both ways, on samples that did not set the ranges. Weights stay exact."""
    tensors = place(graph, others).eight_bit - place(graph, others | layers).eight_bit
    ranging, trying = ([samples[index] for index in part] for part in split(len(samples)))
    judged = judged_tensors(graph)
    finder, histograms = GroupFinder(judged), defaultdict[Node, Histogram](Histogram)
    for sample in ranging:
        for node, value in reference.trace(graph, sample):
            finder.add(node, value)
            if node in tensors:
                histograms[node].add(value.astype(FLOAT32, copy=False))

    def static(recipe: Recipe) -> Change:
        return {node: partial(_static, choose_range(histograms[node], recipe)) for node in tensors}

    changes = [{layer.inputs[0]: _dynamic for layer in layers}, static(recipe)]
    changes += [static(Recipe("minmax"))] if recipe.ranges == "error" else []
    sensitivity = Sensitivity(graph, {node: finder.groups(node) for node in judged})
    dynamic_error, *static_errors = sensitivity.errors(changes, trying or ranging)
    return bool(min(static_errors) > np.hypot(dynamic_error, HARMFUL_ERROR))


def _static(limits: tuple[float, float], value: Array, _: Values) -> Array:
    return fake_quantize(value, covering(*limits))


def _dynamic(value: Array, _: Values) -> Array:
    return ops.FakeQuantize(per_row=True).evaluate(value)
