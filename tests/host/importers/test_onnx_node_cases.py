"""Each of ONNX's node tests passes through the compiled plan, or is refused cleanly. Run with -s for the counts."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from armplan_compiler.errors import ArmplanError
from armplan_compiler.passes import simplify
from support.onnx_node_cases import merged, node_cases
from support.plans import run_plan

CASES_PER_PLAN = 200
LEAST_SHARE_PASSED = 0.75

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


def test_node_cases_pass_or_are_refused(tmp_path):
    cases, accepted, refused = node_cases(), [], Counter()
    for case in cases:
        try:
            graph = case.imported(tmp_path)
        except ArmplanError:
            refused[case.operator] += 1
        else:
            accepted.append((case, simplify(graph)))

    passed, wrong = 0, {}
    for start in range(0, len(accepted), CASES_PER_PLAN):
        for case, outputs in run_together(accepted[start : start + CASES_PER_PLAN]):
            if not (problem := case.mismatch(outputs)):
                passed += 1
            elif not (BEYOND_FLOAT32.fullmatch(case.name) and within_float32_rounding(case, outputs)):
                wrong[case.name] = problem
    print(f"\n{passed} of {len(cases)} pass, {len(accepted) - passed - len(wrong)} ask for more than float32 has")
    print(f"{refused.total()} are refused, most of all {refused.most_common(12)}")
    assert not wrong
    assert passed >= LEAST_SHARE_PASSED * len(cases)
