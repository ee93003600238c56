import os
import shutil
import socket
import subprocess
from contextlib import closing, contextmanager

import paramiko
import pytest

from armplan import BoardError, Listener, Target
from armplan_boards import CORES
from support.sdk_command import DIGITS, SEVEN, refusal, report, sdk, with_runner, with_wrong_answer
from support.ssh_board import PASSWORD, USER, ssh_board, write_key


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with ssh_board(tmp_path_factory.mktemp("board")) as board:
        yield board


@pytest.fixture
def login(board):
    shutil.rmtree(board.home / "armplan", ignore_errors=True)
    return board.login


class ScriptedListener(Listener):
    def __init__(self, *secrets):
        self.secrets = list(secrets)

    def confirm(self, question):
        return "SHA256:" in question

    def ask_secret(self, prompt):
        return self.secrets.pop(0)


def connect(host, *secrets, identity=None):
    return closing(Target(host, identity).connect(CORES["cortex-a9"], ScriptedListener(*secrets)))


def logs_in(host, *secrets, identity=None):
    with connect(host, *secrets, identity=identity) as transport:
        return transport.check_output("greet", "echo hello") == "hello\n"


@contextmanager
def authorized(board, line):
    file = board.home / ".ssh/authorized_keys"
    before = file.read_text()
    file.write_text(f"{line}\n")
    yield
    file.write_text(before)


def test_deploy_then_fail_to_replace_it(board, login, bundle_for, home):
    deployment = report("deploy", DIGITS, "--board", board.name, "--data", SEVEN, *login)
    assert deployment["folder"] == "armplan/digits/current" and deployment["checks"][0]["error"] == 0
    current = board.home / deployment["folder"]
    first = current.resolve()
    assert (first / "armplan_runtime/__init__.py").exists()

    bundle = bundle_for(board.name)
    assert not list(first.rglob("*.[cS]")) and report("deploy", bundle, *login)["sent"] == {}
    refusal(5, "deploy", with_wrong_answer(bundle, home / "wrong/digits"), *login)
    crashing = with_runner(bundle, home / "crashing/digits", "kill -ILL $$")
    assert "lacks instructions" in refusal(4, "bench", crashing, *login)
    assert current.resolve() == first and set(current.parent.iterdir()) == {current, first}


def test_run_leaves_nothing_behind(board, login, bundle_for):
    there = report("run", bundle_for(board.name), "--data", SEVEN, *login)
    assert there["outputs"] == report("run", bundle_for("local"), "--data", SEVEN)["outputs"]
    assert not (board.home / "armplan").exists()


def test_the_wrong_architecture_is_refused(board, login, bundle_for):
    if os.uname().machine == "aarch64" and board.name == "local":
        pytest.skip("this machine runs both kinds of ARM code")
    assert "the plan is for aarch64" in refusal(4, "deploy", bundle_for("zynqmp"), *login)


def test_a_core_with_fewer_instructions(board, login, bundle_for):
    if board.name != "zynq":
        pytest.skip("needs the emulated Cortex-A9")
    assert "uses (vfpv4, idiva)" in refusal(4, "bench", bundle_for("odroid-xu4"), *login)


def test_an_unwritable_folder(board, login, bundle_for):
    (board.home / "armplan").touch()
    assert "not writable" in refusal(4, "bench", bundle_for(board.name), *login, "--folder", "~/armplan")
    (board.home / "armplan").unlink()


def test_files_commands_and_their_failures(board):
    data = os.urandom(300_000)
    with connect(board.host, identity=board.key) as transport:
        transport.send("it's $data", data)
        assert transport.fetch("it's $data") == data == (board.home / "it's $data").read_bytes()
        done = transport.execute("echo out; echo err >&2; exit 3", 60)
        assert (done.status, done.output, done.errors) == (3, "out\n", "err\n")
        with pytest.raises(BoardError, match="No space left"):
            transport.send("/dev/full", data)
        with pytest.raises(BoardError, match="did not finish"):
            transport.execute("sleep 3", 0.2)
        transport.close()
        with pytest.raises(BoardError, match="was lost"):
            transport.fetch("it's $data")


def test_host_keys(board, home, bundle_for):
    bench = "bench", bundle_for(board.name), "--host", board.host, "--identity", board.key
    known_hosts = home / ".ssh/known_hosts"
    assert "--accept-host-key" in refusal(4, *bench) and not known_hosts.exists()

    stranger = write_key(home / "other")
    known_hosts.write_text(f"@cert-authority *.example {stranger}\nnonsense\n|1|cut a b\nelsewhere {stranger}")
    assert logs_in(board.host, identity=board.key)
    name, key = known_hosts.read_text().splitlines()[-1].split(" ", 1)
    assert name == f"[127.0.0.1]:{board.port}"

    known_hosts.write_text(f"{paramiko.HostKeys.hash_host(name)} {key}\n")
    sdk(*bench, "--runs", 1)
    known_hosts.write_text(f"{name} {stranger}\n")
    assert "has changed" in refusal(4, *bench, "--accept-host-key")
    known_hosts.write_text(f"elsewhere {stranger}\n{paramiko.HostKeys.hash_host(name)} {stranger}\n")
    assert "new host key" in sdk("status", *bench[2:], "--replace-host-key").stderr
    assert known_hosts.read_text() == f"elsewhere {stranger}\n{name} {key}\n"
    known_hosts.write_text(f"{name} {key}\n@revoked * {key}\n")
    assert "revokes" in refusal(4, *bench, "--replace-host-key")


def test_passwords(board, bundle_for):
    assert logs_in(board.host, "typo", PASSWORD)
    with pytest.raises(BoardError, match="refused the login"):
        logs_in(board.host, "one", "two", "three")
    assert "in a terminal" in refusal(4, "bench", bundle_for(board.name), "--host", board.host)


def test_a_locked_key(board, home):
    with authorized(board, write_key(home / ".ssh/id_ed25519", "open sesame")):
        assert logs_in(board.host, "open sesame")


def test_ssh_config(board, home):
    lines = ["Host desk", "HostName 127.0.0.1", f"Port {board.port}", f"User {USER}", f"IdentityFile {board.key}"]
    (home / ".ssh/desk.conf").write_text("\r\n  ".join(lines))
    (home / ".ssh/config").write_text("Host other\n  Port 1\nHost *\nInclude *.conf absent\nUser nobody\n")
    assert logs_in("desk")


@pytest.mark.skipif(not shutil.which("ssh-agent"), reason="openssh-client is not installed")
def test_an_agent(board, monkeypatch, tmp_path_factory):
    address = tmp_path_factory.mktemp("agent") / "socket"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(address))
    with subprocess.Popen(["ssh-agent", "-d", "-a", address], stdout=subprocess.PIPE) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", board.key], check=True)
            assert logs_in(board.host)
        finally:
            agent.terminate()


def test_chatty_and_useless_shells(board, home):
    key = write_key(home / ".ssh/id_ed25519")
    (board.home / "chatty").write_text('echo Welcome; eval "$SSH_ORIGINAL_COMMAND"')
    with authorized(board, f'command="sh chatty" {key}'):
        assert logs_in(board.host)
    closed = authorized(board, f'command="echo This account is closed" {key}')
    with closed, pytest.raises(BoardError, match="gave no shell: This account is closed"):
        logs_in(board.host)


def test_unreachable_boards():
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        bench = "bench", DIGITS, "--board", "zynq", "--host", f"127.0.0.1:{port.getsockname()[1]}", "--timeout", 1
        assert "refused the connection" in refusal(4, *bench)
        port.listen()
        assert "did not answer as an SSH server" in refusal(4, *bench)
