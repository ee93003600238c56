"""Services on an emulated Yocto board. Its one user owns all of it, so its sudo only checks a password."""

import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import armplan
from armplan_boards import load_board
from armplan_compiler.bundle.check import Stages, prepare_check
from armplan_compiler.ir import builder
from armplan_compiler.ir.graph import Graph, placeholder
from support.planning import make_bundle
from support.sdk_command import refusal, report, sdk
from support.serial_board import ScriptedListener
from support.ssh_board import ZYNQ, ssh_board

PASSWORD = "it's $ecret"
SUDO = """
    echo "$*" >> /sudo-log
    if [ "$1" = -S ]; then read -r typed; shift 3; else typed=; shift; fi
    [ "$typed" = "$(cat /password)" ] || { echo "sudo: incorrect password" >&2; exit 1; }
    exec "$@"
"""
LOGGER = 'while read -r line; do echo "$2: $line" >> /syslog; done'
SYSTEMCTL = 'if [ "$1" = show ]; then echo NRestarts=0; echo ActiveState=active; else echo "$*" >> /systemctl-log; fi'
PIPELINE = """echo $$ > 'pid 100%'; while cat frame; do sleep 1; done | runner stream --json > "$HOME/results" """


class Agreeing(ScriptedListener):
    def confirm(self, question):
        self.notices.append(question)
        return True


@pytest.fixture
def board(home):
    with ssh_board(home / "board", ZYNQ) as board:
        for level in range(7):
            (board.root / f"etc/rc{level}.d").mkdir()
        (board.root / "etc/init.d").mkdir()
        (board.root / "bin/setsid").symlink_to("busybox")
        add_programs(board, sudo=SUDO, logger=LOGGER)
        (board.root / "password").touch()
        np.float32([1, 2]).tofile(board.home / "frame")
        try:
            yield board
        finally:
            for file in board.root.glob("var/run/*/pid"):
                os.kill(int(file.read_text()), signal.SIGTERM)


def add_programs(board, **scripts):
    for name, script in scripts.items():
        (board.root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (board.root / "bin" / name).chmod(0o755)


def multiplying(factor, folder, size=2):
    x = placeholder("x", (size,))
    graph = Graph({"x": x}, {"y": builder.mul(x, float(factor))})
    check = prepare_check(Stages(graph), {"x": np.ones(size, np.float32)})
    return make_bundle(graph, load_board("zynq"), folder / f"{factor}-{size}/net", check).folder


def wait_for(board, result):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError, IndexError, ValueError):
            if json.loads((board.home / "results").read_text().splitlines()[-1])["outputs"]["y"] == result:
                return int((board.home / "pid 100%").read_text())
        time.sleep(0.1)
    pytest.fail(f"no {result} came")


def is_running(process):
    with suppress(FileNotFoundError):
        return Path(f"/proc/{process}/cmdline").read_bytes() != b""
    return False


def service_files(board):
    return sorted(str(path.relative_to(board.root)) for path in board.root.glob("etc/**/*armplan*"))


def test_a_service_follows_the_current_version_until_it_is_removed(board, home):
    sdk("deploy", multiplying(2, home), *board.login)
    assert "Give --yes" in refusal(2, "service", "--pipeline", PIPELINE, *board.login)
    assert not service_files(board) and not (board.root / "sudo-log").exists()

    (service,) = report("service", "--pipeline", PIPELINE, "--yes", *board.login)["services"]
    assert (service["model"], service["state"], service["pipeline"]) == ("net", "running", PIPELINE)
    assert {"etc/init.d/armplan-net", "etc/rc5.d/S99armplan-net", "etc/rc0.d/K01armplan-net"} < {*service_files(board)}
    first = wait_for(board, [2, 4])
    sdk("deploy", multiplying(3, home), *board.login)
    second = wait_for(board, [3, 6])
    sdk("rollback", *board.login)
    third = wait_for(board, [2, 4])
    assert "The service of net is running, after 2 restarts." in sdk("status", *board.login).stdout
    assert "armplan-net: the version has changed" in (board.root / "syslog").read_text()

    assert "and the service /etc/init.d/armplan-net" in sdk("remove", "net", "--yes", *board.login).stdout
    assert not service_files(board) and not (board.home / "armplan").exists()
    assert not any(map(is_running, (first, second, third)))


