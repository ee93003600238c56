"""A model that the board has no memory for is refused before it is sent."""

from dataclasses import fields, replace

import pytest

from armplan import BoardError
from armplan.board.folder import Storage
from armplan.board.memory import check_memory, spare_bytes
from armplan.board.probe import System
from armplan_compiler.bundle.manifest import Bundle
from support.sdk_command import DIGITS, SEVEN, refusal
from support.serial_board import serial_board
from support.ssh_board import ZYNQ, ssh_board

MB = 1_000_000
TINY_MEMORY = "MemTotal: 8 kB\nMemFree: 2 kB\nMemAvailable: 4 kB\n"
IN_RAM = Storage("/tmp/armplan", volatile=True)


def system(total, available, storage=None):
    known = {"target": "it", "memory_bytes": total, "available_memory_bytes": available}
    return System(**{field.name: known.get(field.name) for field in fields(System)} | {"storage": storage or Storage()})


@pytest.fixture
def large(bundle_for):
    sizes = {"weights_bytes": 300 * MB, "arena_bytes": 100 * MB, "scratch_bytes": 10 * MB}
    return replace(Bundle.open(bundle_for("zynq")), **sizes)


def assert_refused(message):
    assert "(zynq) has 4.1 KB available of 8.2 KB" in message
    assert "the model needs" in message and "--quantize int8" in message and "Sending" not in message


def test_every_command_over_ssh(bundle_for, home):
    with ssh_board(home / "board", ZYNQ) as board:
        (board.root / "proc/meminfo").write_text(TINY_MEMORY)
        assert_refused(refusal(4, "deploy", DIGITS, "--board", "auto", *board.login))
        for command in "run", "bench", "profile":
            assert_refused(refusal(4, command, bundle_for("zynq"), "--data", SEVEN, *board.login))
        assert not (board.home / "armplan").exists()


def test_over_a_serial_console(bundle_for, home):
    with serial_board(home / "board") as board:
        if board.name == "local":
            pytest.skip("needs user namespaces and qemu-user-static")
        (home / "board/proc/meminfo").write_text(TINY_MEMORY)
        assert_refused(refusal(4, "deploy", bundle_for("zynq"), "--serial", board.device))
        assert board.cable.sent < (bundle_for("zynq") / "runner").stat().st_size / 2


@pytest.mark.parametrize(
    ("found", "threads", "uploaded"),
    [
        (system(512 * MB, 401 * MB), 1, 300 * MB),
        (system(512 * MB, None), 4, 300 * MB),
        (system(None, None), 4, 300 * MB),
        (system(512 * MB, 101 * MB, IN_RAM), 1, 0),
    ],
)
def test_what_fits(large, found, threads, uploaded):
    assert check_memory(large, threads, found, {"weights.bin": uploaded}) is None


@pytest.mark.parametrize(
    ("found", "threads", "message"),
    [
        (
            system(256 * MB, None),
            1,
            r"400.0 MB of memory \(300.0 MB of weights.* has 256.0 MB\. .*\n.* fit, give --opt",
        ),
        (system(512 * MB, 0), 1, "stop other programs"),
        (system(512 * MB, 401 * MB), 4, r"needs 430.0 MB.*\n.*--threads 1"),
        (system(512 * MB, 399 * MB, IN_RAM), 1, r"300.0 MB of new files.*\n.*--folder on a disk"),
    ],
)
def test_what_does_not_fit(large, found, threads, message):
    with pytest.raises(BoardError, match=message):
        check_memory(large, threads, found, {"weights.bin": 300 * MB})


def test_the_gpu_has_its_own_copy_of_the_weights(large):
    on_gpu = replace(large, backend="opencl")
    check_memory(on_gpu, 1, system(512 * MB, 401 * MB), {})
    with pytest.raises(BoardError, match=r"needs 700.0 MB.*300.0 MB of weights on the GPU"):
        check_memory(on_gpu, 1, system(1024 * MB, 600 * MB, IN_RAM), {"weights.bin": 300 * MB})


@pytest.mark.parametrize(
    ("found", "spare"),
    [
        (system(512 * MB, 440 * MB), 40 * MB),
        (system(512 * MB, 440 * MB, Storage(free_bytes=305 * MB)), 5 * MB),
        (system(512 * MB, 440 * MB, replace(IN_RAM, free_bytes=900 * MB)), 40 * MB),
        (system(None, None), 16 << 20),
    ],
)
def test_the_room_for_data_is_what_the_model_leaves(large, found, spare):
    assert spare_bytes(large, 1, found, {"weights.bin": 300 * MB}) == pytest.approx(spare, abs=1000)
