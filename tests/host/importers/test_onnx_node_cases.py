"""Each of ONNX's node tests passes through the compiled plan, or is listed as refused. Run with -s for the counts."""

import re
import warnings
from dataclasses import replace

import numpy as np
import onnx
import pytest

from armplan_compiler.passes import simplify
from support.onnx_node_cases import ACCEPTED, REFUSED, import_all, merged, node_cases
from support.plans import run_plan

CASES_PER_PLAN = 200

# These ask for more than float32 has. The first expects its generator's own rounding noise, 2e-7, where the true
# value is 0. The second spells out log(1 + 3e-8), and allows no absolute error. They are not counted as passed.
BEYOND_FLOAT32 = re.compile(r"test_dft_inverse(_opset19)?|test_logsoftmax_small_log_probability_.*_expanded.*")


def within_float32_rounding(case, outputs):
    largest = max(np.abs(expected).max() for expected in case.expected.values())
    return not replace(case, atol=largest * np.finfo(np.float32).eps).mismatch(outputs)


def run_together(accepted):
    """Each case with its outputs."""
    inputs = {f"{case.name}/{name}": case.inputs[name] for case, graph in accepted for name in graph.inputs}
    outputs = run_plan(merged({case.name: graph for case, graph in accepted}), "portable", inputs)
    return [(case, {name: outputs[f"{case.name}/{name}"] for name in graph.outputs}) for case, graph in accepted]


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    return import_all(node_cases(), tmp_path_factory.mktemp("cases"))


def test_exactly_the_listed_cases_are_refused(imported):
    """A case on neither list is from another release of onnx. It may be refused, but may not give a wrong result."""
    accepted, refused = {case.key for case, _ in imported[0]}, imported[1]
    listed_accepted, listed_refused = (set(path.read_text().splitlines()) for path in (ACCEPTED, REFUSED))
    assert not {key: message for key, message in refused.items() if key in listed_accepted}
    assert not accepted & listed_refused, "these are accepted now: run `python -m support.onnx_node_cases`"
    unlisted = (accepted | refused.keys()) - listed_accepted - listed_refused
    assert len(unlisted) < len(accepted) / 2, "the lists are out of date: run `python -m support.onnx_node_cases`"
    if unlisted:
        warnings.warn(f"{len(unlisted)} node tests of onnx {onnx.__version__} are on neither list", stacklevel=1)


def test_accepted_cases_give_the_expected_results(imported):
    accepted, refused = [(case, simplify(graph)) for case, graph in imported[0]], imported[1]
    passed, wrong = 0, {}
    for start in range(0, len(accepted), CASES_PER_PLAN):
        for case, outputs in run_together(accepted[start : start + CASES_PER_PLAN]):
            if not (problem := case.mismatch(outputs)):
                passed += 1
            elif not (BEYOND_FLOAT32.fullmatch(case.name) and within_float32_rounding(case, outputs)):
                wrong[case.name] = problem
    print(f"\n{passed} pass, {len(accepted) - passed - len(wrong)} ask for more than float32 has")
    print(f"{len(refused)} are refused")
    assert not wrong


def test_convolutions_also_take_their_weights_at_run_time(imported, tmp_path):
    operators = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
    cases = [replace(case, pinned=[]) for case, _ in imported[0] if case.operator in operators]
    results = run_together([(case, simplify(case.imported(tmp_path))) for case in cases])
    assert results and not {case.name: problem for case, outputs in results if (problem := case.mismatch(outputs))}
