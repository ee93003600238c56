"""A board's folder after the release deployed two versions of the model `net`."""

import json
import shutil
import tarfile

import pytest

from support.sdk_command import DIGITS, refusal, report, sdk
from support.ssh_board import ssh_board


@pytest.fixture
def board(version_1, tmp_path_factory):
    with ssh_board(tmp_path_factory.mktemp("board"), native=True) as board:
        with tarfile.open(version_1 / "deployed.tar.xz") as archive:
            archive.extractall(board.home, filter="tar")
        yield board


@pytest.fixture
def released(version_1):
    (model,) = json.loads((version_1 / "deployed_status.json").read_text())["models"]
    return model


def deploy_arguments(board):
    return "deploy", shutil.copy(DIGITS, "net.tflite"), "--board", "local", *board.login


def test_status_reads_both_versions(board, released):
    (model,) = report("status", *board.login)["models"]
    assert (model["name"], model["folder"]) == (released["name"], released["folder"])
    for link in "current", "previous":
        assert model[link].items() >= released[link].items()


def test_rollback_and_remove(board):
    sdk("rollback", "net", *board.login)
    assert (board.home / "armplan/net/current/weights.bin").read_bytes() == b"old"
    sdk("remove", "net", *board.login)
    assert not (board.home / "armplan/net").exists()


def test_a_deployment_keeps_the_stored_version_as_the_previous(board, released):
    sdk(*deploy_arguments(board))
    (model,) = report("status", *board.login)["models"]
    assert model["previous"].items() >= released["current"].items()


def test_a_newer_layout_is_left_alone(board):
    folder = board.home / "armplan/net"
    (folder / "layout-2").touch()
    for link in "current", "previous":
        (folder / link).unlink()
    before = sorted(folder.rglob("*"))
    commands = [(name, "net", *board.login) for name in ("status", "rollback", "remove")]
    for command in *commands, deploy_arguments(board):
        assert "has layout version 2, and this armplan reads version 1" in refusal(4, *command)
    assert sorted(folder.rglob("*")) == before
