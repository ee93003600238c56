"""OpenSSH's own server, as a board, as a jump host, and limited to what old Dropbear offers."""

import os
import pty
import shutil
import socket
import subprocess
import sys
import termios
import time
from contextlib import closing, suppress

import pytest

from armplan import BoardError, Listener, Target
from armplan_boards import CORES
from support.relay import Relay
from support.sdk_command import refusal, report, sdk
from support.ssh_board import EXPIRED_USER, PASSWORD, USER, ssh_board, write_key


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    with ssh_board(tmp_path_factory.mktemp("board"), openssh=[]) as board:
        yield board


class ScriptedListener(Listener):
    def __init__(self, before_typing=lambda: None):
        self.before_typing = before_typing

    def ask_secret(self, prompt):
        self.before_typing()
        return PASSWORD


def connect(host, identity=None, timeout=60, listener=None):
    target = Target(host, identity, accept_host_key=True, timeout=timeout)
    return closing(target.connect(CORES["cortex-a9"], listener or ScriptedListener()))


def greets(host):
    with connect(host) as transport:
        return transport.check_output("greet", "echo hello") == "hello\n"


def test_deploy_by_key(board, bundle_for):
    assert report("deploy", bundle_for("zynq"), *board.login)["checks"][0]["error"] == 0


def test_deploy_by_a_password_that_is_neither_shown_nor_stored(board, bundle_for, home):
    shutil.rmtree(board.home / "armplan", ignore_errors=True)
    command = [sys.executable, "-m", "armplan", "deploy", bundle_for("zynq"), "--host", board.host, "--accept-host-key"]
    keyboard, terminal = pty.openpty()
    screen = b""
    with subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, start_new_session=True) as process:
        os.close(terminal)
        while b"Password for" not in screen:
            screen += os.read(keyboard, 4096)
        while termios.tcgetattr(keyboard)[3] & termios.ECHO:
            time.sleep(0.01)
        os.write(keyboard, f"{PASSWORD}\n".encode())
        with suppress(OSError):  # how a pty ends
            while more := os.read(keyboard, 4096):
                screen += more
    os.close(keyboard)
    assert process.returncode == 0 and (board.home / "armplan/digits/current/runner").exists(), screen
    stored = [path.read_bytes() for folder in (home, board.home) for path in folder.rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in text for text in [screen, *stored])


def test_ssh_rsa_needs_the_opt_in(bundle_for, home):
    only_sha1 = ["HostKeyAlgorithms ssh-rsa", "PubkeyAcceptedAlgorithms ssh-rsa", "PasswordAuthentication no"]
    with ssh_board(home / "board", openssh=only_sha1) as board:
        (board.home / ".ssh/authorized_keys").write_text(write_key(board.key, rsa=True))
        deploy = "deploy", bundle_for("zynq"), *board.login
        assert "--legacy-ssh" in refusal(4, *deploy)
        assert report(*deploy, "--legacy-ssh")["checks"][0]["error"] == 0
        assert "--legacy-ssh" in refusal(4, *deploy)
        (home / ".ssh/config").write_text("HostKeyAlgorithms +ssh-rsa\n")
        assert "digits" in sdk("status", *board.login).stdout


def test_an_expired_password(board):
    with pytest.raises(BoardError, match="has expired"):
        greets(f"{EXPIRED_USER}@127.0.0.1:{board.port}")


def test_a_board_that_goes_silent(board):
    with closing(Relay(board.port)) as relay:
        host = f"{USER}@127.0.0.1:{relay.port}"
        with connect(host, board.key, timeout=5) as transport, pytest.raises(BoardError, match="has gone silent"):
            relay.frozen = True
            transport.execute("true", 60)
        relay.frozen = False
        with pytest.raises(BoardError, match="went silent during the login"):
            connect(host, timeout=5, listener=ScriptedListener(lambda: setattr(relay, "frozen", True)))


def test_jump_hosts(board, home):
    with closing(Relay(board.port)) as relay:
        (home / ".ssh/config").write_text(f"""
            Host gate
                Port {relay.port}
            Host far
                ProxyJump {board.host},gate
            Host *
                HostName 127.0.0.1
                Port {board.port}
                User {USER}
                IdentityFile {board.key}
        """)
        assert greets("far") and relay.sent
    with socket.socket() as unused, pytest.raises(BoardError, match=r"jump host .* cannot reach"):
        unused.bind(("127.0.0.1", 0))
        (home / ".ssh/config").write_text(f"Host off\nHostName 127.0.0.1\nProxyJump {board.host}\n")
        greets(f"off:{unused.getsockname()[1]}")
    (home / ".ssh/config").write_text("HostName 127.0.0.1\nProxyJump loop\n")
    assert "through itself" in refusal(2, "status", "--host", "loop")


@pytest.mark.skipif(not shutil.which("ssh"), reason="openssh-client is not installed")
def test_a_proxy_command(board, home):
    options = f"-F none -i {board.key} -o UserKnownHostsFile={home}/gate -o StrictHostKeyChecking=accept-new"
    proxy = f"ssh {options} -W %h:%p -p %p %r@127.0.0.1"
    (home / ".ssh/config").write_text(f"Host far\nHostName 127.0.0.1\nProxyCommand {proxy}\n")
    assert greets(f"{USER}@far:{board.port}") and (home / "gate").exists()
