"""A plan's labels and predictions, from Python and from C."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

from armplan_boards import load_board
from armplan_compiler.bundle.write import write_bundle
from armplan_compiler.ir import builder
from armplan_compiler.ir.graph import Graph, Quantization, placeholder
from armplan_compiler.ir.lengths import measure, with_measured_lengths
from armplan_runtime import Meaning, Model, Prediction
from support.gcc import gcc
from support.planning import make_plan

LABELS = ("cat", "", 'a "café" */ \\ ??/', "dog")
PROGRAM = r"""
#include <stdio.h>
#include "plan.h"
int main(void) {
    ap_model *model;
    ap_prediction best[3];
    if (ap_open(&armplan_plan, "weights.bin", 1, &model)) return 1;
    for (int i = 0; i < ap_input_count(&armplan_plan); i++)
        if (!fread(ap_input(model, i), ap_input_tensor(&armplan_plan, i)->bytes, 1, stdin)) return 1;
    ap_run(model);
    printf("%d\n", ap_meaning_of(&armplan_plan)->capacity);
    for (ap_prediction *p = best, *end = best + ap_predictions(model, best, 3); p < end; p++)
        printf("%d %s %g %g %g %g %g\n", p->class_index, p->label ? p->label : "None", p->score, p->left, p->top,
               p->right, p->bottom);
}
"""


def assert_predicts(graph, inputs, capacity, expected, folder):
    board, graph = load_board("local"), replace(graph, labels=LABELS)
    write_bundle(graph, make_plan(graph, board.core), board, folder, None)
    with Model(folder) as model:
        assert (model.labels, model.meaning) == (LABELS, graph.meaning)
        assert model.predictions(model.run(inputs), 3) == expected
    (folder / "main.c").write_text(PROGRAM)
    flags = "-I. -Iarmplan_runtime/native/runtime main.c -L. -lplan -Wl,-rpath,$ORIGIN"
    subprocess.run([gcc(board.core), *flags.split()], cwd=folder, check=True)
    data = b"".join(array.tobytes() for array in inputs.values())
    printed = subprocess.run("./a.out", cwd=folder, input=data, capture_output=True, check=True).stdout.decode()
    lines = [
        f"{p.class_index} {p.label} {' '.join(f'{x:g}' for x in (p.score, *(p.box or [0] * 4)))}" for p in expected
    ]
    assert printed.splitlines() == [str(capacity), *lines]


@pytest.mark.parametrize(
    ("stored", "quantization"),
    [
        (np.float32([-3, 2, 60, np.nan, 2, 1]), None),
        (np.float16([-70, 2, 60, np.nan, 2, 2**-20]), None),
        (np.uint8([0, 104, 220, 3, 104, 100]), Quantization(0.5, 100)),
        (np.int8([-128, -96, 20, -97, -96, -100]), Quantization(0.5, -100)),
    ],
    ids=["float32", "float16", "uint8", "int8"],
)
def test_a_classifier_gives_its_best_classes(stored, quantization, tmp_path):
    x = placeholder("x", (6,), stored.dtype)
    steps = {"scores": quantization} if quantization else {}
    graph = Graph({"x": x}, {"other": x, "scores": x}, steps, meaning=Meaning("classification", "scores"))
    expected = [Prediction(2, LABELS[2], 60), Prediction(1, None, 2), Prediction(4, None, 2)]
    assert_predicts(graph, {"x": stored}, 6, expected, tmp_path / "bundle")


def test_a_detector_gives_as_many_rows_as_it_found(tmp_path):
    rows = {
        "c": np.int32([3, -1, 0, 0]),
        "b": np.arange(16, dtype="f4").reshape(4, 4),
        "s": np.float32([0.75, 0.5, 0, 0]),
    }
    inputs = rows | {"count": np.int32([2])}
    nodes = {name: placeholder(name, array.shape, array.dtype) for name, array in inputs.items()}
    outputs = {f"{name}_found": builder.narrow(nodes[name], 0, 0, measure(nodes["count"], 4)) for name in rows}
    graph = with_measured_lengths(Graph(nodes, outputs, meaning=Meaning("detection", "s_found", "b_found", "c_found")))
    expected = [Prediction(3, "dog", 0.75, (0, 1, 2, 3)), Prediction(-1, None, 0.5, (4, 5, 6, 7))]
    assert_predicts(graph, inputs, 4, expected, tmp_path / "bundle")
