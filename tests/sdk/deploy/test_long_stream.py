"""A thousand frames through a deployed runner, on an emulated Zynq that has only Yocto's BusyBox."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import armplan
import armplan_runtime
from armplan_boards import CORES
from support.sdk_command import sdk
from support.ssh_board import ZYNQ, ssh_board

FRAMES = np.random.default_rng(0).random((1000, 1, 8, 8, 1), np.float32)
RESULT_BYTES = 40
CURRENT = "armplan/digits/current"


@pytest.fixture
def transport(bundle_for, home):
    with ssh_board(home / "board", ZYNQ) as board:
        sdk("deploy", bundle_for("zynq"), *board.login)
        target = armplan.Target(board.host, board.key)
        with closing(target.connect(CORES["cortex-a9"], armplan.Listener())) as transport:
            yield transport


def read(process, size):
    data = b""
    while len(data) < size:
        data += process.read(60) or pytest.fail(str(process.finish()))
    return data


def streamed(transport):
    """The results, and the memory of the runner with its emulator after each hundred frames."""
    results, kibibytes = b"", []
    with closing(transport.start(f"printf %10d $$; exec {CURRENT}/runner stream")) as process:
        status = Path(f"/proc/{int(read(process, 10))}/status")
        for frames in np.split(FRAMES, 10):
            process.write(frames.tobytes())
            results += read(process, len(frames) * RESULT_BYTES)
            kibibytes.append(int(re.search(r"RssAnon:\s+(\d+)", status.read_text())[1]))
        done = process.finish()
    assert (done.status, done.output, done.errors) == (0, "", "")
    return results, kibibytes


def test_the_results_are_this_machines_and_the_memory_is_constant(transport, bundle_for):
    results, kibibytes = streamed(transport)
    with armplan_runtime.Model(bundle_for("local")) as model:
        expected = [model.run({"image": frame})["probabilities"].tobytes() for frame in FRAMES]
    assert results == b"".join(expected) and len(set(expected)) > 100
    print(f"resident KiB after each hundred frames: {kibibytes}")
    assert kibibytes[-1] - kibibytes[1] <= 16  # QEMU may still translate a rare path.


@pytest.mark.slow
def test_the_results_are_those_of_a_start_for_each_frame(transport, home):
    for number, frame in enumerate(FRAMES):
        frame.tofile(home / f"board/home/board/frame-{number:04}")
    script = f'for frame in frame-*; do {CURRENT}/runner run {CURRENT}/weights.bin 2 $frame "of-$frame" || exit; done'
    assert transport.execute(f"{script}; cat of-frame-* > single", 1200).status == 0
    assert streamed(transport)[0] == transport.fetch("single")
