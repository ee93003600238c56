"""The lowering that stands for PyTorch's scaled_dot_product_attention, against ONNX Runtime's Attention."""

import numpy as np
import pytest

from armplan_compiler.importers.lowerings.attention import scaled_dot_product_attention
from armplan_compiler.ir.graph import constant
from support.onnx_models import model_of, noise, run_onnx_runtime, saved

ONE_ROW_MASKED = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 0, 1]], bool)


@pytest.mark.parametrize(("mask", "is_causal"), [(None, True), (ONE_ROW_MASKED, False), (noise(2, 1, 3, 5), True)])
def test_it_matches_onnx_runtime(mask, is_causal, tmp_path):
    arrays = {"q": noise(2, 4, 3, 8), "k": noise(2, 2, 5, 8), "v": noise(2, 2, 5, 6)}
    arrays |= {} if mask is None else {"mask": mask}
    model = model_of(f"() => (y) {{y = Attention<is_causal={is_causal:d}>({', '.join(arrays)})}}", 23, **arrays)
    actual = scaled_dot_product_attention(*map(constant, arrays.values()), is_causal=is_causal)
    np.testing.assert_allclose(actual.data, run_onnx_runtime(saved(model, tmp_path), {})["y"], atol=1e-6)
