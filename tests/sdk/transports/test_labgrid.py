"""Boards behind a real labgrid coordinator and exporter: one over SSH, and one over a serial port."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest

from armplan import BoardError, Device, Job, Listener, Target
from armplan.data.inputs import read_arrays
from support.farm import SER2NET, coordinator, exporter, wait_until
from support.sdk_command import SEVEN, refusal, report, sdk, with_runner, with_wrong_answer
from support.serial_board import serial_board
from support.ssh_board import PASSWORD, USER, ssh_board

ME, ALICE = "laptop/me", "desk/alice"
NETWORK, CONSOLE = "zed-net", "zed-uart"
TRUST = "--accept-host-key"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:serial.rfc2217")


@pytest.fixture(scope="module")
def lab(tmp_path_factory, request):
    if not SER2NET:
        (pytest.fail if request.config.getoption("--require-ser2net") else pytest.skip)("ser2net is not installed")
    folder = tmp_path_factory.mktemp("lab")
    with ExitStack() as stack:
        network, console = (stack.enter_context(board(folder / board.__name__)) for board in (ssh_board, serial_board))
        farm = stack.enter_context(coordinator(folder))
        service = {"address": "127.0.0.1", "port": network.port, "username": USER, "password": PASSWORD}
        groups = {
            "net": {"NetworkService": service},
            "uart": {"RawSerialPort": {"port": console.device}},
            "pair": {
                "first": {"cls": "NetworkService", **service, "address": "fe80::1%lo"},
                "second": {"cls": "NetworkService", **service},
            },
        }
        stack.enter_context(exporter(farm, folder, groups))
        farm.add_place(NETWORK, "net", board="zed", link="ssh")
        farm.add_place(CONSOLE, "uart", board="zed", link="serial")
        farm.add_place("pair", "pair")
        farm.add_place("both", "net", "uart")
        farm.add_place("unplugged", "absent")
        farm.call("AddPlaceAlias", placename=NETWORK, alias="favourite")
        yield SimpleNamespace(farm=farm, network=network, console=console)


@pytest.fixture
def farm(lab, monkeypatch):
    """Every test must leave no place acquired, and no reservation."""
    for name in [name for name in os.environ if name.startswith("LG_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LG_COORDINATOR", lab.farm.address)
    monkeypatch.setenv("LG_HOSTNAME", "laptop")
    monkeypatch.setenv("LG_USERNAME", "me")
    yield lab.farm
    assert lab.farm.holders() == {} and lab.farm.reservations() == []


@pytest.fixture
def bundle(lab, bundle_for):
    return bundle_for(lab.network.name)


class Transcript(Listener):
    def __init__(self):
        self.lines = []
        self.step = self.notice = self.warn = self.lines.append


@contextmanager
def acquired(farm, place, user):
    farm.call("AcquirePlace", user, placename=place)
    try:
        yield
    finally:
        farm.call("ReleasePlace", placename=place)


@contextmanager
def started(*words):
    """The `sdk` command, in a process group of its own, as a terminal runs it."""
    command = ["env", "--default-signal=INT", sys.executable, "-m", "armplan", *map(str, words)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, process_group=0, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def line_with(text, process):
    return next(line for line in process.stderr if text in line)


@pytest.mark.parametrize("place", [NETWORK, CONSOLE])
def test_deploy_and_bench(lab, farm, bundle, place):
    board = lab.network if place == NETWORK else lab.console
    deployed = report("deploy", bundle, "--place", place, TRUST)
    assert deployed["conditions"]["target"] == place and farm.is_idle()
    assert (board.home / "armplan/digits/current/runner").read_bytes() == (bundle / "runner").read_bytes()
    result = sdk("bench", bundle, "--place", place, "--runs", 3, "--warmups", 0, "--json")
    timed = json.loads(result.stdout)
    assert "taken away" not in result.stderr
    assert timed["conditions"]["target"] == place and timed["latency"]["runs"] == 3


def test_tags_in_the_settings_take_the_place_that_is_free(farm, home, monkeypatch):
    monkeypatch.delenv("LG_COORDINATOR")
    table = f'place = " board = zed "\ncoordinator = "{farm.address}"\nwait = 0\naccept-host-key = true'
    (home / "armplan.toml").write_text(f"[boards.auto]\n{table}\n")
    with acquired(farm, CONSOLE, ALICE):
        assert report("status")["target"] == NETWORK
        busy = refusal(4, "status", "--place", "board=zed,link=serial")
    assert f"did not become free within 0 seconds: {CONSOLE} is held by {ALICE}." in busy


def test_two_commands_take_turns_in_the_order_that_they_came(farm, bundle):
    target = Target(place="favourite", accept_host_key=True)
    with ExitStack() as stack:
        with Job(bundle, target=target).load() as model:
            holders = farm.holders()
            second = stack.enter_context(started("status", "--place", NETWORK))
            assert f"{NETWORK} is held by {holders[NETWORK]}" in line_with("Waiting", second)
            third = stack.enter_context(started("status", "--place", "link=ssh"))
            assert "1 ahead in the queue" in line_with("Waiting", third)
            assert model.run(read_arrays(SEVEN))["probabilities"].argmax() == 7
            assert farm.holders() == holders and second.poll() is None
        assert f"armplan-{second.pid}-" in line_with("held by", third)
        assert (second.wait(), third.wait()) == (0, 0)


def test_failures_release_the_place(farm, bundle, home):
    wrong = with_wrong_answer(bundle, home / "wrong")
    sdk("deploy", wrong, "--place", NETWORK, TRUST, status=5)
    assert farm.is_idle()
    assert "nobody@127.0.0.1" in refusal(4, "status", "--place", f"nobody@{NETWORK}") and farm.is_idle()
    assert "its exporter is running" in refusal(4, "status", "--place", "unplugged")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_a_signal_during_a_run_releases_the_place(lab, farm, bundle, home, number):
    sign = lab.network.home / number.name
    stuck = with_runner(bundle, home / "stuck", f': > "$HOME/{sign.name}"; sleep 20')
    with started("bench", stuck, "--place", NETWORK, TRUST) as command:
        wait_until(sign.exists)
        assert list(farm.holders()) == [NETWORK]
        os.killpg(command.pid, number)
        if number == signal.SIGINT:
            assert command.wait() == 130 and farm.is_idle()
        wait_until(farm.is_idle)


def test_ctrl_c_with_several_places_releases_one_and_leaves_the_queue_of_the_other(lab, farm, bundle, home):
    sign = lab.network.home / "several"
    stuck = with_runner(bundle, home / "several", f': > "$HOME/{sign.name}"; sleep 20')
    places = "--place", NETWORK, "--place", CONSOLE
    with acquired(farm, CONSOLE, ALICE), started("deploy", stuck, *places, TRUST) as command:
        assert line_with(f"held by {ALICE}", command).startswith(f"{CONSOLE}: Waiting")
        wait_until(sign.exists)
        assert len(farm.holders()) == 2 and len(farm.reservations()) == 1
        os.killpg(command.pid, signal.SIGINT)
        assert command.wait() == 130 and not farm.reservations() and farm.holders() == {CONSOLE: ALICE}


def test_a_held_place_stays_held_and_its_commands_take_turns(farm):
    with acquired(farm, NETWORK, ME):
        result = sdk("status", "--place", "board=zed", TRUST)
        assert f"you already hold {NETWORK}" in result.stderr and farm.holders() == {NETWORK: ME}
        with Target(place=NETWORK).held():
            assert "in use by another command of yours" in refusal(4, "status", "--place", NETWORK, "--wait", 0)
        assert farm.holders() == {NETWORK: ME}
    with acquired(farm, NETWORK, ALICE):
        farm.call("AllowPlace", placename=NETWORK, user=ME)
        with Target(place=NETWORK, wait=0).held():
            assert not farm.reservations()
        assert farm.holders() == {NETWORK: ALICE}


def test_a_place_that_was_taken_away_is_left_to_its_new_holder(farm):
    transcript = Transcript()
    with ExitStack() as later:
        with Target(place=NETWORK).held(transcript):
            farm.call("ReleasePlace", placename=NETWORK)
            later.enter_context(acquired(farm, NETWORK, ALICE))
        assert "was taken away" in transcript.lines[-1] and farm.holders() == {NETWORK: ALICE}


def test_host_keys_are_verified(farm, home):
    with Target(place=NETWORK).held() as target:
        holders = farm.holders()
        with pytest.raises(BoardError, match="is not known"):
            Device(target).status()
        assert farm.holders() == holders
    sdk("status", "--place", NETWORK, TRUST)
    known = home / ".ssh/known_hosts"
    known.write_text(known.read_text().rpartition(" ")[0] + " AAAA\n")
    assert "has changed" in refusal(4, "status", "--place", NETWORK, TRUST)


def test_choosing_a_resource(farm):
    assert f"the host key of {USER}@127.0.0.1" in refusal(4, "status", "--place", "both")
    assert "first (NetworkService), second (NetworkService)" in refusal(2, "status", "--place", "pair")
    assert "bound to an interface" in refusal(4, "status", "--place", "pair", "--resource", "first")
    assert f"the host key of {USER}@127.0.0.1" in refusal(4, "status", "--place", "pair", "--resource", "second")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--place", "zed-ne"], f"Did you mean '{NETWORK}'?"),
        (["--place", "board=pi"], "The tags in use are: board=zed, link=serial, link=ssh."),
        (["--place", "board=zed,fast"], "tags such as board=zynq,site=lab"),
        (["--place", "board=zed,board=pi"], "gives a tag twice"),
        (["--place", ""], "takes a place's name"),
        (["--place", NETWORK, "--wait", -1], "0 seconds or more"),
        (["--place", NETWORK, "--serial", "/dev/null"], "--serial and --place are two different targets"),
        (["--place", NETWORK, "--coordinator", "127.0.0.1:port"], "must be HOST[:PORT]"),
    ],
)
def test_mistakes(farm, words, message):
    assert message in refusal(2, "status", *words)


def test_without_a_coordinator_or_labgrid(farm, home, monkeypatch):
    with coordinator(home) as stopped:
        pass
    assert "no labgrid coordinator answers" in refusal(
        4, "status", "--place", NETWORK, "--coordinator", stopped.address
    )
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "labgrid", None)
        assert "pip install labgrid" in refusal(2, "status", "--place", NETWORK)
    monkeypatch.delenv("LG_COORDINATOR")
    assert "set LG_COORDINATOR" in refusal(2, "status", "--place", NETWORK)
    (home / "armplan.toml").write_text('[boards.auto]\nplace = "a"\nserial = "b"\n')
    assert "has a place, and also" in refusal(2, "status")


@pytest.mark.slow
def test_a_coordinator_that_is_gone_at_the_end_gives_a_warning(lab, farm, home):
    transcript, service = Transcript(), {"address": "127.0.0.1", "port": lab.network.port, "username": USER}
    with ExitStack() as held:
        with coordinator(home) as other, exporter(other, home, {"net": {"NetworkService": service}}):
            other.add_place("lost", "net")
            held.enter_context(Target(place="lost", coordinator=other.address).held(transcript))
        assert "release" not in transcript.lines[-1]
    assert "does not answer. Run `labgrid-client -p lost release`" in transcript.lines[-1]


@pytest.mark.slow
def test_a_farm_behind_an_ssh_gateway(lab, farm, home, monkeypatch):
    service = {"address": "127.0.0.1", "port": lab.network.port, "username": USER, "password": PASSWORD}
    groups = {"far-net": {"NetworkService": service}, "far-uart": {"RawSerialPort": {"port": lab.console.device}}}
    with (
        ssh_board(home / "gateway", openssh=["LogLevel DEBUG"]) as gateway,
        exporter(farm, home, groups, "--isolated"),
    ):
        config, known = home / ".ssh/config", home / ".ssh/known_hosts"
        login = f"HostName 127.0.0.1\nPort {gateway.port}\nUser {USER}\nIdentityFile {gateway.key}\n"
        config.write_text(f"{login}UserKnownHostsFile {known}\n")
        # OpenSSH would look for its configuration in the account's real home folder.
        (home / "ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {config} "$@"\n')
        (home / "ssh").chmod(0o755)
        monkeypatch.setenv("PATH", f"{home}:{os.environ['PATH']}")
        for group in groups:
            farm.add_place(group, group)

        def tunnels():
            return (gateway.root / "log").read_text().count("server_request_direct_tcpip")

        assert "cannot open an SSH tunnel" in refusal(4, "status", "--place", "far-uart")
        assert report("status", "--place", "far-net", TRUST)["target"] == "far-net" and tunnels() == 1
        assert report("status", "--place", "far-uart")["target"] == "far-uart" and tunnels() == 2
        monkeypatch.setenv("LG_PROXY", "gateway")
        assert report("status", "--place", "far-net")["target"] == "far-net" and tunnels() == 4
