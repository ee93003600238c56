"""Deployments to booted kernels. The first run downloads two of Debian's."""

import numpy as np
import pytest

from armplan.data.inputs import read_arrays
from support.sdk_command import DIGITS, SEVEN, report, sdk
from support.serial_board import ScriptedListener, connect
from support.ssh_board import PASSWORD, USER
from support.system_board import VEXPRESS_A9, ZCU102, system_board

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("machine", "board_name", "route"),
    [(ZCU102, "zynqmp", "ssh"), (VEXPRESS_A9, "zynq", "console"), (ZCU102, "zynqmp", "console")],
    ids=["zcu102-ssh", "a9-console", "zcu102-console"],
)
def test_deploy_then_run(machine, board_name, route, home):
    with system_board(machine, home) as board:
        ssh = "--host", board.host, "--identity", board.key, "--accept-host-key"
        target = ssh if route == "ssh" else ("--serial", board.console)
        deployment = report("deploy", DIGITS, "--board", board_name, "--data", SEVEN, *target)
        assert deployment["folder"] == "armplan/digits/current" and deployment["checks"][0]["error"] == 0
        sdk("run", DIGITS, "--board", board_name, "--data", SEVEN, "--save", "out.npz", *target)
        assert report("bench", DIGITS, "--board", board_name, "--runs", 3, *target)["latency"]["runs"] == 3
        assert report("profile", DIGITS, "--board", board_name, "--runs", 3, *target)["layers"]
        assert "intact" in sdk("status", *target).stdout
        with connect(f"{USER}@{board.console}", ScriptedListener("typo", PASSWORD)) as transport:
            assert transport.check_output("name the user", "id -un") == f"{USER}\n"
    assert np.argmax(read_arrays(home / "out.npz")["probabilities"]) == 7
