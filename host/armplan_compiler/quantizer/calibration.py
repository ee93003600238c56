"""Watches the float graph run on the samples, once, and makes quantized graphs from what it saw."""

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
from . import rehearsal
from .accuracy import OutputError, Report, Twins, float_operators, output_errors
from .channel_scales import convolve_channel_scales
from .equalize import channel_gains, equalized
from .interface import decode, encode, with_byte_inputs, with_byte_outputs
from .pairs import insert_pairs, layer_behind
from .placement import Placement, place
from .ranges import Histogram, best_for_input, choose
from .recipe import Recipe
from .samples import Sample, Samples, announced, split, spread
from .scales import choose_scales
from .weights import mean_response

EQUALIZING_SAMPLES = 64
LAYER_SAMPLES = 8


@dataclass(frozen=True)
class Trial:
    graph: Graph
    """Lowered to integer operators."""

    twins: Twins
    kept_float: frozenset[Node]
    outputs: tuple[OutputError, ...]

    @property
    def error(self) -> float:
        return max(output.error for output in self.outputs)


class Calibration:
    def __init__(self, graph: Graph, samples: Samples, recipe: Recipe, progress: Progress) -> None:
        self._original, self._samples, self._recipe, self._progress = graph, samples, recipe, progress
        self._calibrating, self._held_out = split(len(samples))
        self._rehearsing = spread(self._calibrating, rehearsal.capacity(graph))

        graph = convolve_channel_scales(graph)
        kept = _named(graph, recipe.keep_float)
        watched = self._read(spread(self._calibrating, EQUALIZING_SAMPLES), "Equalizing channels")
        successors = equalized(graph, channel_gains(graph, place(graph, kept), watched))
        self._graph = graph.with_nodes(successors)
        self._kept = frozenset(successors[node] for node in kept)
        self._histograms, self._means = self._observe()

    def attempt(self, also_float: Collection[Node] = ()) -> Trial:
        graph, kept = self._graph, self._kept.union(also_float)
        placement = place(graph, kept)
        self._progress("Rounding the weights")
        samples = list(self._samples.read(self._rehearsing))
        scales = choose_scales(graph, placement, self._histograms, self._recipe) | self._input_scales(samples)
        paired = insert_pairs(graph, placement, scales)
        layers = _by_result(graph, placement)
        means = {layer_behind(paired[at]): self._means[x] for at, x in layers.items() if x in self._means}
        fitted = rehearsal.fit_weights(graph.with_nodes(paired), means, samples)
        twins = Twins(graph, {node: fitted.get(twin, twin) for node, twin in paired.items()}, layers)

        result = graph.with_nodes(twins.counterparts)
        if self._recipe.input_type != "float":
            result = with_byte_inputs(result, np.dtype(self._recipe.input_type), scales)
        if self._recipe.output_type != "float":
            result = with_byte_outputs(result, np.dtype(self._recipe.output_type), graph, self._histograms)
        result = lower_to_integers(result)
        return Trial(result, twins, kept, output_errors(self._beside_float(result)))

    def few_samples(self, task: str) -> Iterator[Sample]:
        return self._read(spread(self._held_out or self._calibrating, LAYER_SAMPLES), task)

    def report(self, trial: Trial) -> Report:
        integer_macs = sum(node.op.macs(node) for node in trial.graph.nodes if node.dtype.kind != "f")
        return Report(
            len(self._calibrating),
            len(self._held_out),
            trial.outputs,
            trial.twins.layer_errors(self.few_samples("Measuring each layer")),
            tuple(dict.fromkeys(node.name for node in self._graph.nodes if node in trial.kept_float)),
            float_operators(trial.graph),
            integer_macs / max(trial.graph.macs, 1),
        )

    def _read(self, indices: Sequence[int], task: str) -> Iterator[Sample]:
        return announced(self._samples, indices, task, self._progress)

    def _observe(self) -> tuple[dict[Node, Histogram], dict[Node, Array]]:
        """Every float tensor's values, and each convolution's mean response to the samples of the rehearsal."""
        convolutions = {node: node.op for node in self._graph.nodes if isinstance(node.op, ops.Conv)}
        totals = {node.inputs[0]: np.zeros(node.inputs[0].shape, FLOAT32) for node in convolutions}
        histograms: dict[Node, Histogram] = defaultdict(Histogram)
        for index, sample in zip(self._calibrating, self._read(self._calibrating, "Calibrating"), strict=True):
            rehearsed = index in self._rehearsing
            for node, value in reference.trace(self._graph, sample):
                if node.dtype.kind == "f" and node.data is None:
                    histograms[node].add(value.astype(FLOAT32, copy=False))
                if rehearsed and node in totals:
                    totals[node] += value
        count = len(self._rehearsing)
        return histograms, {x: mean_response(op, totals[x.inputs[0]] / count) for x, op in convolutions.items()}

    def _input_scales(self, samples: Sequence[Sample]) -> dict[Node, Quantization]:
        """For each float input, and for what only rearranges it."""
        scales = {}
        for name, node in self._graph.inputs.items():
            if node.dtype.kind == "f":
                scales[node] = choose(self._histograms[node], self._recipe)
                if self._recipe.ranges == "error":
                    values = (sample[name].astype(FLOAT32) for sample in samples)
                    scales[node] = best_for_input(scales[node], self._histograms[node], values)
        for node in self._graph.nodes:
            if isinstance(node.op, ops.Reshape | ops.Transpose) and node.inputs[0] in scales:
                scales[node] = scales[node.inputs[0]]
        return scales

    def _beside_float(self, quantized: Graph) -> Iterator[tuple[Sample, Sample]]:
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
