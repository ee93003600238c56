"""Collects statistics from the float graph on the samples, once, and makes quantized graphs from them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from ..errors import UsageError
from ..ir import ops, reference
from ..ir.graph import FLOAT32, Array, Graph, Node, Quantization
from ..passes import lower_to_integers
from ..progress import Progress
from . import sequential_rounding, unlike_ranges
from .accuracy import OutputError, QdqMapping, Report, float_operators, output_errors
from .batch_norm import batch_norms_to_convolutions
from .bias_correction import ChannelStatistics, StatisticsCollector
from .equalization import channel_gains, equalized
from .io_types import decode, encode, with_integer_inputs, with_integer_outputs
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
    outputs: tuple[OutputError, ...]

    @property
    def error(self) -> float:
        return max(output.error for output in self.outputs)


class Calibration:
    def __init__(self, graph: Graph, samples: Samples, recipe: Recipe, progress: Progress) -> None:
        self._original, self._samples, self._recipe, self._progress = (
            graph,
            with_carried_state(graph, samples),
            recipe,
            progress,
        )
        self._calibrating, self._held_out = split(len(samples))
        self._rounding_samples = evenly_spaced(self._calibrating, sequential_rounding.capacity(graph))

        self._graph = batch_norms_to_convolutions(graph)
        self._kept = frozenset(_named(self._graph, recipe.keep_float))
        self._unlike: frozenset[Node] = frozenset()
        self._separate_unlike_ranges()
        equalizing = self._read(evenly_spaced(self._calibrating, EQUALIZING_SAMPLES), "Equalizing channels")
        self._rewrite(equalized(self._graph, channel_gains(self._graph, self._place(), equalizing)))
        self._histograms, self._extremes, self._statistics = self._collect_statistics()
        self._widenings = self._search_ranges() if recipe.ranges == "error" else {}

    def quantize(self, also_float: Collection[Node] = ()) -> Candidate:
        graph, placement = self._graph, self._place(also_float)
        self._progress("Rounding the weights")
        samples = list(self._samples.read(self._rounding_samples))
        scales = self._scales(placement) | self._input_scales(samples)
        inserted, layers = insert_qdq(graph, placement, scales), _by_result(graph, placement)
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
        return Candidate(lowered, result, qdq, self._kept.union(also_float), errors)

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

    def _place(self, also_float: Collection[Node] = ()) -> Placement:
        return place(self._graph, self._kept.union(self._unlike, also_float))

    def _rewrite(self, replacements: Mapping[Node, Node]) -> None:
        self.sensitivity: Sensitivity = self.sensitivity.after(replacements)
        self._graph = self.sensitivity.graph
        self._kept, self._unlike = (
            frozenset(replacements[node] for node in nodes if node in replacements)
            for nodes in (self._kept, self._unlike)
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
        replacements, in_float = unlike_ranges.separated(graph, harmful, widths, self._kept)
        self._rewrite(replacements)
        self._kept |= {node for node in in_float if isinstance(node.op, ops.Conv)}
        self._unlike = frozenset(in_float)

    @cached_property
    def _output_widths(self) -> dict[str, Array]:
        outputs = {name: node for name, node in self._graph.outputs.items() if self._output_groups[name].any()}
        groups = {node: self._output_groups[name] for name, node in outputs.items()}
        widths = unlike_ranges.group_widths(self._graph, groups, self._read(self._calibrating, "Measuring the outputs"))
        return {name: widths[node] for name, node in outputs.items()}

    def _collect_statistics(self) -> tuple[dict[Node, Histogram], dict[Node, Array], dict[Node, ChannelStatistics]]:
        """Returns each float tensor's histogram, its extremes in each rounding sample, and each layer's statistics."""
        graph, count = self._graph, len(self._rounding_samples)
        collectors = {x: StatisticsCollector(x.op, count) for x in self._place().layers if isinstance(x.op, ops.Conv)}
        histograms: dict[Node, Histogram] = defaultdict(Histogram)
        extremes = defaultdict(list)
        for index, sample in zip(self._calibrating, self._read(self._calibrating, "Calibrating"), strict=True):
            used_for_rounding = index in self._rounding_samples
            for node, value in reference.trace(graph, sample):
                if node.dtype.kind != "f" or node.data is not None:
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
        """Maps each float input or state, and each of its reshapes and transposes, to that input."""
        copies = {node: node for node in self._graph.sources.values() if node.dtype.kind == "f"}
        for node in self._graph.nodes:
            if isinstance(node.op, ops.Reshape | ops.Transpose) and node.inputs[0] in copies:
                copies[node] = copies[node.inputs[0]]
        return copies

    def _input_scales(self, samples: Sequence[Sample]) -> dict[Node, Quantization]:
        """Returns a scale for each float input, and for its reshapes and transposes."""
        scales = {}
        for name, node in self._graph.sources.items():
            if node.dtype.kind == "f":
                scales[node] = covering(*choose_range(self._histograms[node], self._recipe))
                if self._recipe.ranges == "error":
                    values = (sample[name].astype(FLOAT32) for sample in samples)
                    scales[node] = best_for_input(scales[node], self._histograms[node], values)
        return {node: scales[source] for node, source in self._input_copies().items()}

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
