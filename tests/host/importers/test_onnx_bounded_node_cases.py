"""ONNX's node tests with their axes made bounded. Each follows the length as ONNX Runtime does, or is refused."""

import itertools
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from armplan_boards import CORES
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.onnx_models import run_onnx_runtime, saved
from support.onnx_node_cases import ACCEPTED, node_cases
from support.planning import make_plan

pytestmark = pytest.mark.slow

CASES_PER_OPERATOR = 6
RUNTIME_REFUSALS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)


def chosen_cases():
    accepted = set(ACCEPTED.read_text().splitlines())
    cases = [case for case in node_cases() if case.key in accepted and "_expanded" not in case.name]
    for _, group in itertools.groupby(sorted(cases, key=lambda case: case.operator), lambda case: case.operator):
        alike = [case for case in group if all(isinstance(x, np.ndarray) for x in case.inputs.values())]
        yield from alike[:: -(-len(alike) // CASES_PER_OPERATOR) or 1]


def without_shapes(case, folder):
    graph = case.model.graph
    for value in (*graph.input, *graph.output):
        value.type.tensor_type.ClearField("shape")
    case.model.ir_version = min(case.model.ir_version, 11)
    return saved(case.model, folder)


def outcome(case, path, size):
    """Every axis of that size becomes the same bounded axis."""
    pinned = {name: case.inputs[name] for name in case.pinned}
    fed = {name: x for name, x in case.inputs.items() if name not in pinned}
    shapes = {name: ["n" if length == size else length for length in x.shape] for name, x in fed.items()}
    for least in sorted({1, size - 1}):
        try:
            graph = simplify(import_model([path], ImportOptions(shapes, (), pinned, {"n": f"{least}..{size}"})))
            make_plan(graph, CORES["portable"])
            break
        except ModelError as error:
            if least == size - 1:
                return "refused" if "--dim" in str(error) else f"gives no advice: {error}"
    for length in sorted({least, size - 1}):
        cut = {
            name: x[(..., *(slice(length if n == size else None) for n in x.shape))].copy() for name, x in fed.items()
        }
        try:
            expected = run_onnx_runtime(path, cut | pinned)
        except RUNTIME_REFUSALS:
            return "not judged"
        loosely = replace(case, expected=expected, rtol=max(case.rtol, 2e-3), atol=max(case.atol, 1e-4))
        if problem := loosely.mismatch(reference.run(graph, cut)):
            return f"at {length}, {problem}"
    return "right"


def test_each_case_follows_the_length_or_is_refused(tmp_path):
    outcomes = {}
    for case in chosen_cases():
        path = without_shapes(case, tmp_path)
        for size in {size for name, x in case.inputs.items() if name not in case.pinned for size in x.shape} - {0, 1}:
            outcomes[f"{case.name} {size}"] = outcome(case, path, size)
    counts = Counter(outcomes.values())
    print(counts["right"], "right,", counts["refused"], "refused,", counts["not judged"], "not judged")
    assert not {name: text for name, text in outcomes.items() if text not in ("right", "refused", "not judged")}
    assert counts["right"] > 3 * counts["refused"]
