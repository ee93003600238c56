"""Real TFLite files, through the NumPy reference, judged by the shared cases' own rule."""

import json
import runpy

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from armplan_compiler.importers import Diagnosis, ImportOptions, import_model
from armplan_compiler.ir import reference
from support.shared_data import SHARED, needs_shared

MASKED = SHARED / "cases/refuse_tflite_data_dependent_shape"
"""Its case expects a refusal, but a length that the data decides is supported."""

MODELS = (path for group in ("cases", "models") for path in SHARED.glob(f"{group}/*/model.tflite"))
FOLDERS = sorted({path.parent for path in MODELS} - {MASKED})


@needs_shared
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_shared_model(folder):
    case = json.loads((folder / "case.json").read_text())
    options = ImportOptions({name: tuple(shape) for name, shape in case["input_shapes"].items()})
    if "refuse" in case:
        with pytest.raises(Diagnosis) as caught:
            import_model([folder / "model.tflite"], options)
        assert all(word in str(caught.value) for word in case["refuse"])
        assert import_model([folder / "model.tflite"], ImportOptions(outputs=caught.value.cut[1::2])).outputs
    else:
        outputs = reference.run(import_model([folder / "model.tflite"], options), np.load(folder / "inputs.npz"))
        assert runpy.run_path(str(SHARED / "check_cases.py"))["mismatch"](folder, outputs) is None


@needs_shared
def test_a_shape_from_the_data_agrees_with_litert():
    graph, interpreter = import_model([MASKED / "model.tflite"]), Interpreter(str(MASKED / "model.tflite"))
    interpreter.allocate_tensors()
    (given,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    x = np.random.default_rng(0).normal(size=given["shape"]).astype(np.float32)
    interpreter.set_tensor(given["index"], x)
    interpreter.invoke()
    (ours,) = reference.run(graph, {given["name"]: x}).values()
    assert ours.size
    np.testing.assert_allclose(ours, interpreter.get_tensor(result["index"]), rtol=1e-5, strict=True)
