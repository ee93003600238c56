"""`bench`, `profile` and `deploy` time every run at the same lengths, and say which."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from armplan.board.python import python_use
from armplan.data.inputs import write_arrays
from armplan.data.sequences import join_steps
from armplan_compiler.bundle.manifest import Bundle
from armplan_runtime import Model
from support.sdk_command import refusal, report, sdk
from support.stateful_models import MASKED_CACHE, MASKED_CACHE_FLAGS, rows, save_model


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """Its mask is as long as the cache and the new rows together."""
    folder = tmp_path_factory.mktemp("masked")
    file = save_model(MASKED_CACHE, folder / "masked.onnx")
    sdk("compile", file, *MASKED_CACHE_FLAGS, "--board", "local", "-o", folder / "bundle")
    return folder / "bundle"


def test_without_data_the_cache_is_as_full_as_a_run_allows(masked):
    benchmark = report("bench", masked, "--runs", 30)
    assert (benchmark["lengths"], benchmark["latency"]["runs"]) == ({"new": 1, "past": 9}, 30)
    assert "at new=1, past=9, in ms" in sdk("bench", masked).stdout
    assert "runs at new=1, past=9:" in sdk("deploy", masked).stdout


def test_data_sets_the_lengths(model_with_cache, masked):
    write_arrays("two.npz", rows(2)[0])
    write_arrays("steps.npz", join_steps(rows(3, 1, 2)))
    write_arrays("masked.npz", rows(2)[0] | {"mask": np.ones((7, 1), np.float32)})
    assert report("bench", model_with_cache[1], "--data", "two.npz")["lengths"] == {"new": 2, "past": 8}
    assert report("bench", model_with_cache[1], "--data", "steps.npz", "--sequence")["lengths"] == {"new": 2, "past": 4}
    assert report("bench", masked, "--data", "masked.npz")["lengths"] == {"new": 2, "past": 5}
    assert "with past=0, new=2 it must have the length 2, not 7" in refusal(2, "run", masked, "--data", "masked.npz")


def test_a_profile_has_the_shapes_and_macs_of_the_timed_lengths(model_with_cache, home):
    bundle = model_with_cache[1]
    write_arrays("two.npz", rows(2)[0])
    files = "--save", "two.json", "--html", "page.html", "--trace", "trace.json"
    assert "runs at new=2, past=8 on" in sdk("profile", bundle, "--data", "two.npz", *files).stdout
    profile = json.loads((home / "two.json").read_text())
    (product,) = (layer for layer in profile["layers"] if layer["macs"])
    assert (profile["macs"], product["macs"], np.prod(product["shape"])) == (2 * 8 * 8, 2 * 8 * 8, 2 * 8)
    assert "<dt>Length: past</dt><dd>8</dd>" in (home / "page.html").read_text()
    assert '"past": 8' in (home / "trace.json").read_text()

    sdk("profile", bundle, "--save", "one.json")
    shutil.copy("one.json", "same.json")
    assert not report("compare", "one.json", "same.json")["warnings"]
    shown = sdk("compare", "one.json", "two.json").stdout
    assert "two.json was timed at other lengths: new=2, past=8, where one.json has new=1, past=9" in shown
    assert "another model" not in shown


def test_the_lines_that_deploy_prints_have_lengths_that_agree(masked):
    bundle = Bundle.open(masked)
    program = python_use(SimpleNamespace(python=None), str(masked), bundle.inputs, bundle.rules).program
    exec("\n".join(program.splitlines()[-2:]), names := {"np": np, "Model": Model})
    assert names["model"].state_length("past") == 1
