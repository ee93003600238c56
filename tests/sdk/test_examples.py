import shutil
import subprocess
import sys

import pytest

from armplan_boards import load_board
from support.gcc import make
from support.plans import emulator
from support.sdk_command import EXAMPLE

DRAWINGS = {digit: EXAMPLE / f"samples/{digit}.txt" for digit in "37"}
CLASSIFY = EXAMPLE.parent / "python/classify.py"


@pytest.mark.parametrize("board", ["zynq", "rpi5"])
def test_the_c_application(board, bundle_for, home):
    core, folder = load_board(board).core, shutil.copytree(EXAMPLE.parent / "c", home / "c")
    shutil.copytree(bundle_for(board), folder / "bundle", dirs_exist_ok=True)
    make(folder, core, "LDFLAGS=-static")

    def classify(drawing):
        command = [*emulator(core), "./classify", "bundle/weights.bin"]
        return subprocess.run(command, cwd=folder, input=drawing, capture_output=True, text=True)

    for digit, file in DRAWINGS.items():
        assert classify(file.read_text().replace("\n", "\r\n")).stdout.startswith(f"{digit} (")
    for wrong in "", "x" * 64, "#" * 65:
        assert "8 lines of 8" in classify(wrong).stderr


def test_the_python_application(bundle_for):
    output = subprocess.check_output([sys.executable, CLASSIFY, bundle_for("local"), *DRAWINGS.values()], text=True)
    assert [line.split()[0] for line in output.splitlines()] == list(DRAWINGS)
