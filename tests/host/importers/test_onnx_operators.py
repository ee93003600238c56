"""Rows of ONNX operators against ONNX Runtime."""

import numpy as np
import pytest

from support.onnx_models import assert_matches_onnx_runtime, model_of, noise, saved
from support.onnx_rows import QUANTIZED_ROWS, ROWS, float_model, quantized_model


@pytest.mark.parametrize(("opset", "shape", "nodes", "constants"), ROWS, ids=[row[2][:40] for row in ROWS])
def test_float_operator(opset, shape, nodes, constants, tmp_path):
    model = float_model(opset, shape, nodes, constants)
    assert_matches_onnx_runtime(saved(model, tmp_path))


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
