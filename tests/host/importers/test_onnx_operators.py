"""Rows of ONNX operators against ONNX Runtime."""

import numpy as np
import pytest

from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.importers.onnx.tensors import BFLOAT16
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.onnx_models import assert_matches_onnx_runtime, model_of, noise, run_onnx_runtime, saved
from support.onnx_rows import EARLY_CONSTANTS, EARLY_ROWS, IMAGE, QUANTIZED_ROWS, ROWS, float_model, quantized_model
from support.plans import run_sequence


@pytest.mark.parametrize(("opset", "shape", "nodes", "constants"), ROWS, ids=[row[2][:40] for row in ROWS])
def test_float_operator(opset, shape, nodes, constants, tmp_path):
    model = float_model(opset, shape, nodes, constants)
    assert_matches_onnx_runtime(saved(model, tmp_path))


@pytest.mark.parametrize(("opset", "nodes", "in_opset_7"), EARLY_ROWS, ids=[row[1][:40] for row in EARLY_ROWS])
def test_an_early_opset(opset, nodes, in_opset_7, tmp_path):
    early, inputs = float_model(opset, IMAGE, nodes, EARLY_CONSTANTS), {"x": noise(*IMAGE)}
    if opset == 1:
        early.ir_version = 2
        early.ClearField("opset_import")
    actual = reference.run(import_model([saved(early, tmp_path)]), inputs)
    expected = run_onnx_runtime(saved(float_model(7, IMAGE, in_opset_7, EARLY_CONSTANTS), tmp_path), inputs)
    np.testing.assert_allclose(actual["y"], expected["y"], rtol=1e-5, atol=1e-5, strict=True)


CONVOLUTIONS = [row for row in ROWS if "Conv" in row[2]]


@pytest.mark.parametrize(("opset", "shape", "nodes", "constants"), CONVOLUTIONS, ids=[x[2][:40] for x in CONVOLUTIONS])
def test_weights_that_arrive_at_run_time(opset, shape, nodes, constants, tmp_path):
    inputs = "".join(f", float{list(x.shape)} {name}" for name, x in constants.items())
    model = model_of(f"(float{list(shape)} x{inputs}) => (float[] y) {{{nodes}}}", opset)
    assert_matches_onnx_runtime(saved(model, tmp_path), **constants)


@pytest.mark.parametrize(("nodes", "operator"), QUANTIZED_ROWS, ids=[row[0][:40] for row in QUANTIZED_ROWS])
def test_quantized_operator_runs_in_integers(nodes, operator, tmp_path):
    graph = assert_matches_onnx_runtime(saved(quantized_model(nodes), tmp_path), atol=1)
    assert operator in {type(node.op).__name__ for node in graph.nodes}
    assert all(node.dtype.kind != "f" for node in graph.nodes)


@pytest.mark.parametrize(
    "operands", ["t, s, w, p, e, g, b, m", "t, , w, p, , g, b", "t, s, w, p, e, g, b, m, i"], ids=str
)
def test_embeddings_with_their_normalization(operands, tmp_path):
    text = f"""(int32[2, 4] t, int32[2, 4] s, int32[2, 4] m, int32[1, 4] i) => (float[] y, int32[] n, float[] z) {{
        y, n, z = com.microsoft.EmbedLayerNormalization<epsilon=0.1>({operands})
    }}"""
    tables = {"w": noise(9, 6), "p": noise(7, 6), "e": noise(2, 6), "g": noise(6), "b": noise(6)[::-1]}
    inputs = {
        "t": [[8, 0, 3, 3], [1, 2, 7, 4]],
        "s": [[0, 0, 1, 1], [1, 0, 1, 0]],
        "m": [[1, 1, 1, 0], [1, 2, 0, 1]],
        "i": [[6, 0, 2, 1]],
    }
    path = saved(model_of(text, **tables), tmp_path)
    assert_matches_onnx_runtime(path, **{name: np.int32(values) for name, values in inputs.items()})


CLASSIFIER = """(float[2, 2] x) => (int64[] label, seq(map(int64, float)) maps) {
    label, scores = ai.onnx.ml.LinearClassifier<coefficients=[1.0, 0.0, 0.0, 2.0], intercepts=[0.0, 1.0], LABELS>(x)
    maps = ai.onnx.ml.ZipMap<classlabels_int64s=[7, 3]>(scores)
}"""


def test_a_final_zip_map_is_an_array(tmp_path):
    path, notices = saved(model_of(CLASSIFIER.replace("LABELS", "classlabels_ints=[7, 3]")), tmp_path), []
    actual = reference.run(import_model([path], notify=notices.append), {"x": noise(2, 2)})
    expected = [[row[7], row[3]] for row in run_onnx_runtime(path, {"x": noise(2, 2)})["maps"]]
    np.testing.assert_allclose(actual["maps"], expected, rtol=1e-6)
    assert "columns are the classes 7, 3" in notices[0]


def test_labels_that_are_strings_leave_the_scores(tmp_path):
    path = saved(model_of(CLASSIFIER.replace("LABELS", 'classlabels_strings=["cat", "dog"]')), tmp_path)
    with pytest.raises(ModelError, match=r"labels are strings.*--output"):
        import_model([path])
    assert import_model([path], ImportOptions(outputs=["maps"])).outputs["maps"].shape == (2, 2)


def test_bfloat16_weights_keep_their_values(tmp_path):
    text = "(float[2, 3] x) => (float[] y) {h = Cast<to=16>(x) p = MatMul(h, w) y = Cast<to=1>(p)}"
    weights = noise(3, 4).astype(BFLOAT16)
    outputs = reference.run(import_model([saved(model_of(text, w=weights), tmp_path)]), {"x": noise(2, 3)})
    np.testing.assert_allclose(outputs["y"], noise(2, 3) @ weights.astype(np.float32), rtol=1e-5)
    with pytest.raises(ModelError, match="output 'y': it is bfloat16"):
        import_model([saved(model_of("(float[3] x) => (bfloat16[3] y) {y = Cast<to=16>(x)}"), tmp_path)])


def test_computed_weights_and_boxes_may_have_lengths(tmp_path):
    text = """(float[1, 8, rows, 5] x, float[8, 8, 2, 2] w, float[8, 1, 3, 2] d, float[1, 8, 2, 2] one,
               float[1, 3, 6, 5] image, float[count, 4] boxes, int64[count] images) =>
              (float[] full, float[] depthwise, float[] scores, float[] fixed, float[] adaptive) {
        full = Conv<strides=[2, 1], pads=[1, 0, 1, 0]>(x, w) depthwise = Conv<group=8>(x, d) scores = Conv(x, one)
        fixed = RoiAlign<output_height=2, sampling_ratio=1>(image, boxes, images)
        adaptive = RoiAlign<output_width=2>(image, boxes, images)
    }"""
    path = saved(model_of(text), tmp_path)
    graph = simplify(import_model([path], ImportOptions(dims={"rows": "3..9", "count": "0..4"})))
    fixed = {name: noise(*graph.inputs[name].shape) for name in ("w", "d", "one", "image")}
    steps = [
        fixed
        | {"x": noise(1, 8, rows, 5), "boxes": abs(noise(count, 4)).cumsum(1), "images": np.zeros(count, np.int64)}
        for rows, count in ((9, 2), (3, 0), (6, 4))
    ]
    for step, actual in zip(steps, run_sequence(graph, "portable", steps), strict=True):
        for name, expected in run_onnx_runtime(path, step).items():
            np.testing.assert_allclose(actual[name], expected, rtol=1e-5, atol=1e-5, strict=True, err_msg=name)
