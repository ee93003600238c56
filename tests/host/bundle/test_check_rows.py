"""Outputs whose length the data decides are judged by shape and value, with room only for near ties."""

import io

import numpy as np
import pytest

from armplan import CheckError
from armplan_compiler.bundle.check import Stages, check_files, prepare_check, read_check
from armplan_compiler.ir import builder
from armplan_compiler.ir.graph import INT32, Graph, placeholder
from armplan_compiler.ir.lengths import measure, with_measured_lengths

COUNT = 40
RANDOM = np.random.default_rng(0)
BOXES = RANDOM.uniform(0, 300, (COUNT, 4)).astype(np.float32)


def check_of(scores, notices):
    """Keeps as many boxes as there are scores whose tanh is above one half."""
    x, boxes = placeholder("x", (COUNT,)), placeholder("boxes", (COUNT, 4))
    above = builder.binary("less", 0.5, builder.unary("tanh", x))
    length = measure(builder.reduce("sum", builder.cast(above, INT32), [0]), COUNT)
    kept = builder.narrow(boxes, 0, 0, length)
    graph = with_measured_lengths(
        Graph({"x": x, "boxes": boxes}, {"kept": kept, "sum": builder.reduce("sum", kept, [0])})
    )
    inputs = {"x": np.arctanh(np.float32([*scores, *[0.1] * (COUNT - len(scores))])), "boxes": BOXES}
    (content,) = check_files(prepare_check(Stages(graph, graph), inputs, notify=notices.append)).values()
    return read_check(np.load(io.BytesIO(content)))


def judge(check, kept):
    return check.judge({"kept": kept, "sum": BOXES[: len(kept)].sum(0, keepdims=True)}, "the board")


def test_without_a_near_tie_the_shape_and_the_order_must_hold():
    check = check_of([0.9] * 30, notices := [])
    judge(check, BOXES[:30])
    with pytest.raises(CheckError, match=r"'kept' has the shape \[29, 4\], not \[30, 4\]"):
        judge(check, BOXES[:29])
    with pytest.raises(CheckError, match="'kept' is off by"):
        judge(check, BOXES[:30][::-1])
    assert not notices


def test_no_rows_at_all():
    check = check_of([], [])
    judge(check, BOXES[:0])
    with pytest.raises(CheckError, match="shape"):
        judge(check, BOXES[:1])


@pytest.mark.parametrize("score", [0.4999999, 0.5000001])
def test_a_near_tie_may_fall_either_way_and_the_other_rows_must_hold(score):
    check = check_of([0.9] * 30 + [score], [])
    for kept in BOXES[:30], BOXES[:31], np.delete(BOXES[:31], 7, 0):
        judge(check, kept)
    for kept in BOXES[:20], BOXES[:31] * 1.01:
        with pytest.raises(CheckError, match="'kept'"):
            judge(check, kept)


def test_a_check_that_ties_leave_weak_says_so():
    check_of([0.5000001] * 3, notices := [])
    assert any("shows little of 'kept'" in notice for notice in notices)
