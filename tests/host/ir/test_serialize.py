"""`.armplan` files that have a correct checksum, but that armplan would never write."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from armplan_compiler.errors import InternalError, ModelError
from armplan_compiler.importers import import_model
from armplan_compiler.ir import ops
from armplan_compiler.ir.serialize.container import pack, unpack
from armplan_compiler.passes import simplify
from support.plans import run_plan

ROOT = Path(__file__).parents[3]


def stored(name):
    (file,) = ROOT.glob(f"tests/released/formats/version_*/models/{name}.armplan")
    return unpack(file.read_bytes())


def opened(model, folder):
    (folder / "model.armplan").write_bytes(pack(model))
    return import_model([folder / "model.armplan"])


def first(model, operator):
    return next(node for node in model.nodes if node.operator == operator)


@pytest.mark.parametrize("words", [["400"], pytest.param(["10000", "1000"], marks=pytest.mark.slow)])
def test_random_damage_is_planned_or_refused(words):
    command = [sys.executable, "-m", "support.fuzz_model_files", *words]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout).keys() == {"planned", "refused"}


ROWS = {"size": [[1, {"length": 0}]]}
ONE_TOO_MANY = [{"SymbolicRange": {"start": 1, "count": ROWS, "step": 1}}, {"range": [0, 2, 1]}]


@pytest.mark.parametrize(
    ("name", "operator", "attributes", "message"),
    [
        ("movement", "Gather", {"axis": -1}, "its axis is not valid"),
        ("movement", "Cast", {"dtype": {"dtype": "O"}}, "'O' is not a data type"),
        ("movement", "Transpose", {"order": [2, 0, 1.0]}, "Transpose.order cannot be"),
        ("integer", "IntAdd", {"shift": 40}, "its rescaling is not valid"),
        ("unary", "Unary", {"function": "exec"}, "its function is not valid"),
        ("unary", "Unary", {"colour": 1}, "there is no field 'colour'"),
        ("lengths", "Slice", {"ranges": ONE_TOO_MANY}, "its range is not valid"),
        ("lengths", "Pad", {"value": ROWS}, "Pad.value cannot be"),
        ("state", "Concat", {"axis": ROWS}, "a varying size where it needs a number"),
        ("loop", "Loop", {"outer_lengths": []}, "its body is not valid"),
    ],
)
def test_a_wrong_attribute_is_named(name, operator, attributes, message, tmp_path):
    model = stored(name)
    first(model, operator).attributes |= attributes
    with pytest.raises(ModelError, match=f"not a model that this armplan wrote: '{operator}' node .*{message}"):
        opened(model, tmp_path)


@pytest.mark.parametrize(("operator", "field"), [("Lookup", "table"), ("IntSoftmax", "powers"), ("IntConv", "bias")])
def test_a_table_that_a_kernel_would_read_past_is_refused(operator, field, tmp_path):
    model = stored("integer")
    place = first(model, operator).attributes[field]["array"]
    model.arrays[place] = model.arrays[place][:-1]
    with pytest.raises(ModelError, match=r"its (table|bias) is not valid"):
        opened(model, tmp_path)


def test_a_measured_length_stays_within_its_bound_whatever_the_file_says(tmp_path):
    model = stored("lengths")
    (measured,) = model.interface["measured"]
    measured["count"] = next(place for place, node in enumerate(model.nodes) if node.attributes.get("shape") == [])
    inputs = {"x": np.ones((5, 3), np.float32), "count": np.int32([10**8])}
    assert run_plan(simplify(opened(model, tmp_path)), "portable", inputs)["measured"].shape == (5, 2)


def test_a_bug_of_ours_is_not_blamed_on_the_file(monkeypatch, tmp_path):
    monkeypatch.setattr(ops.Unary, "infer", lambda *_: [][0])
    with pytest.raises(InternalError, match=r"reading .*model.armplan: IndexError"):
        opened(stored("unary"), tmp_path)
