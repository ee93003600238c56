"""Real TFLite files, through the NumPy reference, judged by the shared cases' own rule."""

import json
import runpy

import numpy as np
import pytest

from armplan_compiler.importers import Diagnosis, ImportOptions, import_model
from armplan_compiler.ir import reference
from support.shared_data import SHARED, needs_shared

FOLDERS = sorted(path.parent for group in ("cases", "models") for path in SHARED.glob(f"{group}/*/model.tflite"))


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
