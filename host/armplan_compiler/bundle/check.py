"""Judges a board's outputs against the NumPy reference.

A bundle holds no graph, so the judgement is prepared when compiling and stored beside the plan: one set of
inputs, the reference's outputs for it, and how close each output must come.
"""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..errors import CheckError
from ..ir import reference
from ..ir.graph import FLOAT16, Array, Constant, DType, Graph, Input, Node
from ..ir.ops import Dequantize, Quantize

FILE_NAME = "check.npz"
HALF_LIMIT = "limit/float16"


class Rule(StrEnum):
    EXACT = "exact"
    """Integer arithmetic throughout. The error is the share of values that differ."""

    LABELS = "labels"
    """Indices or flags chosen from floats, where a near tie may flip. The error is the share that differ."""

    QUANTIZED = "quantized"
    """Floats were rounded to 8 bits on the way. The error is the RMS difference over the output's spread."""

    FLOAT32 = "float32"
    """The error is the largest difference over the output's largest magnitude."""

    FLOAT16 = "float16"
    """As FLOAT32, after passing through half precision."""


LIMITS = {Rule.EXACT: 0.0, Rule.LABELS: 0.005, Rule.QUANTIZED: 0.08, Rule.FLOAT32: 5e-4, Rule.FLOAT16: 1e-2}

ADVICE = (
    "Noise can leave near ties in a detector, so check with a real sample (--data). If that fails too, "
    "compare with --emulate to tell a fault of the board from one of armplan."
)
HALF_ADVICE = (
    "Half precision can cost a deep network 1 to 2%. If it comes from --precision fp16, leave that out, "
    "or say what you can accept with --max-error."
)


@dataclass(frozen=True)
class Agreement:
    output: str
    rule: Rule
    error: float
    limit: float


@dataclass(frozen=True)
class Check:
    inputs: Mapping[str, Array]
    expected: Mapping[str, Array]
    rules: Mapping[str, Rule]
    half_limit: float = LIMITS[Rule.FLOAT16]

    @staticmethod
    def of(graph: Graph, inputs: Mapping[str, Array], half_precision: bool, max_error: float | None = None) -> Check:
        """`max_error` is how far from float32 the user lets --precision fp16 go."""
        half_limit = max_error if half_precision and max_error is not None else LIMITS[Rule.FLOAT16]
        with threadpool_limits(1):  # BLAS rounds differently for each count, which would change the bundle's bytes
            return Check(inputs, reference.run(graph, inputs), _rules(graph, half_precision), half_limit)

    def as_files(self) -> dict[str, bytes]:
        arrays: dict[str, Any] = {f"input/{name}": array for name, array in self.inputs.items()}
        arrays |= {f"{self.rules[name]}/{name}": array for name, array in self.expected.items()}
        arrays[HALF_LIMIT] = np.array(self.half_limit)
        np.savez(content := io.BytesIO(), **arrays)
        return {FILE_NAME: content.getvalue()}

    @staticmethod
    def from_arrays(arrays: Mapping[str, Array]) -> Check:
        """Reads back the arrays of its file. Raises KeyError or ValueError if they are not those of a check."""
        entries = [(key.split("/", 1), array) for key, array in arrays.items() if key != HALF_LIMIT]
        return Check(
            inputs={name: array for (role, name), array in entries if role == "input"},
            expected={name: array for (role, name), array in entries if role != "input"},
            rules={name: Rule(role) for (role, name), _ in entries if role != "input"},
            half_limit=float(arrays[HALF_LIMIT]),
        )

    def judge(self, outputs: Mapping[str, Array], board: str, withheld: str = "deployed") -> tuple[Agreement, ...]:
        """Raises CheckError unless every output holds."""
        limits = LIMITS | {Rule.FLOAT16: self.half_limit}
        agreements = tuple(
            Agreement(name, rule, _error(rule, outputs[name], self.expected[name]), limits[rule])
            for name, rule in self.rules.items()
        )
        if wrong := [one for one in agreements if not one.error <= one.limit]:
            faults = "; ".join(f"{one.output!r} is off by {one.error:.3g}, past {one.limit:g}" for one in wrong)
            advice = HALF_ADVICE if any(one.rule is Rule.FLOAT16 for one in wrong) else ADVICE
            raise CheckError(
                f"the results on {board} differ from the host's reference: {faults}. Nothing was {withheld}.\n{advice}"
            )
        return agreements


def _rules(graph: Graph, half_precision: bool) -> dict[str, Rule]:
    inexact_dtypes: dict[Node, set[DType]] = {}  # of the node and all before it, from the first float arithmetic on
    for node in graph.nodes:
        before = {dtype for source in node.inputs for dtype in inexact_dtypes[source]}
        inexact_dtypes[node] = before | {node.dtype} if before or _computes_in_float(node) else before
    return {name: _rule(node.dtype, inexact_dtypes[node], half_precision) for name, node in graph.outputs.items()}


def _rule(output: DType, inexact: set[DType], half_precision: bool) -> Rule:
    if not inexact:
        return Rule.EXACT
    if output.kind == "b" or (output.kind != "f" and output.itemsize > 1):
        return Rule.LABELS
    if any(dtype.kind in "iu" and dtype.itemsize == 1 for dtype in inexact):
        return Rule.QUANTIZED
    return Rule.FLOAT16 if half_precision or FLOAT16 in inexact else Rule.FLOAT32


def _computes_in_float(node: Node) -> bool:
    if isinstance(node.op, Input | Constant | Quantize | Dequantize) or node.op.moves_data:
        return False
    return node.dtype.kind == "f"


def _error(rule: Rule, actual: Array, expected: Array) -> float:
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if same.all():
        return 0.0
    if rule in (Rule.EXACT, Rule.LABELS):
        return float(np.mean(~same))
    signal = expected[np.isfinite(expected)].astype(float)
    with np.errstate(all="ignore"):
        differences = np.where(same, 0, np.abs(actual.astype(float) - expected))
        largest = np.abs(signal).max(initial=0)
        if rule is not Rule.QUANTIZED:
            return float(differences.max() / largest)
        return float(np.sqrt(np.mean(differences**2)) / (signal.std() or largest))
