"""`--backend` together with other options and commands, on Oclgrind."""

import numpy as np
import pytest

from support.onnx_models import model_of, noise, saved
from support.opencl_drivers import offering
from support.sdk_command import DIGITS, SEVEN, refusal, report, sdk


@pytest.fixture(autouse=True)
def oclgrind(home, monkeypatch):
    for name, value in offering("oclgrind", home).items():
        monkeypatch.setenv(name, value)


def test_all_from_the_settings_with_a_sweep_and_half_precision(home):
    model = saved(model_of("(float[1,4,2,2] x) => (float[1,4,2,2] y) { y = Conv(x, w) }", w=noise(4, 4, 1, 1)), home)
    (home / "armplan.toml").write_text('board = "local"\nbackend = "all"\nprecision = "fp16"')
    done = sdk("bench", model, "--runs", 1, "--sweep", "--threads", 2, "--save", "both.json")
    rows = [row.split() for row in done.stdout.splitlines()[2:6]]
    assert [(row[0], row[-2]) for row in rows] == [("cpu", "1"), ("cpu", "2"), ("opencl", "1"), ("opencl", "2")]
    assert "so it is timed in float32" in done.stderr
    assert [one["conditions"]["backend"] for one in report("compare", "both.json")["results"]] == ["cpu", "opencl"]
    assert "only `sdk bench`" in refusal(2, "deploy", model)


def test_eval_runs_the_model_beside_on_the_same_backend_and_board(bundle_for):
    np.savez("labelled.npz", image=np.load(SEVEN)["image"], labels=[7])
    beside = "--beside", DIGITS, "--data", "labelled.npz"
    done = sdk("eval", DIGITS, *beside, "--backend", "opencl")
    assert done.stderr.count("Note: the OpenCL device is Oclgrind") == done.stdout.count("100.00%  100.00%") == 2
    assert [score["top1"] for score in report("eval", bundle_for("local"), *beside)["scores"]] == [1, 1]
