"""--layout transposes a model's images, and nothing else."""

import numpy as np
import pytest

from armplan import Model, ModelOptions
from armplan_compiler.adapters.layout import with_layout
from armplan_compiler.ir import ops, reference
from support.onnx_models import model_of, noise, run_onnx_runtime, saved

SEGMENTER = """(float[1, 6, 6, 6] x, float[1, 5] other) => (float[1, 6, 6, 6] y, float[1, 5] same) {
    r = Relu(x) c = Conv<pads=[1, 1, 1, 1]>(r, w) y = Softmax<axis=1>(c) same = Neg(other)
}"""
INPUTS = {"x": noise(1, 6, 6, 6), "other": noise(1, 5)}


@pytest.mark.parametrize(("layout", "order"), [("nhwc", (0, 2, 3, 1)), ("nchw", (0, 1, 2, 3))])
def test_the_graph_and_not_the_shape_shows_the_channels(layout, order, tmp_path):
    file = saved(model_of(SEGMENTER, w=noise(6, 6, 3, 3)), tmp_path)
    graph, expected = Model(file, options=ModelOptions(layout=layout)).graph(), run_onnx_runtime(file, INPUTS)
    outputs = reference.run(graph, INPUTS | {"x": INPUTS["x"].transpose(order)})
    np.testing.assert_allclose(outputs["y"], expected["y"].transpose(order), atol=1e-5)
    np.testing.assert_array_equal(outputs["same"], expected["same"])
    assert any(isinstance(node.op, ops.Transpose) for node in graph.nodes) == (layout == "nchw")
    restored = reference.run(with_layout(graph, "nchw", pytest.fail), INPUTS)
    np.testing.assert_allclose(restored["y"], expected["y"], atol=1e-5)


def test_a_tensor_that_shows_no_layout_is_left_with_a_notice(tmp_path):
    text = """(float[1, 3, 8, 9] a, float[1, 7, 8, 9] b) => (float[1, 3, 8, 9] c, float[1, 7, 8, 9] d) {
        c = Neg(a) d = Neg(b)
    }"""
    notices = []
    graph = with_layout(Model(saved(model_of(text), tmp_path)).graph(), "nhwc", notices.append)
    assert [node.shape for node in graph.outputs.values()] == [(1, 8, 9, 3), (1, 7, 8, 9)]
    assert notices == ["--layout leaves 'b', 'd' unchanged: nothing shows which axis has the channels"]
