"""The runner that stays behind `Job.load`: one start, large batches, and calls that do not finish."""

import os
import signal
from contextlib import closing

import numpy as np
import pytest

import armplan
from armplan.deploy.resident_runner import ResidentRunner
from armplan_boards import load_board
from support.bundles import assert_right, sample, small_network
from support.planning import make_bundle
from support.relay import Relay
from support.sdk_command import with_runner
from support.ssh_board import USER, ssh_board
from support.stateful_models import onnx_runtime_steps, rows


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with ssh_board(tmp_path_factory.mktemp("board"), native=True) as board:
        yield board


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return make_bundle(small_network(), load_board("local"), tmp_path_factory.mktemp("bundle") / "net").folder


@pytest.fixture(params=["local", "ssh"])
def login(request, board):
    return {} if request.param == "local" else {"host": board.host, "identity": board.key, "accept_host_key": True}


def recorded(bundle, home):
    """A bundle whose runner adds its process number to a file at each start."""
    return with_runner(bundle, home / "recorded", f'echo $$ >> "{home}/starts"; exec "{bundle}/runner" "$@"')


def starts(home):
    return list(map(int, (home / "starts").read_text().split()))


def test_one_runner_serves_every_call_and_ends_with_the_model(network, login, home):
    samples = [sample(seed % 3) for seed in range(200)]  # more than the connection holds, in both directions
    with armplan.Job(recorded(network, home), target=armplan.Target(**login), threads=1).load() as model:
        alone = [model.run(inputs)["features"] for inputs in samples[:3]]
        for index, outputs in enumerate(model.run_many(samples)):
            np.testing.assert_array_equal(outputs["features"], alone[index % 3])
        assert all(layer["seconds"] > 0 for layer in model.profile(samples[0]) if layer["macs"])
    assert_right(alone[2], small_network(), samples[2])
    (process,) = starts(home)
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("kill -ILL $$", "lacks instructions"),
        ("echo no weights >&2; exit 4", "no weights"),
        ("kill -ALRM $$", "--timeout"),
        ("cat > /dev/null", "did not finish within 1 seconds"),
        ("echo hello; cat > /dev/null", "gave no outputs, but 'hello"),
    ],
)
def test_a_failing_runner_is_explained(script, words, network, login, home):
    target = armplan.Target(**login, timeout=1 if "within" in words else 60)
    job = armplan.Job(with_runner(network, home / "bad", script), target=target)
    with job.load() as model, pytest.raises(armplan.BoardError, match=words):
        list(model.run_many([sample()] * 100))


def test_a_call_after_ctrl_c_gets_its_own_results(network, login, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with armplan.Job(network, target=armplan.Target(**login)).load() as model:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(ResidentRunner, "_receive_more", interrupt)
            model.run(sample(1))
        assert_right(model.run(sample(2))["features"], small_network(), sample(2))


def test_a_state_that_is_lost_is_not_taken_for_the_first(model_with_cache, home):
    (file, bundle), steps = model_with_cache, rows(1, 2)
    with armplan.Job(recorded(bundle, home)).load() as model:
        model.run(steps[0])
        os.kill(starts(home)[0], signal.SIGKILL)
        for words in "it was killed", "state on this machine is lost":
            with pytest.raises(armplan.BoardError, match=words):
                model.run(steps[1])
        model.reset()
        expected = onnx_runtime_steps(file, steps[1:], 0)[0]
        np.testing.assert_allclose(model.run(steps[1])["sum"], expected["sum"], atol=1e-5)


def test_a_lost_connection_is_an_error(network, board):
    with closing(Relay(board.port)) as relay:
        target = armplan.Target(f"{USER}@127.0.0.1:{relay.port}", board.key, accept_host_key=True)
        with armplan.Job(network, target=target).load() as model:
            model.run(sample())
            relay.cut_after = relay.sent + 1000
            with pytest.raises(armplan.BoardError, match="was lost"):
                model.run(sample())
