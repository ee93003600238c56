"""The depthwise convolution that takes its weights at run time, with every operand against a guard page."""

import pytest

from armplan_boards import CORES
from armplan_compiler.ir import ops
from support import fences
from support.kernel_cases import Cases

WINDOWS = [ops.Window(), ops.Window((3, 2), (2, 1), (1, 3)), ops.Window((2, 3), (1, 2), (2, 1)), ops.Window((5, 11))]


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a53"])
def test_depthwise_correlation(core, tmp_path):
    cases = Cases()
    for window in WINDOWS:
        for batch, channels in (1, 1), (2, 16), (1, 39):
            image, weights = cases.any((batch, 5, 11, channels)), cases.any((*window.size, channels))
            cases.check(ops.DepthwiseCorrelation(window), image, weights, rtol=1e-5, atol=5e-5)
    cases.run_with(lambda graph, values: fences.run_on(graph, CORES[core], values, 2, tmp_path))
