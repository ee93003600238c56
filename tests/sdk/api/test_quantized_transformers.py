"""A small text model, with outlying channels as real ones have, quantized and judged by ONNX Runtime's float result."""

import json
from pathlib import Path

import numpy as np
import pytest

from armplan.data.inputs import read_arrays, write_arrays
from support.onnx_models import model_of, noise, run_onnx_runtime, saved
from support.sdk_command import refusal, report, sdk

WORDS, WIDTH, TOKENS = 600, 64, 12
TEXT = f"""(int64[1, {TOKENS}] ids) => (float[1, {TOKENS}, {WORDS}] logits) {{
    embedded = Gather(table, ids)
    x = LayerNormalization(embedded, ones)
    q = MatMul(x, w_q)
    turned = Transpose<perm=[0, 2, 1]>(x)
    scores = MatMul(q, turned)
    shares = Softmax(scores)
    attended = MatMul(shares, x)
    hidden = MatMul(attended, w_up)
    active = Relu(hidden)
    back = MatMul(active, w_down)
    total = Add(back, embedded)
    normal = LayerNormalization(total, ones)
    tied = Transpose(table)
    logits = MatMul(normal, tied)
}}"""
IDS = np.random.default_rng(0).integers(0, WORDS, (41, 1, TOKENS))


@pytest.fixture
def model(home):
    table = noise(WORDS, WIDTH) * np.where(np.arange(WORDS) % 50, 1, 30).astype(np.float32)[:, None]
    weights = {"w_q": noise(WIDTH, WIDTH) / 64, "w_up": noise(WIDTH, 128) / 8, "w_down": noise(128, WIDTH) / 11}
    write_arrays(home / "samples.npz", {"ids": IDS[1:]})
    write_arrays(home / "one.npz", {"ids": IDS[0]})
    return saved(model_of(TEXT, table=table, ones=np.ones(WIDTH, np.float32), **weights), home)


def error_of(file, original, *target):
    sdk("run", file, *target, "--data", "one.npz", "--save", "out.npz")
    (expected,), actual = run_onnx_runtime(original, {"ids": IDS[0]}).values(), read_arrays(Path("out.npz"))["logits"]
    return np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()


@pytest.mark.parametrize("kind, most_error, most_bytes", [("int8", 0.02, 0.4), ("int4", 0.16, 0.25)])
def test_tokens_get_their_own_scales_and_a_tied_table_is_stored_once(model, home, kind, most_error, most_bytes):
    found = report("quantize", model, "--quantize", kind, "--calibration", "samples.npz", "-o", "small.armplan")
    accuracy = found["accuracy"]
    assert "logits" in accuracy["dynamic_layers"] and accuracy["tables"] == ["embedded"]
    assert bool(accuracy["int4_layers"]) == (kind == "int4")
    assert found["file_bytes"] < most_bytes * model.stat().st_size
    assert error_of("small.armplan", model, "--board", "rpi5", "--emulate") < most_error
    sdk("compile", "small.armplan", "--board", "zynq", "-o", "bundle")
    assert json.loads((home / "bundle/plan.json").read_text())["weights_bytes"] < 1.4 * found["file_bytes"]


def test_static_scales_are_worse_here_and_can_be_asked_for(model):
    errors = {}
    for scales in "auto", "static":
        sdk("quantize", model, "--activations", scales, "--calibration", "samples.npz", "-o", "small.armplan")
        errors[scales] = error_of("small.armplan", model, "--board", "local")
    assert 1.5 * errors["auto"] < errors["static"]


def test_no_samples_are_needed_but_then_nothing_is_measured(model):
    done = sdk("deploy", model, "--quantize", "int8", "--board", "local")
    assert "was not measured" in done.stderr
    assert "needs about 100 real samples" in refusal(2, "quantize", model, "--max-error", 0.1, "-o", "x.armplan")
    words = "--quantize", "int4", "--activations", "static", "--calibration", "samples.npz"
    assert "Leave out --activations static" in refusal(2, "quantize", model, *words, "-o", "x.armplan")
