"""A remote model keeps its state on the board, and behaves as the board's own Model does."""

from contextlib import ExitStack

import numpy as np
import pytest

import armplan
import armplan_runtime
from armplan.data.inputs import write_arrays
from armplan.deploy.runner import Runner
from armplan.transports.local import LocalTransport
from armplan_runtime import InputError, StateFullError
from support.onnx_models import model_of, saved
from support.sdk_command import report, without_runner_modes
from support.serial_board import serial_board
from support.ssh_board import ssh_board
from support.stateful_models import CACHE_OPTIONS, onnx_runtime_steps, rows


@pytest.fixture
def restarting(model_with_cache, home):
    """A bundle that runs as any does over a console: with a start for each call, and its state in a file."""
    return without_runner_modes(model_with_cache[1], home / "restarting", "serve")


@pytest.fixture(params=["resident", "restarting"])
def bundle(request, model_with_cache, restarting):
    return restarting if request.param == "restarting" else model_with_cache[1]


def assert_close(found, expected):
    for outputs, wanted in zip(found, expected, strict=True):
        for name, array in wanted.items():
            np.testing.assert_allclose(outputs[name], array, atol=1e-5, strict=True)


@pytest.mark.parametrize("transport", ["local", "ssh", "serial"])
def test_the_state_lasts_from_call_to_call(transport, model_with_cache, home):
    file, bundle = model_with_cache
    steps, job = rows(3, 3, 3, 1), armplan.Job(bundle)
    expected = onnx_runtime_steps(file, steps, 0)
    with ExitStack() as stack:
        if transport != "local":
            board = stack.enter_context((ssh_board if transport == "ssh" else serial_board)(home / "board"))
            login = (
                armplan.Target(host=board.host, identity=board.key, accept_host_key=True)
                if transport == "ssh"
                else armplan.Target(serial=board.device)
            )
            job = armplan.Job(armplan.Model(file, options=CACHE_OPTIONS), board.name, login)
        model = stack.enter_context(job.load())
        assert_close([model.run(steps[0]), *model.run_many(steps[1:3])], expected[:3])
        with pytest.raises(StateFullError, match=r"to 11, but the plan has past=0\.\.10"):
            model.run(rows(2)[0])
        assert model.state_length("past") == 9
        assert_close([model.run(steps[3])], expected[3:])
        model.reset()
        assert model.state_length("past") == 0
        assert_close([model.run(steps[0])], expected[:1])


def test_a_state_that_the_board_cannot_keep_is_refused(restarting, monkeypatch):
    monkeypatch.setattr("armplan.api.session.Runner", lambda *arguments: Runner(*arguments[:-1], spare_bytes=500))
    with armplan.Job(restarting).load() as model:
        assert model.run_many(rows(1, 1), independent=True)
        with pytest.raises(armplan.BoardError, match=r"keeping the state between calls needs .* has 0.5 KB"):
            model.run(rows(1)[0])


def test_the_errors_and_members_are_the_bindings(bundle):
    here = armplan_runtime.Model(bundle)
    with armplan.Job(bundle).load() as remote:
        for member in "inputs", "outputs", "state", "input_axes", "output_axes":
            assert getattr(remote, member) == getattr(here, member)
        for call, argument in [
            ("run", rows(4)[0]), ("run", rows(9000)[0]), ("run", rows(0)[0]), ("profile", rows(4)[0]),
            ("state_length", "new"), ("run", {"x": np.zeros((1, 7), np.float32)}),
        ]:  # fmt: skip
            with pytest.raises((InputError, KeyError)) as on_board:
                getattr(here, call)(argument)
            with pytest.raises(on_board.type) as on_laptop:
                getattr(remote, call)(argument)
            assert repr(on_laptop.value) == repr(on_board.value)
        for model in here, remote:
            model.profile(rows(2)[0])
        assert_close([remote.run(rows(1)[0])], [here.run(rows(1)[0])])
        assert remote.state_length("past") == 3


def test_a_batch_gives_the_results_before_its_refused_sample(model_with_cache, bundle):
    file, steps, found = model_with_cache[0], rows(3, 3, 3, 3, 1), []
    with armplan.Job(bundle).load() as model:
        with pytest.raises(StateFullError):
            found.extend(model.run_many(steps))
        assert_close(found, onnx_runtime_steps(file, steps[:3], 0))
        alone = [onnx_runtime_steps(file, [step], 0)[0] for step in steps]
        assert_close(model.run_many(steps, independent=True), alone)
        assert model.state_length("past") == 9
        assert_close([model.run(steps[4])], onnx_runtime_steps(file, [*steps[:3], steps[4]], 0)[3:])


def test_a_call_whose_results_are_lost_leaves_the_state_in_its_file(model_with_cache, restarting, monkeypatch):
    file, steps = model_with_cache[0], rows(1, 2)
    with armplan.Job(restarting).load() as model:
        model.run(steps[0])
        with monkeypatch.context() as patch, pytest.raises(armplan.BoardError):
            patch.setattr(LocalTransport, "fetch", lambda self, path: b"")
            model.run(steps[1])
        assert_close([model.run(steps[1])], onnx_runtime_steps(file, steps, 0)[1:])


def test_eval_starts_each_sample_from_the_first_state(home):
    text = "(float[1,3] x, float[1,3] h) => (float[1,3] y, float[1,3] next_h) { y = Add(x, h) next_h = Add(y, y) }"
    labels = np.arange(6) % 3
    write_arrays("data.npz", {"x": np.eye(3, dtype=np.float32)[labels], "labels": labels})
    scores = report("eval", saved(model_of(text), home), "--state", "h=next_h", "--data", "data.npz")["scores"]
    assert scores[0]["top1"] == 1


def test_a_model_without_inputs_moves_on_too(home):
    text = "(float[2] h) => (float[2] y, float[2] next_h) { y = Cos(h) next_h = Add(h, y) }"
    model = armplan.Model(saved(model_of(text), home), options=armplan.ModelOptions(state={"h": "next_h"}))
    job = armplan.Job(model, "local")
    assert job.deploy().checked_steps == 4
    with job.load() as remote:
        np.testing.assert_allclose([step["y"][0] for step in remote.run_many([{}, {}])], [1, np.cos(1)], atol=1e-6)
