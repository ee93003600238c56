"""How `sdk eval` drives the runner: few starts, bounded files, and a time limit for each inference."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import armplan
from armplan.deploy import resident_runner, runner
from support.sdk_command import refusal, report, sdk, with_runner, without_runner_modes
from support.ssh_board import ZYNQ, ssh_board

COUNT, CLASSES = 50, 8
RECORD_BYTES = 2 * 4 * CLASSES


@pytest.fixture(autouse=True)
def scores(home):
    """Writes a model that doubles its scores, and samples of which it gets four in five right."""
    model = """<ir_version: 8, opset_import: ["": 13]> double (float[1,8] x) => (float[1,8] y) { y = Add(x, x) }"""
    onnx.save(onnx.parser.parse_model(model), "double.onnx")
    scores = np.random.default_rng(0).random((COUNT, CLASSES), np.float32)
    np.savez("test.npz", x=scores, labels=np.where(np.arange(COUNT) % 5, scores.argmax(1), scores.argmin(1)))
    sdk("compile", "double.onnx", "--board", "local", "-o", "real")
    without_runner_modes("real", home / "restarting", "serve")
    return scores


def logged(home, bundle="restarting"):
    """A bundle whose runner writes down the mode of each start, and the size of its file of inputs."""
    script = f'echo $1 $([ ! -f "$4" ] || wc -c < "$4") >> "{home}/starts"; exec "{home}/real/runner" "$@"'
    return with_runner(bundle, home / "logged", script)


def starts():
    return Path("starts").read_text().splitlines()


def assert_scored(*words):
    (score,) = report("eval", *words, "--data", "test.npz")["scores"]
    assert (score["top1"], score["top5"]) == (0.8, 0.8)


def test_the_runner_stays_for_every_batch(home, monkeypatch):
    monkeypatch.setattr(resident_runner, "MAX_BATCH_BYTES", 20 * RECORD_BYTES)
    assert_scored(logged(home, "real"), "--timeout", 1_000_000)
    assert starts() == ["serve"]


def test_a_runner_that_cannot_stay_starts_once(home):
    assert_scored(logged(home), "--timeout", 1_000_000)
    assert starts() == [f"sequence {COUNT * 32}"]


def test_a_large_set_goes_in_batches(home, monkeypatch):
    monkeypatch.setattr(runner, "MAX_BATCH_BYTES", 20 * RECORD_BYTES)
    assert_scored(logged(home))
    assert starts() == ["sequence 640", "sequence 640", "sequence 320"]


def test_a_runner_without_the_mode_starts_for_each_sample(home):
    bundle = logged(home, without_runner_modes("restarting", home / "released", "sequence"))
    assert_scored(bundle)
    assert starts() == ["run 32"] * COUNT
    assert "once for each sample" in sdk("eval", bundle, "--data", "test.npz", "--limit", 1).stderr


def test_the_timeout_is_for_each_inference(home):
    def paced(name, feed):
        script = f'({feed}) < "$4" | "{home}/real/runner" $1 $2 $3 /dev/stdin $5 $6'
        return with_runner("restarting", home / name, script)

    steady = paced("steady", "for i in 1 2 3 4 5 6; do sleep 0.5; dd bs=32 count=1 2> /dev/null; done; cat")
    assert_scored(steady, "--timeout", 2)
    stalled = paced("stalled", "dd bs=32 count=1 2> /dev/null; sleep 3; cat")
    assert "did not finish within 1 seconds" in refusal(4, "eval", stalled, "--data", "test.npz", "--timeout", 1)


def test_missing_outputs_are_an_error(home):
    bundle = with_runner("restarting", home / "short", f'"{home}/real/runner" "$@"; truncate -s 32 "$5"')
    assert "gave 32 bytes of outputs, not 1600" in refusal(4, "eval", bundle, "--data", "test.npz")


def test_scores_with_nan_count_as_wrong():
    model = """<ir_version: 8, opset_import: ["": 13]> root (float[1,8] x) => (float[1,8] y) { y = Sqrt(x) }"""
    onnx.save(onnx.parser.parse_model(model), "root.onnx")
    np.savez("signed.npz", x=np.float32([[-1] * 8, [1] * 8]), labels=[0, 0])
    done = sdk("eval", "root.onnx", "--data", "signed.npz", "--json")
    assert "1 of the 2 samples hold NaN" in done.stderr
    (score,) = json.loads(done.stdout)["scores"]
    assert (score["top1"], score["top5"]) == (0.5, 0.5)


@pytest.mark.parametrize("run", [lambda model, x: model.run(x), lambda model, x: list(model.run_many([x, x]))])
def test_a_remote_model_warns_once_of_an_infinity(run, recwarn):
    huge = {"x": np.full((1, CLASSES), 3e38, np.float32)}
    with armplan.Job(armplan.Model("double.onnx"), "local").load() as model:
        run(model, huge)
    assert not recwarn, "the reference overflows too"
    with armplan.Job("real").load() as model:
        run(model, huge)
        run(model, huge)
    assert ["NaN or infinity, in 8 values of 'y'" in str(one.message) for one in recwarn] == [True]


def test_run_many_takes_a_generator_that_reuses_its_buffer(scores):
    def samples(buffer):
        for row in scores:
            buffer[:] = row
            yield {"x": buffer}

    with armplan.Job("real").load() as model:
        outputs = [x["y"] for x in model.run_many(samples(np.empty((1, CLASSES), np.float32)))]
        assert list(model.run_many([])) == []
    np.testing.assert_array_equal(np.concatenate(outputs), 2 * scores)


def test_batches_fit_the_memory_of_a_board(home, monkeypatch):
    sizes, run_each = [], runner.Runner.run_each
    monkeypatch.setattr(runner.Runner, "run_each", lambda self, x: sizes.append(len(x)) or run_each(self, x))
    monkeypatch.setattr("armplan.transports.ssh.transport.SshTransport.has_processes", False)  # as on a console
    with ssh_board(home / "board", ZYNQ) as board:
        (board.root / "proc/meminfo").write_text("MemTotal: 64 kB\nMemAvailable: 8 kB\n")
        assert_scored("double.onnx", "--board", "zynq", *board.login)
    assert sum(sizes) == COUNT and 1 < max(sizes) <= 8192 / 4 / RECORD_BYTES
