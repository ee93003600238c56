"""Deployments over SSH that are repeated, undone, cut short, or made to several boards."""

import json
import random
import shutil
import subprocess
from collections import Counter
from contextlib import closing, suppress

import numpy as np
import pytest

import armplan
from armplan_boards import load_board
from armplan_compiler.bundle.check import Stages, prepare_check
from support.bundles import assert_right, sample, small_network
from support.planning import make_bundle
from support.relay import Relay
from support.sdk_command import DIGITS, refusal, report, sdk
from support.ssh_board import USER, ssh_board

GRAPHS = {"old": small_network(1), "new": small_network(2)}


@pytest.fixture(scope="module")
def boards(tmp_path_factory):
    """This machine's own Dropbear, which is quick enough to be interrupted fifty times, and an ARM one."""
    with (
        ssh_board(tmp_path_factory.mktemp("own"), native=True) as own,
        ssh_board(tmp_path_factory.mktemp("arm")) as arm,
    ):
        yield {"native": own, "arm": arm}


@pytest.fixture
def board(boards, request):
    board = boards[getattr(request, "param", "native")]
    shutil.rmtree(board.home / "armplan", ignore_errors=True)
    return board


@pytest.fixture
def bundles(board, home):
    for name, graph in GRAPHS.items():
        check = prepare_check(Stages(graph), sample())
        make_bundle(graph, load_board(board.name), home / name / "net", check)
    return {name: home / name / "net" for name in GRAPHS}


@pytest.fixture
def relay(board):
    with closing(Relay(board.port)) as relay:
        yield relay


def through(relay, board):
    return armplan.Target(f"{USER}@127.0.0.1:{relay.port}", board.key, accept_host_key=True)


def running(board, bundles, home):
    """Which model the board's `current` is: all of its files, and its results."""
    current = (board.home / "armplan/net/current").resolve()
    files = {line.split()[1] for line in (current / ".sums").read_text().splitlines()}
    assert {"runner", "weights.bin", "libplan.so", "plan.json", "armplan_runtime/model.py"} <= files
    (name,) = (
        name
        for name, bundle in bundles.items()
        if all((current / file).read_bytes() == (bundle / file).read_bytes() for file in files)
    )
    sample()["image"].tofile(home / "in")
    emulator = ["qemu-arm", "-cpu", "cortex-a9"] * (board.name == "zynq")
    command = [*emulator, current / "runner", "run", current / "weights.bin", "1", home / "in", home / "out"]
    subprocess.run(command, check=True, capture_output=True)
    assert_right(np.fromfile(home / "out", np.float32).reshape(1, 32, 24, 8), GRAPHS[name], sample())
    return name


@pytest.mark.parametrize(
    ("board", "cuts"),
    [("native", 18), *(pytest.param(board, 50, marks=pytest.mark.slow) for board in ("native", "arm"))],
    indirect=["board"],
)
def test_interruptions_leave_the_old_version_or_the_new(board, cuts, bundles, relay, home):
    jobs = {name: armplan.Job(bundle, target=through(relay, board)) for name, bundle in bundles.items()}
    store, before = board.home / "armplan", home / "before"
    jobs["old"].deploy()
    shutil.copytree(store, before, symlinks=True)
    relay.sent = 0
    jobs["new"].deploy()
    whole, found = relay.sent, Counter()
    for seed in range(cuts):
        shutil.rmtree(store)
        shutil.copytree(before, store, symlinks=True)
        # Most bytes are uploads, so two cuts in three fall among the last few, which check the model and switch to it.
        relay.sent, relay.cut_after = 0, whole - random.Random(seed).randrange(200, (whole, 5000, 700)[seed % 3])
        with suppress(armplan.BoardError):  # a cut during the cleaning up is no failure
            jobs["new"].deploy()
        assert relay.sent >= relay.cut_after
        found[running(board, bundles, home)] += 1
    print(f"after {cuts} cuts within {whole} bytes: {dict(found)}")
    assert found["old"] and found["new"]


