"""Shapes, cuts, pinned values and the diagnosis, which all formats share."""

import re

import numpy as np
import pytest

from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.importers import Diagnosis
from armplan_compiler.ir import reference
from armplan_compiler.ir.graph import Quantization
from support.tflite_models import Model, fed, live, op, options, out


def step(kind, name, *operands, shape=()):
    return op(kind, *operands, to=out("float32", name=name, shape=shape))


def chain():
    return Model(step("EXP", "last", step("NEG", "middle", step("ABS", "first", live(2, 3, name="x")))))


def open_image(*signature):
    return Model(step("ABS", "y", live(1, 1, 1, 3, name="camera frame", fields={"shapeSignature": list(signature)})))


def test_an_open_batch_is_one(tmp_path):
    assert open_image(-1, 1, 1, 3).imported(tmp_path).outputs["y"].shape == (1, 1, 1, 3)


def test_other_open_sizes_show_the_flag_to_type(tmp_path):
    with pytest.raises(ModelError, match="--input 'camera frame=1xNxNx3'"):
        open_image(-1, -1, -1, 3).imported(tmp_path)
    graph = open_image(-1, -1, -1, 3).imported(tmp_path, inputs={"camera frame": (2, 5, 4, 3)})
    assert graph.outputs["y"].shape == (2, 5, 4, 3)


def test_cuts_at_both_ends(tmp_path):
    graph = chain().imported(tmp_path, inputs={"first": None}, outputs=["middle"])
    assert {name: node.shape for name, node in graph.inputs.items()} == {"first": (2, 3)}
    assert reference.run(graph, {"first": np.full((2, 3), -4)})["middle"].tolist() == [[4] * 3] * 2


def test_a_cut_keeps_the_tensors_type_and_quantization(tmp_path):
    stored = op("QUANTIZE", live(3), to=out("int8", 0.5, 3, name="stored"))
    graph = Model(op("DEQUANTIZE", stored, to="float32")).imported(tmp_path, inputs={"stored": (5,)})
    assert (graph.inputs["stored"].dtype, graph.quantization) == ("int8", {"stored": Quantization(0.5, 3)})


@pytest.mark.parametrize(
    ("text", "value"), [("2", [[2] * 3] * 2), ("1,2,3,4,5,6", [[1, 2, 3], [4, 5, 6]]), ("True", [[1] * 3] * 2)]
)
def test_set_pins_an_input(text, value, tmp_path):
    graph = chain().imported(tmp_path, constants={"x": text}, outputs=["first"])
    assert (graph.inputs, graph.outputs["first"].data.tolist()) == ({}, value)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"outputs": ["midle"]}, "--output midle: the model has no tensor of that name. Did you mean 'middle'?"),
        ({"inputs": {"picture": None}}, "It has 'x'."),
        ({"inputs": {"x": (6,)}}, "needs 2 sizes, as in 2x3"),
        ({"constants": {"x": "1,2"}}, "--set x=1,2: that is not a valid float32 value of shape 2x3"),
        ({"constants": {"x": "many"}}, "--set x=many"),
        ({"constants": {"x": "null"}}, "--set x=null"),
        ({"constants": {"x": "1"}, "inputs": {"x": None}}, "both --input and --set"),
    ],
)
def test_wrong_options(choices, message, tmp_path):
    with pytest.raises(UsageError, match=re.escape(message)):
        chain().imported(tmp_path, **choices)


def test_set_does_not_round(tmp_path):
    with pytest.raises(UsageError, match="not a valid int32 value"):
        Model(op("NEG", fed(np.int32(1), name="n"))).imported(tmp_path, constants={"n": "0.5"})


def test_one_diagnosis_lists_everything_and_its_cut_works(tmp_path):
    features = step("ABS", "my features", live(4, name="x"))
    vendor = step("Gate", "gate 2", step("Chirp", "chirp", step("Gate", "gate 1", features)))
    misfit = step("RESHAPE", "misfit", features, [3])
    model = Model([vendor, misfit, op("UNIQUE", vendor, to=[out("float32", name="hits"), "int32"])[0]])
    with pytest.raises(Diagnosis) as caught:
        model.imported(tmp_path)
    assert caught.value.unsupported == {"Gate": ["gate 1", "gate 2"], "Chirp": ["chirp"]}
    for line in (
        "unsupported operator Gate (2 nodes, such as 'gate 1')",
        "unsupported operator Chirp (1 node: 'chirp')",
        "RESHAPE 'misfit': cannot reshape [4] to [3]",
        "UNIQUE 'hits': the shape of its output depends on the input data",
        "add: --output 'my features'",
    ):
        assert line in str(caught.value)
    assert list(model.imported(tmp_path, outputs=caught.value.cut[1::2]).outputs) == ["my features"]


def test_an_unsupported_start_is_cut_with_input(tmp_path):
    model = Model(step("ABS", "y", step("Mfcc", "mfcc", step("Decode", "wave", live(9)), shape=(1, 5))))
    with pytest.raises(Diagnosis, match=r"add: --input mfcc$"):
        model.imported(tmp_path)
    assert model.imported(tmp_path, inputs={"mfcc": None}).outputs["y"].shape == (1, 5)


def test_a_loop_in_the_file_is_named(tmp_path):
    model = chain()
    model.record.subgraphs[0].operators[0].inputs = model.record.subgraphs[0].outputs
    with pytest.raises(Diagnosis, match="part of a cycle"):
        model.imported(tmp_path)


@pytest.mark.parametrize("heads", [["a"], ["a", "b"]])
def test_outputs_are_inferred_only_when_there_is_no_choice(heads, tmp_path):
    x = live(2)
    model = Model([step("ABS", name, x) for name in heads])
    model.record.subgraphs[0].outputs = []
    if len(heads) == 1:
        assert list(model.imported(tmp_path).outputs) == heads
    else:
        with pytest.raises(ModelError, match=r"--output NAME\. The candidates are 'a', 'b'"):
            model.imported(tmp_path)


def test_depth_needs_no_recursion(tmp_path):
    x = live(1)
    for _ in range(1500):
        x = op("ADD", x, x, using=options("Add"))
    assert len(Model(x).imported(tmp_path).nodes) == 1501


def test_repeated_names_stay_apart_and_the_output_keeps_its_own(tmp_path):
    graph = Model(step("NEG", "same", step("ABS", "same", live(1, name="x")))).imported(tmp_path)
    assert reference.run(graph, {"x": np.float32([2])})["same"] == -2
