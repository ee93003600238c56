"""Judges a board's outputs against the NumPy reference.

A bundle holds no graph, so the judgement is prepared when compiling and stored beside the plan: one set of
inputs, the reference's outputs for it, and how close each output must come.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import numpy as np

from armplan_compiler import reference
from armplan_compiler.errors import CheckError, UsageError
from armplan_compiler.graph import FLOAT16, Array, Constant, Graph, Input, Node, in_order
from armplan_compiler.ops import Dequantize, Quantize

from .data import as_npz, read_arrays
from .listener import Listener

FILE_NAME = "check.npz"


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

    @staticmethod
    def of(graph: Graph, inputs: Mapping[str, Array], listener: Listener) -> Check:
        listener.step("Running the reference on the host")
        rules = {name: _rule(node, graph.half_precision) for name, node in graph.outputs.items()}
        return Check(inputs, reference.run(graph, inputs), rules)

    def as_files(self) -> dict[str, bytes]:
        inputs = {f"input/{name}": array for name, array in self.inputs.items()}
        expected = {f"{self.rules[name]}/{name}": array for name, array in self.expected.items()}
        return {FILE_NAME: as_npz(inputs | expected)}

    @staticmethod
    def load(folder: Path) -> Check:
        try:
            entries = [(key.split("/", 1), array) for key, array in read_arrays(folder / FILE_NAME).items()]
            return Check(
                inputs={name: array for (role, name), array in entries if role == "input"},
                expected={name: array for (role, name), array in entries if role != "input"},
                rules={name: Rule(role) for (role, name), _ in entries if role != "input"},
            )
        except (UsageError, ValueError):
            raise UsageError(f"{folder / FILE_NAME} is missing or damaged. Compile the bundle again.") from None

    def judge(self, outputs: Mapping[str, Array], board: str) -> tuple[Agreement, ...]:
        """Raises CheckError unless every output holds."""
        agreements = tuple(
            Agreement(name, rule, _error(rule, outputs[name], self.expected[name]), LIMITS[rule])
            for name, rule in self.rules.items()
        )
        if wrong := [one for one in agreements if not one.error <= one.limit]:
            faults = "; ".join(f"{one.output!r} is off by {one.error:.3g}, past {one.limit:g}" for one in wrong)
            halved = any(one.rule is Rule.FLOAT16 for one in wrong)
            raise CheckError(
                f"the results on {board} differ from the host's reference: {faults}. Nothing was deployed.\n"
                "Noise can leave near ties in a detector, so check with a real sample (--data). If that fails too, "
                "compare with --emulate to tell a fault of the board from one of armplan."
                + " With --precision fp16, the model may simply need float32."
                * halved
            )
        return agreements


def _rule(output: Node, half_precision: bool) -> Rule:
    nodes = in_order([output])
    inexact: set[Node] = set()
    for node in nodes:
        if _computes_in_float(node) or not inexact.isdisjoint(node.inputs):
            inexact.add(node)
    if output not in inexact:
        return Rule.EXACT
    if output.dtype.kind == "b" or (output.dtype.kind != "f" and output.dtype.itemsize > 1):
        return Rule.LABELS
    if any(node.dtype.kind in "iu" and node.dtype.itemsize == 1 for node in inexact):
        return Rule.QUANTIZED
    return Rule.FLOAT16 if half_precision or any(node.dtype == FLOAT16 for node in inexact) else Rule.FLOAT32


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
