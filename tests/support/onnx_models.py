"""Small ONNX models written as text, and ONNX Runtime as their judge."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser

from armplan_compiler.importers import import_model
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify


def model_of(text, opset=17, **initializers):
    imports = f'"": {opset}, "com.microsoft": 1, "ai.onnx.ml": 1, "local": 1'
    model = parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> model {text}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    return model


def saved(model, folder, **options):
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def noise(*shape, dtype=np.float32):
    generator = np.random.default_rng(shape)
    if np.dtype(dtype).kind == "f":
        return generator.normal(size=shape).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def run_onnx_runtime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def assert_matches_onnx_runtime(path, atol=1e-5, **given):
    """Returns the simplified graph."""
    graph = simplify(import_model([path]))
    inputs = {name: noise(*node.shape, dtype=node.dtype) for name, node in graph.inputs.items()} | given
    actual = reference.run(graph, inputs)
    for name, expected in run_onnx_runtime(path, inputs).items():
        assert (actual[name].shape, actual[name].dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual[name].astype(float), expected.astype(float), rtol=1e-5, atol=atol)
    return graph


def small_detector(folder):
    """Two convolutions, a score mask and suppression. Each row of its output is a box and its score."""
    text = """(float[1, 3, 32, 32] image) => (float[n, 5] detections) {
        c = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(image, w1) r = Relu(c)
        head = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(r, w2)
        flat = Reshape(head, shape) t = Transpose(flat) rows = Sigmoid(t)
        scores = Gather<axis=1>(rows, four) mask = Greater(scores, least)
        kept = Compress<axis=0>(rows, mask) kept_scores = Compress(scores, mask)
        corners = Gather<axis=1>(kept, first_four) boxes = Unsqueeze(corners, first) s = Unsqueeze(kept_scores, both)
        selected = NonMaxSuppression(boxes, s, most, overlap) order = Gather<axis=1>(selected, two)
        detections = Gather(kept, order)
    }"""
    integers = {
        "shape": [5, -1],
        "two": 2,
        "four": 4,
        "first_four": range(4),
        "first": [0],
        "both": [0, 1],
        "most": [50],
    }
    floats = {"w1": noise(16, 3, 3, 3) / 4, "w2": noise(5, 16, 3, 3) / 6, "least": 0.6, "overlap": [0.3]}
    constants = {name: np.int64(x) for name, x in integers.items()} | {
        name: np.float32(x) for name, x in floats.items()
    }
    return saved(model_of(text, **constants), folder)
