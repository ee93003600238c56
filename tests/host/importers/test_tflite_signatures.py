"""--signature chooses among a TFLite file's entry points."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.ir import reference
from support.sdk_command import sdk
from support.tflite_models import Model, floats, handle, live, op, options, out, step
from support.tflite_streams import add, assign, read


def with_signatures(first="SIN"):
    def entry(name, kind):
        return [x := live(3, name=f"{name}_x:0")], [op(kind, x, to=out("float32", shape=[3], name=f"{name}_y:0"))]

    x, once = live(3), step("CALL_ONCE", using=options("CallOnce", initSubgraphIndex=3))
    counting = [x], [once, total := add(read(handle("v")), x), assign(handle("v"), total)]
    model = Model(entry("encode", first)[1], entry("decode", "EXP"), counting, ([], [assign(handle("v"), floats(3))]))
    model.record.signatureDefs = [
        schema.SignatureDefT(
            [schema.TensorMapT("x", graph.inputs[0])], [schema.TensorMapT("y", graph.outputs[0])], name, i
        )
        for i, (name, graph) in enumerate(zip(["encode", "decode", "count"], model.record.subgraphs, strict=False))
    ][::-1]
    return model


@pytest.mark.parametrize("name", [None, "encode", "decode", "count"])
def test_each_signature_agrees_with_litert(name, tmp_path):
    model = with_signatures()
    graph, steps = model.imported(tmp_path, signature=name), floats(3, 3)
    runner = Interpreter(model_content=model.content).get_signature_runner(name or "encode")
    for x, outputs in zip(
        steps, reference.run_sequence(graph, [dict.fromkeys(graph.inputs, x) for x in steps]), strict=True
    ):
        np.testing.assert_allclose(*outputs.values(), runner(x=x)["y"], rtol=1e-5)


def test_ports_have_their_tensors_names_unless_the_signatures_are_given(tmp_path):
    plain = with_signatures().imported(tmp_path, signature="decode")
    assert [*plain.inputs, *plain.outputs] == ["decode_x:0", "decode_y:0"]
    renamed = with_signatures().imported(tmp_path, signature="decode", inputs={"x": None}, outputs=["y"])
    assert [*renamed.inputs, *renamed.outputs] == ["x", "y"]


def test_refusals_list_the_signatures(tmp_path):
    with pytest.raises(UsageError, match=r"--signature decod: .* It has 'count', 'decode', 'encode'\."):
        with_signatures().imported(tmp_path, signature="decod")
    with pytest.raises(ModelError, match="Choose with --signature: 'count', 'decode', 'encode'"):
        with_signatures(first="Odd").imported(tmp_path)
    assert with_signatures(first="Odd").imported(tmp_path, signature="decode").outputs
    with pytest.raises(UsageError, match="It has none"):
        Model(op("SIN", live(3))).imported(tmp_path, signature="decode")


def test_inspect_lists_the_signatures(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(with_signatures().content)
    result = sdk("inspect", path)
    assert "first subgraph, 'encode', is compiled" in result.stderr and "'count', 'decode', 'encode'" in result.stderr
    assert "decode_x:0" in sdk("inspect", path, "--signature", "decode").stdout
