"""Collects statistics from the float graph on the samples, once, and makes quantized graphs from them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from ..errors import UsageError
from ..ir import ops, reference
from ..ir.graph import FLOAT32, Array, Graph, Node, Quantization
from ..passes import lower_to_integers
from ..progress import Progress
from . import sequential_rounding
from .accuracy import OutputError, QdqMapping, Report, float_operators, output_errors
from .batch_norm import batch_norms_to_convolutions
from .equalization import channel_gains, equalized
from .io_types import decode, encode, with_integer_inputs, with_integer_outputs
from .placement import Placement, place
from .qdq import insert_qdq, producing_layer
from .ranges import Histogram, best_for_input, choose_range
from .recipe import Recipe
from .samples import Sample, Samples, evenly_spaced, read_with_progress, split
from .scales import choose_scales
from .weight_rounding import channel_means

EQUALIZING_SAMPLES = 64
LAYER_SAMPLES = 8


@dataclass(frozen=True)
class Candidate:
    graph: Graph
    """The quantized graph, lowered to integer operators."""

    before_lowering: Graph
    qdq: QdqMapping
    kept_float: frozenset[Node]
    outputs: tuple[OutputError, ...]

    @property
    def error(self) -> float:
        return max(output.error for output in self.outputs)


class Calibration:
    def __init__(self, graph: Graph, samples: Samples, recipe: Recipe, progress: Progress) -> None:
        self._original, self._samples, self._recipe, self._progress = graph, samples, recipe, progress
        self._calibrating, self._held_out = split(len(samples))
        self._rounding_samples = evenly_spaced(self._calibrating, sequential_rounding.capacity(graph))

        graph = batch_norms_to_convolutions(graph)
        kept = _named(graph, recipe.keep_float)
        equalizing = self._read(evenly_spaced(self._calibrating, EQUALIZING_SAMPLES), "Equalizing channels")
        successors = equalized(graph, channel_gains(graph, place(graph, kept), equalizing))
        self._graph = graph.with_nodes(successors)
        self._kept = frozenset(successors[node] for node in kept)
        self._histograms, self._means = self._collect_statistics()

    def quantize(self, also_float: Collection[Node] = ()) -> Candidate:
        graph, kept = self._graph, self._kept.union(also_float)
        placement = place(graph, kept)
        self._progress("Rounding the weights")
        samples = list(self._samples.read(self._rounding_samples))
        scales = choose_scales(graph, placement, self._histograms, self._recipe) | self._input_scales(samples)
        inserted = insert_qdq(graph, placement, scales)
        layers = _by_result(graph, placement)
        means = {producing_layer(inserted[at]): self._means[x] for at, x in layers.items() if x in self._means}
        fitted = sequential_rounding.quantize_layer_by_layer(graph.with_nodes(inserted), means, samples)
        qdq = QdqMapping(
            graph, {node: fitted.get(counterpart, counterpart) for node, counterpart in inserted.items()}, layers
        )

        result = graph.with_nodes(qdq.counterparts)
        if self._recipe.input_type != "float":
            result = with_integer_inputs(result, np.dtype(self._recipe.input_type), scales)
        if self._recipe.output_type != "float":
            result = with_integer_outputs(result, np.dtype(self._recipe.output_type), graph, self._histograms)
        lowered = lower_to_integers(result)
        return Candidate(lowered, result, qdq, kept, output_errors(self._float_and_quantized_outputs(lowered)))

    def layer_samples(self, task: str) -> Iterator[Sample]:
        return self._read(evenly_spaced(self._held_out or self._calibrating, LAYER_SAMPLES), task)

    def report(self, candidate: Candidate) -> Report:
        integer_macs = sum(node.macs for node in candidate.graph.nodes if node.dtype.kind != "f")
        return Report(
            len(self._calibrating),
            len(self._held_out),
            candidate.outputs,
            candidate.qdq.layer_errors(self.layer_samples("Measuring each layer")),
            tuple(dict.fromkeys(node.name for node in self._graph.nodes if node in candidate.kept_float)),
            float_operators(candidate.graph),
            integer_macs / max(candidate.graph.macs, 1),
        )

    def _read(self, indices: Sequence[int], task: str) -> Iterator[Sample]:
        return read_with_progress(self._samples, indices, task, self._progress)

    def _collect_statistics(self) -> tuple[dict[Node, Histogram], dict[Node, Array]]:
        """Returns each float tensor's histogram, and each convolution's channel means for bias correction."""
        convolutions = {node: node.op for node in self._graph.nodes if isinstance(node.op, ops.Conv)}
        totals = {node.inputs[0]: np.zeros(node.inputs[0].shape, FLOAT32) for node in convolutions}
        histograms: dict[Node, Histogram] = defaultdict(Histogram)
        for index, sample in zip(self._calibrating, self._read(self._calibrating, "Calibrating"), strict=True):
            used_for_rounding = index in self._rounding_samples
            for node, value in reference.trace(self._graph, sample):
                if node.dtype.kind == "f" and node.data is None:
                    histograms[node].add(value.astype(FLOAT32, copy=False))
                if used_for_rounding and node in totals:
                    totals[node] += value
        count = len(self._rounding_samples)
        return histograms, {x: channel_means(op, totals[x.inputs[0]] / count) for x, op in convolutions.items()}

    def _input_scales(self, samples: Sequence[Sample]) -> dict[Node, Quantization]:
        """Returns a scale for each float input, and for its reshapes and transposes."""
        scales = {}
        for name, node in self._graph.inputs.items():
            if node.dtype.kind == "f":
                scales[node] = choose_range(self._histograms[node], self._recipe)
                if self._recipe.ranges == "error":
                    values = (sample[name].astype(FLOAT32) for sample in samples)
                    scales[node] = best_for_input(scales[node], self._histograms[node], values)
        for node in self._graph.nodes:
            if isinstance(node.op, ops.Reshape | ops.Transpose) and node.inputs[0] in scales:
                scales[node] = scales[node.inputs[0]]
        return scales

    def _float_and_quantized_outputs(self, quantized: Graph) -> Iterator[tuple[Sample, Sample]]:
        for sample in self._read(self._held_out or self._calibrating, "Comparing with float"):
            outputs = reference.run(quantized, encode(sample, quantized))
            yield reference.run(self._original, sample), decode(outputs, quantized.quantization)


def _named(graph: Graph, patterns: Sequence[str]) -> set[Node]:
    layers, found = [node for node in graph.nodes if node.inputs], set()
    for pattern in patterns:
        expression = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
        if not (matching := {node for node in layers if expression.fullmatch(node.name)}):
            nearest = get_close_matches(pattern, [node.name for node in layers], n=1, cutoff=0)
            raise UsageError(
                f"--keep-float {pattern!r} names no layer; the nearest is {nearest[0]!r}. "
                "Use the names that `sdk quantize` or `sdk profile` prints, with * for any text."
            )
        found |= matching
    return found


def _by_result(graph: Graph, placement: Placement) -> dict[Node, Node]:
    layers = (node for node in graph.nodes if node in placement.layers)
    return {layer if layer in placement.stored else graph.consumers[layer][0]: layer for layer in layers}