@pytest.mark.slow
def test_a_unit_is_enabled_and_removed_through_systemctl(board, home):
    for folder in "run/systemd/system", "etc/systemd/system":
        (board.root / folder).mkdir(parents=True)
    add_programs(board, systemctl=SYSTEMCTL)
    sdk("deploy", multiplying(2, home), *board.login)
    (service,) = report("service", "--pipeline", PIPELINE, "--yes", *board.login)["services"]
    assert (service["state"], service_files(board)) == ("running", ["etc/systemd/system/armplan-net.service"])
    assert (board.root / service["file"][1:]).read_text().endswith("WantedBy=multi-user.target\n")
    sdk("remove", "net", "--yes", *board.login)
    changes = ["daemon-reload", "enable UNIT", "restart UNIT", "disable --now UNIT", "daemon-reload"]
    assert (board.root / "systemctl-log").read_text().replace("armplan-net.service", "UNIT").splitlines() == changes
    assert not service_files(board)


@pytest.mark.slow
def test_a_version_that_would_misread_the_frames_is_refused(board, home):
    for size in 3, 2:
        sdk("deploy", multiplying(2, home, size), *board.login)
    sdk("service", "net", "--pipeline", PIPELINE, "--yes", *board.login)
    for words in ("deploy", multiplying(2, home, 4)), ("rollback",):
        assert "feeds a plan that takes float32 2, and this version" in refusal(2, *words, *board.login)
    assert "Give --yes" in refusal(2, "remove", "net", *board.login)
    process = wait_for(board, [2, 4])
    sdk("remove", "net", "--service", "--yes", *board.login)
    assert not is_running(process) and not report("rollback", *board.login)["services"]
    assert "has no service" in refusal(4, "remove", "net", "--service", *board.login)


@pytest.mark.slow
def test_busybox_init_a_password_and_a_pipeline_that_fails(board, home):
    (board.root / "etc/rc5.d").rmdir()
    (board.root / "etc/init.d/rcS").write_text("for i in /etc/init.d/S??* ; do $i start; done\n")
    (board.root / "password").write_text(PASSWORD)
    sdk("deploy", multiplying(2, home), *board.login)
    assert "only in a terminal" in refusal(4, "service", "--pipeline", "true", "--yes", *board.login)
    listener = Agreeing("wrong", PASSWORD, PASSWORD, PASSWORD)
    device = armplan.Device(armplan.Target(board.host, board.key), listener=listener)
    with pytest.raises(armplan.BoardError, match="incorrect password"):
        device.install_service(PIPELINE)
    with pytest.warns(match="ended at once"):
        device.install_service("no-such-camera")
    assert "ended with status 127" in (board.root / "syslog").read_text()
    (service,) = device.install_service(PIPELINE).services
    assert (service.state, service.restarts, service_files(board)) == ("running", 0, ["etc/init.d/S99armplan-net"])
    assert "Use root on" in listener.notices[0] and "ecret" not in (board.root / "sudo-log").read_text()

    (board.home / "armplan").rename(board.home / "gone")  # as a folder in RAM is after a boot
    assert [service.model for service in device.status().services] == ["net"]
    assert device.remove("net").service and not service_files(board)


@pytest.mark.slow
def test_what_cannot_be_installed_can_be_printed(board, home):
    def service(*words):
        return "service", "net", "--pipeline", PIPELINE, *words, *board.login

    assert "nothing is deployed" in refusal(4, *service("--yes"))
    sdk("deploy", multiplying(2, home), *board.login)
    assert "cannot read --pipeline" in refusal(2, *service("--pipeline", "echo 'a", "--print"))
    (board.root / "etc/init.d/armplan-net").write_text("# someone else's")
    assert "left alone" in refusal(4, *service("--yes"))
    (board.root / "etc/init.d/armplan-net").write_text(sdk(*service("--print")).stdout)
    assert [each["state"] for each in report("status", *board.login)["services"]] == ["stopped"]
    assert not report("status", "--folder", "other", *board.login)["services"]
    (board.root / "bin/sudo").unlink()
    assert "has no sudo" in refusal(4, *service("--yes"))
    (board.root / "etc/rc5.d").rmdir()
    assert "neither systemd" in refusal(4, *service("--yes"))
    assert sdk(*service("--print")).stdout.startswith("#!/bin/sh")
    (board.root / "run/systemd/system").mkdir(parents=True)
    printed = sdk(*service("--print"))
    assert "User=board\n" in printed.stdout and "/etc/systemd/system/armplan-net.service" in printed.stderr
