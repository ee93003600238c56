"""Collects statistics from the float graph on the samples, once, and makes quantized graphs from them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..ir import ops, reference
from ..ir.graph import FLOAT32, Array, Graph, Node, Quantization
from ..passes import lower_to_integers
from ..progress import Progress
from . import sequential_rounding, unlike_ranges
from .accuracy import OutputError, QdqMapping, Report, describe, output_errors
from .batch_norm import batch_norms_to_convolutions
from .bias_correction import ChannelStatistics, StatisticsCollector
from .dynamic_layers import choose_dynamic_layers, without_dynamic_quantization
from .dynamic_weights import InputMoments, RoundedWeights, moments_for, round_dynamic_layers
from .equalization import channel_gains, equalized
from .io_types import decode, encode, with_integer_inputs, with_integer_outputs
from .kept_layers import named_layers, with_tied_layers
from .near_ties import run_both
from .placement import Placement, place
from .qdq import insert_qdq, producing_layer
from .range_search import search_widenings
from .ranges import Histogram, best_for_input, choose_range, covering
from .recipe import Recipe
from .samples import Sample, Samples, evenly_spaced, read_with_progress, split
from .scales import shared_ranges
from .sensitivity import Sensitivity, judged_tensors
from .sequences import with_carried_state

TRIAL_SAMPLES = 20
SURVEYED_SAMPLES = 16
EQUALIZING_SAMPLES = 64
LAYER_SAMPLES = 8


@dataclass(frozen=True)
class Candidate:
    graph: Graph
    """The quantized graph, lowered to integer operators."""

    before_lowering: Graph
    qdq: QdqMapping
    kept_float: frozenset[Node]
    dynamic: RoundedWeights
    outputs: tuple[OutputError, ...]

    @property
    def error(self) -> float:
        return max(output.error for output in self.outputs)


class Calibration:
    def __init__(self, graph: Graph, samples: Samples, recipe: Recipe, bits: int, progress: Progress) -> None:
        self._original, self._samples, self._recipe, self._progress = (
            graph,
            with_carried_state(graph, samples),
            recipe,
            progress,
        )
        self._calibrating, self._held_out = split(len(samples))
        self._rounding_samples = evenly_spaced(self._calibrating, sequential_rounding.capacity(graph))

        self._graph = batch_norms_to_convolutions(without_dynamic_quantization(graph))
        self._kept = with_tied_layers(self._graph, named_layers(self._graph, recipe.keep_float))
        trials = self._read(evenly_spaced(self._calibrating, TRIAL_SAMPLES), "Trying static scales")
        self._dynamic = choose_dynamic_layers(self._graph, self._kept, recipe, bits, trials)
        self._unlike: frozenset[Node] = frozenset()
        self._separate_unlike_ranges()
        equalizing = self._read(evenly_spaced(self._calibrating, EQUALIZING_SAMPLES), "Equalizing channels")
        self._rewrite(equalized(self._graph, channel_gains(self._graph, self._place(), equalizing)))
        moments = moments_for(self._dynamic)
        self._histograms, self._extremes, self._statistics = self._collect_statistics(moments)
        progress("Rounding the weights")
        self._rounded = round_dynamic_layers(self._dynamic, bits, moments)
        self._widenings = self._search_ranges() if recipe.ranges == "error" else {}

    def quantize(self, also_float: Collection[Node] = ()) -> Candidate:
        graph, placement = self._graph, self._place(also_float)
        kept = with_tied_layers(graph, self._kept.union(also_float))
        dynamic = {layer: weights for layer, weights in self._rounded.items() if layer not in kept}
        self._progress("Rounding the weights")
        samples = list(self._samples.read(self._rounding_samples))
        scales = self._scales(placement) | self._input_scales(samples)
        inserted, layers = insert_qdq(graph, placement, scales, dynamic), _by_result(graph, placement, dynamic)
        wanted = {
            producing_layer(inserted[at]): self._statistics[x] for at, x in layers.items() if x in self._statistics
        }
        rounded, alone = sequential_rounding.quantize_layer_by_layer(graph.with_nodes(inserted), wanted, samples)
        qdq = QdqMapping(graph, {node: rounded.get(new, new) for node, new in inserted.items()}, layers, alone)

        result = graph.with_nodes(qdq.counterparts)
        if self._recipe.input_type != "float":
            result = with_integer_inputs(result, np.dtype(self._recipe.input_type), scales)
        if self._recipe.output_type != "float":
            histograms = {name: self._histograms[node] for name, node in graph.outputs.items()}
            result = with_integer_outputs(result, np.dtype(self._recipe.output_type), histograms, self._output_widths)
        lowered = lower_to_integers(result)
        errors = output_errors(self._float_and_quantized_outputs(lowered), self._output_groups)
        return Candidate(lowered, result, qdq, kept, dynamic, errors)

    def layer_samples(self, task: str) -> Iterator[Sample]:
        return self._read(evenly_spaced(self._held_out or self._calibrating, LAYER_SAMPLES), task)

    def report(self, candidate: Candidate) -> Report:
        return replace(
            describe(self._graph, candidate.kept_float, candidate.dynamic, candidate.graph),
            calibration_samples=len(self._calibrating),
            held_out_samples=len(self._held_out),
            outputs=candidate.outputs,
            layers=candidate.qdq.layer_errors(self.layer_samples("Measuring each layer")),
        )

    def _read(self, indices: Sequence[int], task: str) -> Iterator[Sample]:
        return read_with_progress(self._samples, indices, task, self._progress)

    def _place(self, also_float: Collection[Node] = ()) -> Placement:
        return place(self._graph, self._kept.union(self._unlike, self._dynamic, also_float))

    def _rewrite(self, replacements: Mapping[Node, Node]) -> None:
        self.sensitivity: Sensitivity = self.sensitivity.after(replacements)
        self._graph = self.sensitivity.graph
        self._kept, self._unlike, self._dynamic = (
            frozenset(replacements[node] for node in nodes if node in replacements)
            for nodes in (self._kept, self._unlike, self._dynamic)
        )

    def _separate_unlike_ranges(self) -> None:
        graph, judged = self._graph, judged_tensors(self._graph)
        surveyed = self._read(evenly_spaced(self._calibrating, SURVEYED_SAMPLES), "Looking for unlike ranges")
        groups, suspects = unlike_ranges.survey(graph, self._place(), [*judged, *graph.outputs.values()], surveyed)
        self._output_groups = {name: groups[node] for name, node in graph.outputs.items()}
        self.sensitivity = Sensitivity(graph, {node: groups[node] for node in judged})

        samples = list(self._samples.read(evenly_spaced(self._calibrating, LAYER_SAMPLES))) if suspects else []
        harmful = unlike_ranges.harmful(suspects, self.sensitivity, samples)
        widths = unlike_ranges.group_widths(graph, harmful, self._read(self._calibrating, "Separating unlike ranges"))
        replacements, in_float = unlike_ranges.separated(graph, harmful, widths, self._kept | self._dynamic)
        self._rewrite(replacements)
        self._kept |= {node for node in in_float if isinstance(node.op, ops.Conv)} - self._dynamic
        self._unlike = frozenset(in_float)

    @cached_property
    def _output_widths(self) -> dict[str, Array]:
        outputs = {name: node for name, node in self._graph.outputs.items() if self._output_groups[name].any()}
        groups = {node: self._output_groups[name] for name, node in outputs.items()}
        widths = unlike_ranges.group_widths(self._graph, groups, self._read(self._calibrating, "Measuring the outputs"))
        return {name: widths[node] for name, node in outputs.items()}

    def _collect_statistics(
        self, moments: Mapping[Node, InputMoments]
    ) -> tuple[dict[Node, Histogram], dict[Node, Array], dict[Node, ChannelStatistics]]:
        """Returns histograms, the extremes in each rounding sample, and each layer's statistics. Fills `moments`."""
        graph, placement, count = self._graph, self._place(), len(self._rounding_samples)
        collectors = {x: StatisticsCollector(x.op, count) for x in placement.layers if isinstance(x.op, ops.Conv)}
        # Keeping a layer in float may leave the one before it without its fused activation, so each layer counts.
        ranged = {*placement.eight_bit, *placement.layers, *self._input_copies().values()}
        ranged.update(graph.outputs.values() if self._recipe.output_type != "float" else ())
        histograms: dict[Node, Histogram] = defaultdict(Histogram)
        extremes = defaultdict(list)
        for index, sample in zip(self._calibrating, self._read(self._calibrating, "Calibrating"), strict=True):
            used_for_rounding = index in self._rounding_samples
            for node, value in reference.trace(graph, sample):
                if node in moments:
                    moments[node].add(value)
                if node not in ranged or node.dtype.kind != "f":
                    continue
                low_and_high = histograms[node].add(value.astype(FLOAT32, copy=False))
                if used_for_rounding:
                    extremes[node].append(low_and_high)
                    for reader in collectors.keys() & graph.consumers[node]:
                        collectors[reader].add(value)
        statistics = {node: collector.result() for node, collector in collectors.items()}
        return histograms, {node: np.array(pairs) for node, pairs in extremes.items()}, statistics

    def _search_ranges(self) -> dict[Node, float]:
        ranges, inputs = shared_ranges(self._graph, self._place(), self._histograms, self._recipe), self._input_copies()
        inner = [one for one in ranges if inputs.keys().isdisjoint(one.tensors)]
        samples = list(self._samples.read(self._rounding_samples))
        return search_widenings(inner, self.sensitivity, samples, self._extremes, self._progress)

    def _scales(self, placement: Placement) -> dict[Node, Quantization]:
        scales: dict[Node, Quantization] = {}
        for one in shared_ranges(self._graph, placement, self._histograms, self._recipe):
            scales |= dict.fromkeys(one.tensors, one.scale(max(self._widenings.get(node, 0) for node in one.tensors)))
        return scales

    def _input_copies(self) -> dict[Node, Node]:
        """Maps each float input or state that gets a scale, and each of its reshapes and transposes, to that input."""
        copies = {node: node for node in self._graph.sources.values() if node.dtype.kind == "f"}
        for node in self._graph.nodes:
            if isinstance(node.op, ops.Reshape | ops.Transpose) and node.inputs[0] in copies:
                copies[node] = copies[node.inputs[0]]
        scaled = {copies[node] for node in self._place().eight_bit & copies.keys()}
        scaled.update(self._graph.inputs.values() if self._recipe.input_type != "float" else ())
        return {node: source for node, source in copies.items() if source in scaled}

    def _input_scales(self, samples: Sequence[Sample]) -> dict[Node, Quantization]:
        """Returns a scale for each float input, and for its reshapes and transposes."""
        scales, copies = {}, self._input_copies()
        for name, node in self._graph.sources.items():
            if node in copies:
                scales[node] = covering(*choose_range(self._histograms[node], self._recipe))
                if self._recipe.ranges == "error":
                    values = (sample[name].astype(FLOAT32) for sample in samples)
                    scales[node] = best_for_input(scales[node], self._histograms[node], values)
        return {node: scales[source] for node, source in copies.items()}

    def _float_and_quantized_outputs(self, quantized: Graph) -> Iterator[tuple[Sample, Sample]]:
        """The quantized graph runs each sequence on its own state, so its errors add up as on a board."""
        compared, starts = set(self._held_out or self._calibrating), set(self._samples.starts)
        indices = range(max(compared) + 1) if quantized.state else sorted(compared)
        state: Sample = {}
        for index, sample in zip(indices, self._read(indices, "Comparing with float"), strict=True):
            inputs = encode({name: sample[name] for name in quantized.inputs}, quantized)
            encoded = inputs if index in starts else {**inputs, **state}
            if index in compared:
                expected, actual = run_both(self._original, quantized, sample, encoded)
                yield expected, decode(actual, quantized.quantization)
            if quantized.state:
                state = reference.step(quantized, encoded)[1]


def _by_result(graph: Graph, placement: Placement, dynamic: Collection[Node]) -> dict[Node, Node]:
    layers = (node for node in graph.nodes if node in placement.layers or node in dynamic)
    return {x if x in placement.stored or x in dynamic else graph.consumers[x][0]: x for x in layers}
