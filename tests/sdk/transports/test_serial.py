import gzip
import random
import socket

import pytest
import serial

from armplan import BoardError
from armplan.transports.console import frames
from armplan.transports.console.frames import Kind, Message
from support.sdk_command import SEVEN, refusal, report
from support.serial_board import ScriptedListener, connect, serial_board

DATA = random.Random(1).randbytes(300_000)
LOGIN = """
    trap : INT
    while :; do
        printf 'zynq login: '; read user; [ "$user" ] || continue
        stty -echo; printf 'Password: '; read password; stty echo; echo
        case $user:$password in
            petalinux:secret) echo 'Last login: Thu Jan  1 00:00:09 on ttyPS0'; sh -i ;;
            root:root) printf 'You are required to change your password immediately\\nNew password: '; read new ;;
            *) echo 'Login incorrect' ;;
        esac
    done
"""


@pytest.fixture
def board(tmp_path):
    with serial_board(tmp_path / "board") as board:
        yield board


def typed(board, keys, awaited):
    with serial.Serial(board.device, timeout=30) as port:
        port.write(keys)
        return port.read_until(awaited).endswith(awaited)


def is_usable(board):
    return typed(board, b"echo $((6 * 7))\r", b"42\r\n")


def deployed(board, deployment):
    folder = board.home / deployment["folder"]
    files = (file for file in sorted(folder.rglob("[!.]*")) if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def test_scripts_and_files_travel_whole(board):
    assert is_usable(board)
    settings = board.terminal_settings()
    with connect(board.device) as transport:
        done = transport.execute("printf 'caf\\303\\251\\r\\n'; echo 'a \"fault\"' >&2; cat; exit 7", 60)
        assert (done.status, done.output, done.errors) == (7, "café\r\n", 'a "fault"\n')
        assert transport.execute("sh -c 'kill -9 $$'", 60).status == 137
        for data in b"", bytes(range(256)) * 9:
            transport.send("it's a $file", data)
            assert (board.home / "it's a $file").read_bytes() == transport.fetch("it's a $file") == data
        with pytest.raises(BoardError, match="cannot write absent/file"):
            transport.send("absent/file", b"data")
        with pytest.raises(BoardError, match="cannot read absent"):
            transport.fetch("absent")
        with pytest.raises(BoardError, match="did not finish within"):
            transport.execute("sleep 600", 0.2)
        assert transport.check_output("greet", "echo hello") == "hello\n"
    assert is_usable(board) and board.terminal_settings() == settings and not board.scratch.exists()


def test_a_deployment_survives_noise_and_kernel_lines(board, bundle_for):
    board.cable.corruption_rate, board.cable.kernel_line_rate = 1e-4, 1e-3
    bundle = bundle_for(board.name)
    deployment = report("deploy", bundle, "--serial", board.device)
    files = deployed(board, deployment)
    assert "weights.bin" in files and all(data == (bundle / name).read_bytes() for name, data in files.items())
    assert deployment["checks"][0]["error"] == 0
    assert board.cable.corrupted > 0 and board.cable.kernel_lines > 0


def test_a_clean_line_carries_little_more_than_the_compressed_files(board, bundle_for):
    files = deployed(board, report("deploy", bundle_for(board.name), "--serial", board.device))
    compressed = len(gzip.compress(b"".join(files.values())))
    assert board.cable.sent <= 1.25 * compressed


def test_heavy_noise_corrupts_nothing_in_either_direction(board):
    with connect(board.device) as transport:
        board.cable.corruption_rate = board.cable.kernel_line_rate = 5e-4
        transport.send("data", DATA)
        assert transport.fetch("data") == DATA
    assert board.cable.corrupted > 300


def test_a_cut_upload_resumes(board, monkeypatch):
    with monkeypatch.context() as patch, connect(board.device) as transport:
        patch.setattr(frames, "TIMEOUT_SECONDS", 2)
        board.cable.cut_after = board.cable.sent + 250_000
        with pytest.raises(BoardError, match="stopped answering"):
            transport.send("data", DATA)
    board.cable.cut_after, board.cable.sent, listener = None, 0, ScriptedListener()
    with connect(board.device, listener) as transport:
        transport.send("data", DATA)
    assert (board.home / "data").read_bytes() == DATA
    assert board.cable.sent < len(DATA) / 3 and "resuming" in listener.notices[0]
    assert not board.scratch.exists()


def test_ctrl_c_in_mid_frame_leaves_the_console_usable(board, monkeypatch):
    write = serial.Serial.write

    def interrupted_write(port, data):
        if board.cable.sent > 100_000:
            monkeypatch.setattr(serial.Serial, "write", write)
            write(port, data[: len(data) // 2])
            raise KeyboardInterrupt
        return write(port, data)

    assert is_usable(board)
    settings = board.terminal_settings()
    monkeypatch.setattr(serial.Serial, "write", interrupted_write)
    with pytest.raises(KeyboardInterrupt), connect(board.device) as transport:
        transport.send("data", DATA)
    assert is_usable(board) and board.terminal_settings() == settings
    assert [file.name[:7] for file in board.scratch.iterdir()] == ["upload-"]


def test_the_receiver_is_started_again_after_a_pause(board):
    with connect(board.device) as transport:
        transport.send("data", b"before")
        transport._link.last_answered -= frames.IDLE_SECONDS
        assert transport.fetch("data") == b"before"


def test_a_full_disk_is_named(board):
    with connect(board.device) as transport:
        (board.scratch / "job").symlink_to("/dev/full")
        with pytest.raises(BoardError, match="No space left"):
            transport.execute("true", 60)
    assert is_usable(board)


def test_an_unusable_tmp_is_skipped(board):
    board.scratch.touch()
    with connect(board.device) as transport:
        board.scratch.unlink()
        assert transport.check_output("greet", "echo hello") == "hello\n"


def test_a_shell_with_a_line_editor(tmp_path):
    program = "PS1='\\[\\e[32m\\]pi@board\\[\\e[0m\\]:~ $ ' exec $(command -v bash || echo busybox sh) -i"
    with serial_board(tmp_path / "board", program) as board, connect(board.device) as transport:
        assert transport.check_output("greet", "echo hello") == "hello\n"


def test_a_half_typed_line_is_not_run(board):
    assert typed(board, b"echo > $HOME/mistake", b"mistake")
    with connect(board.device):
        assert not (board.home / "mistake").exists()


def test_logging_in(tmp_path):
    with serial_board(tmp_path / "board", LOGIN) as board:
        with connect(f"petalinux@{board.device}", ScriptedListener("typo", "secret")) as transport:
            assert transport.check_output("greet", "echo hello") == "hello\n"
        assert typed(board, b"\r", b"login: ")
        for passwords, message in ("abc", "was refused"), ([], "needs a password"), (["root"], "has expired"):
            with pytest.raises(BoardError, match=message), connect(board.device, ScriptedListener(*passwords)):
                pass


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("stty -echo; echo ready; exec sleep 60", "it is silent"),
        ("echo ready; exec sleep 60", "a program holds the console"),
        ("stty -echo; echo ready; while read key; do printf '\\376\\0\\370'; done", "Set --baud"),
        ("echo ready; while read key; do printf 'ZynqMP> '; done", "in its bootloader"),
    ],
)
def test_consoles_without_a_shell_are_told_apart(tmp_path, program, message):
    with serial_board(tmp_path / "board", f"read key; {program}") as board:
        assert typed(board, b"\r", b"ready\r\n")
        with pytest.raises(BoardError, match=message), connect(board.device, timeout=1):
            pass


def test_wrong_ports_and_flags(board, bundle_for, home):
    command = "run", bundle_for(board.name), "--data", SEVEN, "--serial"
    assert "no such device" in refusal(4, *command, home / "ttyUSB9")
    assert "is a serial port" in refusal(4, *command, SEVEN.parent)
    assert "--baud must be" in refusal(2, *command, board.device, "--baud", 0)
    assert "two different targets" in refusal(2, *command, board.device, "--emulate")
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = f"127.0.0.1:{server.getsockname()[1]}"
        assert "two different targets" in refusal(2, "probe", "--serial", board.device, "--host", host)
    with serial.Serial(board.device, exclusive=True):
        assert "another program has it open" in refusal(4, *command, board.device)


def test_no_frame_holds_a_key_that_submits_a_line():
    message = Message(Kind.WRITE, 0x0D0A, bytes(range(256)))
    frame = frames.encode(message, 0x0403)
    assert not set(frame) & set(b"\r\n\x03\x04") and frames.decode(frame[1:-1]) == (message, 0x0403)
