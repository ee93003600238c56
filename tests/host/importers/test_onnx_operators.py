"""Rows of ONNX operators against ONNX Runtime."""

import pytest

from support.onnx_models import assert_matches_onnx_runtime, saved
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
