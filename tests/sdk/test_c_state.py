"""The manual's C program for state and lengths, and the runner's options for state."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from armplan_boards import CORES
from support.gcc import STRICT, gcc, make
from support.stateful_models import WEIGHTS

MANUAL = Path(__file__).parents[2] / "docs/c.md"
ONE_ROW = np.int32([1, 8]).tobytes() + np.ones(8, np.float32).tobytes()


def test_the_manuals_program(model_with_cache, home):
    folder, core = shutil.copytree(model_with_cache[1], home / "bundle"), CORES["portable"]
    (folder / "main.c").write_text(re.search(r"## State and lengths.*?```c\n(.*?)```", MANUAL.read_text(), re.S)[1])
    make(folder, core)
    words = ["-I.", "-Iarmplan_runtime/native/runtime", "main.c", "build/libplan.a", "-lm", "-lpthread"]
    subprocess.run([gcc(core), *STRICT, *words], cwd=folder, check=True)
    too_long, *filling, full, other, again, loaded = subprocess.check_output(
        "./a.out", cwd=folder, text=True
    ).splitlines()
    assert "'x' has the length 4" in too_long and "the state is full" in full
    runs = [(3, 3), (3, 6), (3, 9), (2, 2), (1, 1), (1, 10)]
    expected = [f"{rows} rows, {past} cached, sum {past * WEIGHTS[:, 0].sum():.3f}" for rows, past in runs]
    assert [*filling, other, again, loaded] == expected


@pytest.fixture
def runner(model_with_cache, home):
    (home / "inputs").write_bytes(ONE_ROW)
    bundle = model_with_cache[1]

    def run(*options):
        words = [bundle / "runner", *options, "run", bundle / "weights.bin", "1", "inputs", "outputs"]
        return subprocess.run(words, capture_output=True, text=True)

    return run


def test_one_file_can_carry_the_state(runner):
    runner("--save-state", "state")
    assert json.loads(runner("--load-state", "state", "--save-state", "state").stdout)["lengths"]["past"] == 2
    assert json.loads(runner("--load-state", "state").stdout)["lengths"]["past"] == 3


def test_a_damaged_state_is_refused(runner, home):
    runner("--save-state", "state")
    state = (home / "state").read_bytes()
    for damaged in b"", state[:-1], state + b"0", bytes(16) + state[16:], state[:20] + bytes([11]) + state[21:]:
        (home / "state").write_bytes(damaged)
        done = runner("--load-state", "state")
        assert done.returncode == 2 and "belongs to another plan" in done.stderr


@pytest.mark.parametrize("option", ["--length=past=11", "--length=new=1", "--length=past", "--load-state=no", "--no"])
def test_a_wrong_option_is_a_usage_error(runner, option):
    assert runner(option).returncode == 2
