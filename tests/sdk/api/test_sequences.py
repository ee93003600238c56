"""`run --sequence` carries the state from step to step, at each step's own lengths."""

import numpy as np
import pytest

import armplan
from armplan.data.inputs import read_arrays, write_arrays
from armplan.data.sequences import join_steps
from armplan.deploy.runner import Runner
from support.sdk_command import refusal, sdk
from support.stateful_models import onnx_runtime_steps, rows


def test_steps_of_one_length_are_stacked(model_with_cache):
    file, bundle = model_with_cache
    write_arrays("in.npz", {"x": np.stack([step["x"] for step in rows(2, 2, 2)])})
    assert "first of 3 steps" in sdk("run", bundle, "--sequence", "--data", "in.npz", "--save", "out.npz").stdout
    expected = onnx_runtime_steps(file, rows(2, 2, 2), 0)
    for name in "y", "sum":
        np.testing.assert_allclose(np.load("out.npz")[name], [step[name] for step in expected], atol=1e-5)


def test_steps_of_different_lengths_have_an_array_each(model_with_cache, home):
    file, bundle = model_with_cache
    write_arrays("in.npz", {f"x[{index}]": step["x"] for index, step in enumerate(rows(3, 1))})
    sdk("run", bundle, "--sequence", "--data", "in.npz", "--save", "out.npz")
    saved, expected = read_arrays(home / "out.npz"), onnx_runtime_steps(file, rows(3, 1), 0)
    assert {name: array.shape for name, array in saved.items()} == {"y[0]": (3, 8), "y[1]": (1, 8), "sum": (2, 1, 8)}
    np.testing.assert_allclose(saved["y[1]"], expected[1]["y"], atol=1e-5)
    np.testing.assert_equal(armplan.Job(bundle).run(rows(3, 1), sequence=True).outputs, saved)


def test_a_long_sequence_goes_in_batches_that_the_board_has_room_for(model_with_cache, monkeypatch):
    file, bundle = model_with_cache
    steps, sizes, send = rows(1, 3, 2, 1, 2), [], Runner.send_inputs
    monkeypatch.setattr("armplan.deploy.runner.MAX_BATCH_BYTES", 500)
    monkeypatch.setattr(Runner, "send_inputs", lambda self, *x: sizes.append(len(x)) or send(self, *x))
    sums = armplan.Job(bundle).run(steps, sequence=True).outputs["sum"]
    np.testing.assert_allclose(sums, [step["sum"] for step in onnx_runtime_steps(file, steps, 0)], atol=1e-5)
    assert sizes == [2, 2, 1]


def test_a_steps_key_never_replaces_another_output():
    steps = [{"y": np.zeros(size), "y[0]": np.ones(1)} for size in (1, 2)]
    assert list(join_steps(steps)) == ["y[0]", "y[1]", "y[0][0]", "y[0][1]"]


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        (join_steps(rows(3, 3, 3, 3)), "step 3: the state is full"),
        (join_steps(rows(1, 4)), "step 1: axis 0 of the input 'x' has the length 4, but the plan takes new=1..3"),
        (rows(2)[0], "one more axis in front"),
        ({"x": np.zeros((0, 1, 8), np.float32)}, "no steps"),
        ({"x[0]": rows(1)[0]["x"], "x[2]": rows(1)[0]["x"]}, "'x[2]' does not follow on"),
        ({"x[0]": rows(1)[0]["x"], "x[1]": np.zeros((1, 8))}, "step 1: the data does not fit"),
    ],
)
def test_a_sequence_that_does_not_fit_is_a_usage_error(model_with_cache, arrays, words):
    write_arrays("in.npz", arrays)
    assert words in refusal(2, "run", model_with_cache[1], "--sequence", "--data", "in.npz")
