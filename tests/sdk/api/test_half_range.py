"""Values that do not fit float16, as the commands meet them."""

import numpy as np
import pytest

from support.onnx_models import model_of, noise, run_onnx_runtime, saved
from support.sdk_command import sdk

HALF = ("--board", "rpi5", "--precision", "fp16")


@pytest.fixture
def model(home):
    """On 16-bit audio its first layer overflows float16, and its last does not."""
    text = """(float[1, 32] x) => (float[1, 8] y) {
        [loud] sums = MatMul(x, first)
        squashed = Softsign(sums)
        [quiet] y = MatMul(squashed, second)
    }"""
    np.savez("audio.npz", x=noise(1, 32) * 12000)
    np.savez("samples.npz", x=noise(100, 32) * 12000)
    return saved(model_of(text, first=noise(32, 16) * 4, second=noise(16, 8)), home)


def test_run_keeps_the_layers_that_overflow_on_its_data_in_float32(model):
    said = sdk("run", model, *HALF, "--emulate", "--data", "audio.npz", "--save", "out.npz").stderr
    assert "stay in float32: 'loud'\n" in said and "NaN" not in said
    expected = run_onnx_runtime(model, dict(np.load("audio.npz")))["y"]
    assert 0 < np.abs(np.load("out.npz")["y"] - expected).max() < 0.01 * np.abs(expected).max()


def test_calibration_data_finds_them_too(model):
    assert "stay in float32: 'loud'\n" in sdk("compile", model, *HALF, "--calibration", "samples.npz", "-o", "b").stderr


def test_a_bundle_that_overflows_warns(model):
    assert "float32" not in sdk("compile", model, *HALF, "-o", "bundle").stderr
    assert "NaN or infinity, in 8 values of 'y'" in sdk("run", "bundle", "--emulate", "--data", "audio.npz").stderr


def test_run_warns_only_of_what_the_reference_does_not_give(home, monkeypatch):
    model = saved(model_of("(float[3] x) => (float[3] y) { y = Log(x) }"), home)
    np.savez("x.npz", x=np.float32([-1, 0, 1]))
    run = ("run", model, "--board", "local", "--data", "x.npz")
    assert "NaN" not in sdk(*run).stderr
    monkeypatch.setattr(
        "armplan.deploy.runner.Runner._output_records", lambda *_: [{"y": np.float32([np.nan, -np.inf, np.nan])}]
    )
    assert "NaN or infinity, in 1 value of 'y'. The host's reference does not give them" in sdk(*run).stderr
