import numpy as np
import pytest

from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import reference
from support.caffe2_rows import ROWS, a, b, fill, op, unit, write
from support.loop_layers import assert_matches


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.kind)
def test_operator_gives_the_expected_values(row, tmp_path):
    paths = write(tmp_path, init=row.init, predict=row.predict)
    outputs = reference.run(import_model(paths, ImportOptions({"x": row.x.shape}, list(row.expected))), {"x": row.x})
    for name, value in row.expected.items():
        assert_matches(outputs[name], value)


WEIGHTS = fill("w", unit) + fill("b", b[:3]) + op("ConstantFill", "", "zeros", shape=[3])
PREDICT = "".join([
    op("Relu", "x", "x"),
    op("FC", "x w b", "t"),
    op("Add", "t zeros", "t", broadcast=1),
    op("Dropout", "t", "y mask", is_test=1),
    op("Tanh", "t", "t"),
    'external_input: ["w", "b", "zeros", "x"] external_output: ["y", "mask", "t"]',
])  # fmt: skip


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("dummy", ["", op("ConstantFill", "", "x", shape=[1]), fill("x", b[:1])])
def test_nets_in_either_order_with_reused_blobs_and_a_dummy_input(order, dummy, tmp_path):
    paths = write(tmp_path, init=WEIGHTS + dummy, predict=PREDICT)[::order]
    graph = import_model(paths, ImportOptions({"x": a.shape}))
    outputs, product = reference.run(graph, {"x": a}), a.clip(0) @ unit.T + b[:3]
    assert (list(graph.inputs), list(outputs)) == (["x"], ["y", "t"])
    assert_matches(outputs["y"], product)
    assert_matches(outputs["t"], np.tanh(product))


def test_every_dummy_is_an_input_and_gives_its_shape(tmp_path):
    init = "".join(op("ConstantFill", "", name, shape=[3, 4]) for name in ("left", "right"))
    graph = import_model(write(tmp_path, init=init, predict=op("Sub", "left right", "y")))
    assert_matches(reference.run(graph, {"left": a, "right": unit})["y"], a - unit)


@pytest.mark.parametrize(
    ("nets", "message"),
    [
        ({"predict": PREDICT}, "Name the init net too"),
        ({"init": WEIGHTS}, "Name the predict net too"),
        ({"first": PREDICT, "second": PREDICT}, "both predict nets"),
        ({"init": fill("other", b), "predict": PREDICT}, "belong together"),
        ({"init": WEIGHTS, "predict": PREDICT}, "--input x="),
    ],
)
def test_what_is_missing_is_named(nets, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        import_model(write(tmp_path, **nets))
