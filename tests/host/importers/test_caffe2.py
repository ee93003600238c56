import numpy as np
import pytest

from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import ops, reference
from armplan_compiler.ir.graph import Input, Quantization
from armplan_compiler.passes import simplify
from support.caffe2_rows import INT8_ROWS, ROWS, STEP, a, b, fill, op, unit, write
from support.loop_layers import assert_matches
from support.plans import run_plan


def mobile_dummy(name):
    return fill(name, np.zeros((1, 1), np.float32))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.kind)
def test_operator_gives_the_expected_values(row, tmp_path):
    paths = write(tmp_path, init=row.init, predict=row.predict)
    outputs = reference.run(import_model(paths, ImportOptions({"x": row.x.shape}, list(row.expected))), {"x": row.x})
    for name, value in row.expected.items():
        assert_matches(outputs[name], value)


@pytest.mark.parametrize("row", INT8_ROWS, ids=lambda row: row.kind)
def test_8_bit_operator_runs_in_integers(row, tmp_path):
    graph = simplify(
        import_model(write(tmp_path, init=row.init, predict=row.predict), ImportOptions({"x": row.x.shape}))
    )
    step = next(node.op.quantization.scale for node in graph.nodes if isinstance(node.op, ops.Dequantize))
    np.testing.assert_allclose(reference.run(graph, {"x": row.x})["y"], row.expected["y"], 0, step, strict=True)
    assert {type(x.op) for x in graph.nodes if x.dtype.kind == "f" and not x.op.moves_data} == {Input, ops.Dequantize}


def test_an_8_bit_blob_keeps_its_type_and_scale_at_a_cut(tmp_path):
    row = INT8_ROWS[0]
    paths = write(tmp_path, init=row.init, predict=row.predict)
    graph = import_model(paths, ImportOptions({"x": row.x.shape}, ["r"]))
    assert (graph.outputs["r"].dtype, graph.quantization["r"]) == (np.uint8, Quantization(STEP, 120))
    graph = import_model(paths, ImportOptions({"q": row.x.shape}))
    outputs = reference.run(graph, {"q": np.uint8(row.x / STEP + 120)})
    np.testing.assert_allclose(outputs["y"], row.expected["y"], 0, STEP)


def test_a_long_recurrent_net_is_a_loop_that_takes_its_lengths(tmp_path):
    row = next(row for row in ROWS if "GRUUnit" in row.predict)
    init = "".join(line for line in row.init.splitlines() if 'output: "n"' not in line)
    init += mobile_dummy("x") + mobile_dummy("n")
    paths = write(tmp_path, init=init, predict=row.predict + 'external_output: ["all", "workspaces"]')
    graph = import_model(paths, ImportOptions({"x": row.x.shape, "n": (2,)}))
    assert (graph.inputs["n"].dtype, list(graph.outputs)) == (np.int32, ["all"]) and graph.counters
    assert_matches(
        run_plan(simplify(graph), "portable", {"x": row.x, "n": np.int32([5, 9])})["all"], row.expected["all"]
    )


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
@pytest.mark.parametrize("dummy", ["", op("ConstantFill", "", "x", shape=[1]), fill("x", b[:1]), mobile_dummy("x")])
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
