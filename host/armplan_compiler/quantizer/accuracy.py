"""How far a quantized graph is from its float original."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..ir import ops, reference
from ..ir.graph import Array, Graph, Node
from ..ir.output_error import RelativeError
from ..passes.helpers.patterns import before_reshape
from .dynamic_weights import RoundedWeights, bits_of
from .qdq import before_qdq, producing_layer
from .samples import Sample
from .sensitivity import source_lengths


@dataclass(frozen=True)
class LayerError:
    name: str
    kind: str
    own: float
    """The error when only this layer is quantized, so that its inputs are exact."""

    accumulated: float


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float
    """The RMS difference over the float values' standard deviation, in the worst group of like values.

    For indices and flags it is the share that differ, near ties apart.
    """

    same_top1: float | None
    """For an output that is one row of scores, the share of samples whose top-1 class is unchanged."""


@dataclass(frozen=True)
class Report:
    calibration_samples: int
    held_out_samples: int
    """If this is 0, the errors were measured on the calibration sample."""

    outputs: tuple[OutputError, ...]
    """Without samples nothing is measured, so this and `layers` are empty."""

    layers: tuple[LayerError, ...]
    """Worst first, by their own error."""

    kept_float: tuple[str, ...]
    float_operators: tuple[str, ...]
    """The kinds of operator that still compute in float."""

    integer_macs_share: float

    dynamic_layers: tuple[str, ...] = ()
    """The dense layers that take their input's scales in each run."""

    tables: tuple[str, ...] = ()
    """The lookups whose tables were quantized."""

    int4_layers: tuple[str, ...] = ()
    """Those of both kinds whose weights have 4 bits. All other quantized weights have 8."""

    @property
    def precision(self) -> str:
        return "int4" if self.int4_layers else "int8"


def output_errors(pairs: Iterable[tuple[Sample, Sample]], groups: Mapping[str, Array]) -> tuple[OutputError, ...]:
    """Each pair holds one sample's float outputs and its quantized outputs."""
    differences = {name: RelativeError(one) for name, one in groups.items()}
    matches = defaultdict(list)
    for expected, actual in pairs:
        for name, wanted in expected.items():
            differences[name].add(*_padded(wanted, actual[name]))
            if wanted.dtype.kind == "f" and 1 < wanted.size == max(wanted.shape) == actual[name].size:
                matches[name].append(wanted.argmax() == actual[name].argmax())
    return tuple(
        OutputError(name, difference.error, float(np.mean(matches[name])) if name in matches else None)
        for name, difference in differences.items()
    )


def _padded(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Where the data decides a length, what only one of them has is compared with zeros."""
    if expected.shape != actual.shape:
        shape = np.maximum(expected.shape, actual.shape)
        expected, actual = (np.pad(x, [(0, missing) for missing in shape - x.shape]) for x in (expected, actual))
    return expected, actual


@dataclass(frozen=True)
class QdqMapping:
    """A float graph, and for each of its nodes the counterpart in the QDQ graph."""

    graph: Graph
    counterparts: Mapping[Node, Node]
    layers: Mapping[Node, Node]
    """The integer layers, by the tensor that holds their result."""

    alone: Mapping[Node, ops.Conv]
    """The convolutions of the QDQ graph, without their corrections for the errors of earlier layers."""

    def run_layer_alone(self, result: Node, exact: Mapping[Node, Array]) -> Array:
        """The result of one quantized layer, given the float graph's values."""
        layer, counterpart = self.layers[result], self.counterparts[result]
        values = {
            before_qdq(new): exact[old]
            for old, new in zip(layer.inputs, producing_layer(counterpart).inputs, strict=True)
            if old.data is None
        }

        def value(node: Node) -> Array:
            if node in values:
                return values[node]
            return reference.evaluate(node, [*map(value, node.inputs)], lengths, self.alone.get(node))

        lengths = source_lengths(self.graph, exact)
        return value(counterpart)

    def layer_errors(self, samples: Iterable[Sample]) -> tuple[LayerError, ...]:
        own, accumulated = ({result: RelativeError() for result in self.layers} for _ in range(2))
        results = {self.counterparts[result]: result for result in self.layers}
        quantized = self.graph.with_nodes(self.counterparts)
        for sample in samples:
            exact = dict(reference.trace(self.graph, sample))
            for counterpart, value in reference.trace(quantized, sample):
                if result := results.get(counterpart):
                    own[result].add(exact[result], self.run_layer_alone(result, exact))
                    accumulated[result].add(exact[result], value)
        # Where earlier errors are negligible, or happen to cancel part of the layer's own, all that remains is its own.
        errors = (
            LayerError(x.name, x.op.kind, min(own[at].error, accumulated[at].error), accumulated[at].error)
            for at, x in self.layers.items()
        )
        return tuple(sorted(errors, key=lambda layer: -layer.own))


def describe(graph: Graph, kept: Collection[Node], dynamic: RoundedWeights, result: Graph) -> Report:
    """The report's account of what runs how, with nothing measured. `result` is `graph`, quantized and lowered."""

    def names(nodes: Collection[Node]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.name for node in graph.nodes if node in nodes))

    dense = {node for node in dynamic if isinstance(node.op, ops.Conv)}
    integer = {node for node in result.nodes if node.dtype.kind != "f" or _is_dynamic(node)}
    crossings = ops.Dequantize | ops.FakeQuantize | ops.Reshape
    in_float = (x for x in result.nodes if x.inputs and x not in integer and not isinstance(x.op, crossings))
    return Report(
        calibration_samples=0,
        held_out_samples=0,
        outputs=(),
        layers=(),
        kept_float=names(kept),
        float_operators=tuple(dict.fromkeys(node.op.kind for node in in_float)),
        integer_macs_share=sum(node.macs for node in integer) / max(result.macs, 1),
        dynamic_layers=names(dense),
        tables=names(dynamic.keys() - dense),
        int4_layers=names({node for node, holder in dynamic.items() if bits_of(holder) == 4}),
    )


def _is_dynamic(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and isinstance(before_reshape(node.inputs[0]).op, ops.FakeQuantize)
