"""Suppression, compaction and scatter, with every operand against a guard page."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import FLOAT32, INT32, apply
from support import fences
from support.kernel_cases import SPECIAL_FLOATS, Cases

SMALLEST_FLOAT = float(np.nextafter(np.float32(0), np.float32(1)))


def add_suppressions(cases):
    """Corners on a coarse grid make many overlaps fall exactly on a threshold."""
    for count in 1, 15, 16, 83:
        corners = cases.random.integers(0, 6, (2, count, 2))
        sides = cases.random.integers(-1, 6, (2, count, 2))
        boxes = cases.given(np.concatenate([corners, corners + sides], -1) / 10, FLOAT32)
        scores = cases.given(cases.random.integers(-3, 10, (4, count)) / 10, FLOAT32)
        for limit, min_score, max_overlap in (3, 0.9, 0.5), (90, SMALLEST_FLOAT, 0.25), (9, -1, 0), (9, 0, -1e-9):
            cases.check(ops.SelectDetections(limit, min_score, max_overlap), boxes, scores)
        classes = cases.given(cases.random.integers(3, size=(2, count, 1)), FLOAT32)
        cases.check(ops.SelectDetections(90, 0, 0.1), builder.concat([boxes, classes], 2), scores)
        select, overlap = ops.SelectDetections(count, 0.6, 0), cases.given(1 / 3, FLOAT32)
        cases.check(select, boxes, scores, overlap)
        picks = builder.reshape(apply(select, boxes, scores, overlap), (2, 2, count))
        cases.check(ops.CountDetections(), picks)
        for rows in 2, 4 * count + 1:
            cases.check(ops.ListDetections(rows), picks)
    wild = [cases.given(cases.random.choice(SPECIAL_FLOATS, shape), FLOAT32) for shape in ((400, 4), (2, 400))]
    for max_overlap in 0, 0.3:
        cases.check(ops.SelectDetections(400, -np.inf, max_overlap), *wild)


def add_detector_steps(cases):
    boxes = cases.any((7, 4))
    cases.check(ops.DecodeBoxes((10.0, 9.0, 5.0, 4.0)), cases.any((7, 4)), boxes, rtol=1e-5, atol=1e-5)
    classes = cases.given([[0, 4], [5, -1], [2, 1], [3, 3]], INT32)
    for picks in [6, 99, -1, 2], [-1] * 4, [0, 1, 2, 3]:
        for rows in 8, 11:
            cases.check(ops.PackDetections(rows), cases.given(picks, INT32), boxes, classes, cases.any((4, 5)))


def add_masks(cases):
    for length in 1, 15, 16, 17, 64, 200, 4200:
        for density in 0, 0.01, 0.5, 1:
            values = cases.random.random(length) < density
            mask, count = cases.given(values), int(values.sum())
            cases.check(ops.CountNonZero(), mask)
            for wanted in {count, count // 2, count + 2} - {0}:
                cases.check(ops.NonZero(wanted), mask)


def add_scatters(cases):
    indices = cases.given([3, 0, -1, 3, 5, 2**31 - 1, -(2**31), 4], INT32)
    for row, dtype in ((), "int8"), ((3,), "float32"), ((2, 9), "int64"):
        cases.check(ops.Scatter(), cases.any((5, *row), dtype), indices, cases.any((8, *row), dtype))
    for row, dtype in ((), "float32"), ((7,), "float32"), ((), "int32"), ((2, 4), "int32"):
        cases.check(ops.Scatter(accumulate=True), cases.any((5, *row), dtype), indices, cases.any((8, *row), dtype))


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a76"])
def test_selection_kernels(core, tmp_path):
    cases = Cases()
    for add in add_suppressions, add_detector_steps, add_masks, add_scatters:
        add(cases)
    cases.run_with(lambda graph, values: fences.run_on(graph, CORES[core], values, 2, tmp_path))
