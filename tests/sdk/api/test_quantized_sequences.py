"""Calibration and its report feed the state back, and follow each sample's lengths."""

import numpy as np
import pytest

import armplan
from armplan.data.inputs import write_arrays
from armplan.data.samples import ArraySamples, SampleFiles
from armplan.data.sequences import join_steps
from armplan.listener import SILENT
from armplan_compiler.ir import reference
from armplan_compiler.ir.signature import tensors_of
from armplan_compiler.quantizer import sequences
from armplan_compiler.quantizer.samples import split
from support.onnx_models import model_of, noise, run_onnx_runtime, saved
from support.sdk_command import refusal, report
from support.stateful_models import CACHE_FLAGS, CACHE_OPTIONS, WEIGHTS, onnx_runtime_steps, rows

INTEGRATOR = """(float[1,8] x, float[1,8] h) => (float[1,8] y, float[1,8] next_h) {
    kept = MatMul(h, decay)
    next_h = Add(kept, x)
    y = MatMul(next_h, w)
}"""


def relative_error(found, expected):
    found, expected = (np.concatenate([step["y"] for step in steps]) for steps in (found, expected))
    return np.sqrt(np.mean((found - expected) ** 2)) / expected.std()


def test_the_ranges_cover_the_state_and_the_report_carries_its_error(home):
    """The state grows to ten times any input, so ranges from a zero state would clip nearly all of it."""
    file = saved(model_of(INTEGRATOR, decay=np.eye(8, dtype=np.float32) * 0.95, w=np.linalg.qr(WEIGHTS)[0]), home)
    steps = [{"x": np.float32([np.sin(step / 15 + np.arange(8))])} for step in range(100)]
    write_arrays("steps.npz", join_steps(steps))
    options = "--state", "h=next_h", "--calibration", "steps.npz"
    accuracy = report("quantize", file, *options, "-o", "int8.armplan")["accuracy"]
    found = list(reference.run_sequence(armplan.Model("int8.armplan").graph(), steps))
    expected = onnx_runtime_steps(file, steps, 1)
    assert accuracy["integer_macs_share"] == 1 and relative_error(found, expected) < 0.05
    held_out = split(100)[1]
    measured = relative_error([found[i] for i in held_out], [expected[i] for i in held_out])
    assert accuracy["outputs"][0]["error"] == pytest.approx(measured, rel=0.01)

    deployed = report(
        "deploy", file, *options, "--quantize", "int8", "--board", "local", "--data", "steps.npz", "--sequence"
    )
    assert deployed["checked_steps"] == 64 and deployed["float_checks"]


def test_each_file_of_a_folder_is_a_sequence(model_with_cache, home):
    file, folder = model_with_cache[0], home / "sequences"
    folder.mkdir()
    for number in range(8):
        steps = [{"x": np.roll(step["x"], number, 1)} for step in rows(3, 1, 2, 1 + number % 3)]
        write_arrays(folder / f"{number}.npz", join_steps(steps))
    options = file, *CACHE_FLAGS, "-o", "int8.armplan", "--calibration"
    accuracy = report("quantize", *options, folder, "--auto-float", "--max-error", 0.05)["accuracy"]
    assert (accuracy["calibration_samples"] + accuracy["held_out_samples"], accuracy["integer_macs_share"]) == (32, 1)
    with armplan.Job(armplan.Model("int8.armplan"), "local").load() as model:
        assert 0 < relative_error(list(model.run_many(steps)), onnx_runtime_steps(file, steps, 0)) < 0.03
        assert model.state_length("past") == 8

    write_arrays("long.npz", join_steps(rows(*[1] * 12)))
    assert "at step 10: the state is full" in refusal(2, "quantize", *options, "long.npz")


@pytest.mark.parametrize("memory", [0, 100, 10**6])
def test_the_state_is_the_same_whether_kept_or_computed_again(model_with_cache, monkeypatch, memory):
    monkeypatch.setattr(sequences, "MEMORY", memory)
    graph = armplan.Model(model_with_cache[0], options=CACHE_OPTIONS).graph()
    parts = [
        ArraySamples(join_steps(rows(*x)), tensors_of(graph, graph.inputs), None, SILENT)
        for x in ((1, 2, 3, 1), (3, 1, 1))
    ]
    samples = sequences.with_carried_state(graph, SampleFiles(parts))
    for indices in [1, 3, 6], [0, 2, 4, 5], range(7):
        assert [len(step["h"]) for step in samples.read(indices)] == [[0, 1, 3, 6, 0, 3, 4][i] for i in indices]


def test_samples_of_different_lengths(home):
    text = """(float[1,n,8] x) => (float[1,n,8] y, float[1,1,8] mean) {
        first = MatMul(x, w)
        positive = Relu(first)
        second = MatMul(positive, w)
        sum = Add(second, first)
        y = MatMul(sum, w)
        mean = ReduceMean <axes = [1]> (y)
    }"""
    file = saved(model_of(text, w=WEIGHTS), home)
    options = file, "--dim", "n=1..40", "-o", "int8.armplan", "--calibration", "samples.npz"
    write_arrays("samples.npz", {"x": noise(30, 5, 8)})
    assert report("quantize", *options)["accuracy"]["held_out_samples"] == 6
    write_arrays("samples.npz", join_steps([{"x": noise(1, n, 8)} for n in range(1, 31)]))
    assert report("quantize", *options)["accuracy"]["integer_macs_share"] == 1
    job, sample = armplan.Job(armplan.Model("int8.armplan"), "local"), {"x": noise(1, 37, 8)}
    assert relative_error([job.run(sample).outputs], [run_onnx_runtime(file, sample)]) < 0.05
    assert job.deploy(sample).checked_steps == 3

    write_arrays("samples.npz", {"x[0]": noise(1, 3, 8), "x[1]": noise(1, 3, 7)})
    assert "'x[1]' in samples.npz must be" in refusal(2, "quantize", *options)
    write_arrays("samples.npz", {"x": noise(30, 41, 8)})
    assert "takes n=1..40" in refusal(2, "quantize", *options)

    options = [word.replace("n=1..", "n=0..") for word in map(str, options)]
    write_arrays("samples.npz", join_steps([{"x": noise(1, n % 4, 8)} for n in range(20)]))
    assert report("quantize", *options)["accuracy"]["outputs"][0]["error"] < 0.1
    write_arrays("samples.npz", {f"x[{n}]": noise(1, 0, 8) for n in range(20)})
    assert "is empty on the calibration data" in refusal(2, "quantize", *options)


def test_what_follows_a_length_that_the_data_decides_stays_in_float(home):
    text = """(float[50,8] x) => (float[kept,8] y) {
        features = MatMul(x, w)
        scores = ReduceMax <axes = [1], keepdims = 0> (features)
        found = Greater(scores, threshold)
        chosen = Compress <axis = 0> (features, found)
        y = MatMul(chosen, w)
    }"""
    file = saved(model_of(text, w=WEIGHTS, threshold=np.float32(2)), home)
    samples = noise(40, 50, 8)
    samples[::7] = 0
    write_arrays("samples.npz", {"x": samples})
    write_arrays("sample.npz", {"x": samples[1]})
    accuracy = report("quantize", file, "--calibration", "samples.npz", "-o", "int8.armplan")["accuracy"]
    assert accuracy["integer_macs_share"] == 0.5 and 0 < accuracy["outputs"][0]["error"] < 0.03
    options = "--quantize", "int8", "--calibration", "samples.npz", "--data", "sample.npz"
    assert not report("deploy", file, *options, "--board", "local")["float_checks"]
