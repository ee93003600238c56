"""How far a quantized graph is from its float original."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ..ir import ops, reference
from ..ir.graph import Array, Graph, Node
from .qdq import before_qdq, producing_layer
from .samples import Sample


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
    """The RMS difference over the float output's standard deviation. For indices and flags, the share that differ."""

    same_top1: float | None
    """For an output that is one row of scores, the share of samples whose top-1 class is unchanged."""


@dataclass(frozen=True)
class Report:
    calibration_samples: int
    held_out_samples: int
    """If this is 0, the errors were measured on the calibration sample."""

    outputs: tuple[OutputError, ...]
    layers: tuple[LayerError, ...]
    """Worst first, by their own error."""

    kept_float: tuple[str, ...]
    float_operators: tuple[str, ...]
    """The kinds of operator that still compute in float."""

    integer_macs_share: float


class RelativeError:
    """Accumulates the relative RMS error as running sums, so that no sample is kept."""

    def __init__(self) -> None:
        self._count = self._sum = self._squares = self._errors = 0.0
        self._discrete = False

    def add(self, expected: Array, actual: Array) -> None:
        self._discrete = expected.dtype.kind != "f"
        finite = np.isfinite(expected)
        signal = expected[finite].astype(np.float64)
        misses = actual[finite] != signal if self._discrete else actual[finite] - signal
        self._count += signal.size
        self._sum += float(signal.sum())
        self._squares += float(signal @ signal)
        self._errors += float(np.square(misses, dtype=np.float64).sum())

    @property
    def error(self) -> float:
        if self._discrete or not self._errors:
            return self._errors / max(self._count, 1)
        variation = self._squares - self._sum**2 / self._count
        energy = variation if variation > 1e-12 * self._squares else self._squares or self._count
        return float(np.nan_to_num(math.sqrt(self._errors / energy), nan=np.inf))


def output_errors(pairs: Iterable[tuple[Sample, Sample]]) -> tuple[OutputError, ...]:
    """Each pair holds one sample's float outputs and its quantized outputs."""
    differences: dict[str, RelativeError] = defaultdict(RelativeError)
    matches = defaultdict(list)
    for expected, actual in pairs:
        for name, wanted in expected.items():
            differences[name].add(wanted, actual[name])
            if wanted.dtype.kind == "f" and 1 < wanted.size == max(wanted.shape):
                matches[name].append(wanted.argmax() == actual[name].argmax())
    return tuple(
        OutputError(name, difference.error, float(np.mean(matches[name])) if name in matches else None)
        for name, difference in differences.items()
    )


@dataclass(frozen=True)
class QdqMapping:
    """A float graph, and for each of its nodes the counterpart in the QDQ graph."""

    graph: Graph
    counterparts: Mapping[Node, Node]
    layers: Mapping[Node, Node]
    """The integer layers, by the tensor that holds their result."""

    def run_layer_alone(self, result: Node, exact: Mapping[Node, Array]) -> Array:
        """The result of one quantized layer, given the float graph's values."""
        layer, counterpart = self.layers[result], self.counterparts[result]
        values = {
            before_qdq(new): exact[old]
            for old, new in zip(layer.inputs, producing_layer(counterpart).inputs, strict=True)
        }

        def value(node: Node) -> Array:
            return values[node] if node in values else node.op.evaluate(*map(value, node.inputs))

        with np.errstate(all="ignore"):
            return np.asarray(value(counterpart), result.dtype)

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
        errors = (LayerError(x.name, x.op.kind, own[at].error, accumulated[at].error) for at, x in self.layers.items())
        return tuple(sorted(errors, key=lambda layer: -layer.own))


def float_operators(graph: Graph) -> tuple[str, ...]:
    computing = (node for node in graph.nodes if node.inputs and not isinstance(node.op, ops.Dequantize | ops.Reshape))
    return tuple(dict.fromkeys(node.op.kind for node in computing if node.dtype.kind == "f"))
