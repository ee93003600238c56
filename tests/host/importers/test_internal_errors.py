"""A bug of ours is reported as one, and nothing that a file can hold is."""

from random import Random

import numpy as np
import pytest

from armplan_compiler import limits
from armplan_compiler.errors import ArmplanError, InternalError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.importers.core.values import Blocked
from armplan_compiler.importers.onnx import bodies
from armplan_compiler.ir import builder
from armplan_compiler.ir.graph import Node
from support import caffe2_rows, fuzz, graphdefs, odd_operands
from support.onnx_models import model_of, saved
from support.tflite_models import Model, live, op


def import_onnx(folder):
    import_model([saved(model_of("(float[3] x) => (float[] y) {y = Relu(x)}"), folder)])


def import_tflite(folder):
    Model(op("RELU", live(3))).imported(folder)


def import_graphdef(folder):
    graphdefs.imported(folder, graphdefs.placeholder("x", [3]), graphdefs.node("y", "Relu", "x"))


def import_caffe2(folder):
    import_model(caffe2_rows.write(folder, model=caffe2_rows.op("Relu", "x", "y")), ImportOptions({"x": (3,)}))


def plant(monkeypatch, module, name, error):
    def broken(*_, **__):
        raise error

    monkeypatch.setattr(module, name, broken)
    return error


def assert_internal(importing, folder, planted, words):
    with pytest.raises(InternalError, match=f"(?s){words}.*This is a bug in armplan") as raised:
        importing(folder)
    assert raised.value.__cause__ is planted
    assert str(folder / "model") in str(raised.value)
    assert not isinstance(raised.value, ArmplanError)


EACH_FORMAT = pytest.mark.parametrize("importing", [import_onnx, import_tflite, import_graphdef, import_caffe2])


@EACH_FORMAT
@pytest.mark.parametrize("kind", [TypeError, KeyError, IndexError, AttributeError, ValueError, ZeroDivisionError])
def test_a_bug_in_a_lowering_is_an_internal_error(importing, kind, monkeypatch, tmp_path):
    planted = plant(monkeypatch, builder, "clip", kind("planted"))
    assert_internal(importing, tmp_path, planted, rf"importing (Relu|RELU) '\w+' of .*{kind.__name__}")


@EACH_FORMAT
def test_a_bug_in_a_reader_is_an_internal_error(importing, monkeypatch, tmp_path):
    assert_internal(importing, tmp_path, plant(monkeypatch, limits, "require_nodes", TypeError()), "reading")


def test_a_bug_in_decoding_a_constant_is_an_internal_error(monkeypatch, tmp_path):
    path = saved(model_of("(float[3] x) => (float[] y) {y = Add(x, w)}", w=np.ones(3, np.float32)), tmp_path)
    planted = plant(monkeypatch, bodies, "decode", TypeError())
    assert_internal(lambda _: import_model([path]), tmp_path, planted, "the constant 'w'")


def test_a_bug_inside_a_function_names_the_inner_node(monkeypatch, tmp_path):
    function = graphdefs.function("f", ["a"], ["inner:activations:0"], graphdefs.node("inner", "Relu", "a"))
    parts = graphdefs.placeholder("x", [3]), graphdefs.node("y", "f", "x"), graphdefs.library(function)
    planted = plant(monkeypatch, builder, "clip", TypeError())
    assert_internal(lambda folder: graphdefs.imported(folder, *parts), tmp_path, planted, "Relu 'inner'")


@pytest.mark.parametrize("package", ["tflite", "onnx", "graphdef", "caffe2", "pytorch"])
def test_an_operand_of_any_rank_type_or_value_is_taken_or_refused(package):
    outcomes = set()
    for number, seed in enumerate(fuzz.seeds(everything=False)[package]):
        source = odd_operands.source_of(package, seed.files)
        if any(any(operation.inputs) for operation in source.body.operations):
            inputs, random = odd_operands.model_inputs(source, seed.options.inputs), Random(number)
            outcomes |= {type(odd_operands.import_with_odd_operands(source, inputs, random)) for _ in range(8)}
    assert {Node, Blocked} <= outcomes
