"""Random damage, and the kinds of damage that could pass for a valid model."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from armplan_boards import CORES
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import import_model
from armplan_compiler.passes import simplify
from support.graphdefs import const, imported, node, placeholder
from support.onnx_models import model_of, saved
from support.planning import make_plan
from support.tflite_models import Model, live, op

RELU = placeholder("x", [3]) + node("y", "Relu", "x")


@pytest.mark.parametrize("words", [["600"], pytest.param(["20000", "1000", "--all"], marks=pytest.mark.slow)])
def test_a_damaged_model_is_planned_or_refused(words):
    command = [sys.executable, "-m", "support.fuzz", *words]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(counts["planned"] and counts["refused"] for counts in json.loads(done.stdout).values())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            RELU + 'node { name: "z" op: "Neg"\n inptu: "y" }',
            "line 4: NodeDef has no field 'inptu'. Did you mean 'input'",
        ),
        (RELU.replace("dim {", "dims {"), "line 1: TensorShapeProto has no field 'dims'. Did you mean 'dim'"),
        (RELU + 'node { attr: [{key: "a"}, <key: "b" valeu {i: 1}>] }', "Attribute has no field 'valeu'"),
        (RELU + "node { size: 3 }", "NodeDef has no field 'size'"),
        (RELU + node("y", "Neg", "x"), "tensor 'y': the file defines it twice"),
    ],
)
def test_a_slip_in_a_text_graph_is_named(text, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        imported(tmp_path, text, outputs=["y"])


def test_fields_that_do_not_matter_are_passed_over(tmp_path):
    unread = """device: "/cpu:0 { odd: \\" }" # note: {
        experimental_type { type_id: TFT_PRODUCT args { anything: 1 } } op:"""
    graph = imported(tmp_path, RELU.replace("op:", unread), "versions { producer: 27 min_consumer: 12 }")
    assert list(graph.outputs) == ["y"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Sub(x, x, x)", "cannot take 3 inputs"),
        ("y = Sub(x)", "cannot take 1 inputs"),
        ('y = ReduceMax<keepdims="0">(x)', "attribute keepdims must be of type INT"),
        ("y = Neg(x) y = Abs(x)", "defines it twice"),
        ("a = Neg(y) y = Add(a, x)", "cycle in the graph"),
    ],
)
def test_an_onnx_node_that_breaks_its_schema_is_refused(nodes, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        import_model([saved(model_of(f"(float[3] x) => (float[] y) {{{nodes}}}"), tmp_path)])


def test_an_attribute_with_no_type_is_not_taken_for_its_default(tmp_path):
    model = model_of("(float[3] x) => (float[] y) {y = LeakyRelu<alpha=0.5>(x)}")
    model.graph.node[0].attribute[0].type = onnx.AttributeProto.UNDEFINED
    with pytest.raises(ModelError, match="alpha must be of type FLOAT"):
        import_model([saved(model, tmp_path)])


def test_a_name_that_is_not_text_is_refused(tmp_path):
    content = model_of("(float[3] name) => (float[] y) {y = Neg(name)}").SerializeToString()
    (tmp_path / "model").write_bytes(content.replace(b"name", b"n\xffme"))
    with pytest.raises(ModelError, match="damaged"):
        import_model([tmp_path / "model"])


def test_a_negative_tensor_index_does_not_count_from_the_end(tmp_path):
    model = Model(op("ABS", live(3)))
    model.record.subgraphs[0].operators[0].outputs = [-1]
    with pytest.raises(ModelError, match="damaged"):
        model.imported(tmp_path)


def test_a_norm_over_channels_is_not_a_layer_for_each_pixel(tmp_path):
    model = model_of("(float[1,8,56,56] x) => (float[] y) {y = LRN<size=5>(x)}")
    assert len(make_plan(simplify(import_model([saved(model, tmp_path)])), CORES["portable"]).layers) < 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (node("y", "LeakyRelu", "x", alpha="0.2"), "LeakyRelu 'y': its attribute 'alpha' must be a number"),
        (node("y", "Squeeze", "x", squeeze_dims=1), "its attribute 'squeeze_dims' must be a list of integers"),
        (node("y", "Mul", "x"), "Mul 'y': it takes 2 inputs, not 1"),
        (const("axis", [0, 1]) + node("y", "ArgMax", "x", "axis"), "its axis must be one number"),
        (const("n", 0) + node("y", "MatrixBandPart", "x", "n", "n"), r"rank 2 or more, not \[3\]"),
    ],
)
def test_a_wrong_attribute_or_operand_is_named(text, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        imported(tmp_path, placeholder("x", [3]), text, outputs=["y"])