def test_a_retry_reuses_and_clears_an_interrupted_upload(board, bundles, relay):
    job = armplan.Job(bundles["old"], target=through(relay, board))
    everything = job.deploy().sent
    shutil.rmtree(board.home / "armplan")
    relay.sent, relay.cut_after = 0, sum(everything.values())
    with pytest.raises(armplan.BoardError, match="was lost"):
        job.deploy()
    relay.cut_after = None
    assert set(job.deploy().sent) < set(everything)
    assert sorted(path.name.split("-")[0] for path in (board.home / "armplan/net").iterdir()) == ["current", "version"]


def test_only_changed_files_travel(board, bundles, relay):
    old, new = (armplan.Job(bundle, target=through(relay, board)) for bundle in bundles.values())
    weights = old.deploy().sent["weights.bin"]
    first, relay.sent = relay.sent, 0
    assert old.deploy().sent == {}
    besides_the_sample = relay.sent - sample()["image"].nbytes
    print(
        f"first {first} bytes, unchanged {relay.sent}, of which not the sample {besides_the_sample}; weights {weights}"
    )
    assert besides_the_sample < weights / 2
    assert {"weights.bin"} <= set(new.deploy().sent) <= {"weights.bin", "runner", "libplan.so", "SHA256SUMS"}
    assert old.deploy().sent == {}


def test_status_rollback_and_remove(board, bundles, home):
    assert "Nothing is deployed" in sdk("status", *board.login).stdout
    assert "nothing is deployed" in refusal(4, "rollback", *board.login)
    for bundle in bundles.values():
        sdk("deploy", bundle, *board.login)
    (before,) = report("status", *board.login)["models"]
    (after,) = report("rollback", *board.login)["models"]
    assert running(board, bundles, home) == "old"
    assert after["current"]["id"] == before["previous"]["id"] != after["previous"]["id"] == before["current"]["id"]
    assert "intact" in sdk("rollback", bundles["old"], *board.login).stdout
    assert running(board, bundles, home) == "new"
    assert before["current"]["backend"] == "cpu"
    (board.home / "armplan/net/current/weights.bin").write_bytes(b"rotten")
    assert "damaged: weights.bin" in sdk("status", *board.login, status=4).stdout

    assert "name the model" in refusal(2, "remove", *board.login)
    assert "Name one of: net" in refusal(4, "remove", "nett", *board.login)
    sdk("remove", "net", *board.login)
    assert not (board.home / "armplan").exists()


def test_a_folder_of_ones_own(board, bundles, home):
    folder = "-it's $(my) folder"
    (home / "armplan.toml").write_text(f'board = "{board.name}"\n[boards.{board.name}]\nfolder = "{folder}"')
    sdk("deploy", bundles["old"], *board.login)
    assert (board.home / folder / "net/current/runner").exists()
    assert report("status", *board.login)["models"][0]["name"] == "net"


def test_several_boards_each_get_a_result(boards, home):
    keys = "".join(f"IdentityFile {board.key}\n" for board in boards.values())
    (home / ".ssh/config").write_text(f"StrictHostKeyChecking accept-new\n{keys}")
    if boards["arm"].name != "zynq":
        pytest.skip("needs the emulated Cortex-A9")
    with ssh_board(home / "second") as second:
        shutil.copy(boards["arm"].home / ".ssh/authorized_keys", second.home / ".ssh")
        hosts = [word for board in (boards["arm"], boards["native"], second) for word in ("--host", board.host)]
        fleet = json.loads(sdk("deploy", DIGITS, "--board", "auto", *hosts, "--json", status=4).stdout)
        assert [outcome["exit_status"] for outcome in fleet["boards"]] == [0, 4, 0]
        assert "not an ARM board" in fleet["boards"][1]["error"]
        assert (second.home / "armplan/digits/current/runner").exists()
        assert "2 of 3 boards" in sdk("remove", DIGITS, *hosts, status=4).stdout
    assert "takes one --host" in refusal(2, "profile", DIGITS, "--board", "zynq", *hosts)
    assert "twice" in refusal(2, "status", *hosts[:2] * 2)
