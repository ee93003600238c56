"""Whatever the TFLite importer makes must also get through the passes and run as a C plan."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.planning import make_plan
from support.plans import run_plan
from support.tflite_models import Model, fed, integers
from support.tflite_rows import FLOAT_ROWS, HYBRID_ROWS, QUANTIZED_ROWS, detections


@pytest.mark.parametrize("rows", [FLOAT_ROWS, QUANTIZED_ROWS + HYBRID_ROWS], ids=["float", "quantized"])
def test_every_row_runs_as_a_plan(rows, tmp_path):
    model = Model([tensor for row in rows for tensor in (row if isinstance(row, list) else [row])])
    graph = model.imported(tmp_path)
    expected = reference.run(graph, model.feeds(graph))
    actual = run_plan(simplify(graph), "portable", model.feeds(graph))
    for name, tensor in zip(graph.outputs, model.outputs, strict=True):
        tolerance = {"rtol": 0, "atol": 1} if tensor.scale else {"rtol": 1e-4, "atol": 1e-5}
        found, wanted = (values[name].astype(float) for values in (actual, expected))
        np.testing.assert_allclose(found, wanted, **tolerance, err_msg=tensor.producer.kind)


def test_post_processing_of_a_quantized_detector_is_a_few_layers(tmp_path):
    """Its maximum over each box's classes must not become a layer for each box."""
    _, _, anchors = (detector := detections(regular=False))[0].producer.inputs
    offsets, scores = (fed(integers(1, 40, 4, dtype="uint8"), 1 / 256, 0) for _ in range(2))
    detector[0].producer.inputs = [offsets, scores, anchors]
    graph = simplify(Model(detector).imported(tmp_path))
    assert len(make_plan(graph, CORES["cortex-a53"]).layers) <= 12
