import os
import shutil
import subprocess
import sys

import numpy as np
from threadpoolctl import threadpool_limits

from armplan import Model
from armplan_compiler.bundle.check import Stages, check_files, prepare_check
from support.folders import contents
from support.onnx_models import model_of, noise, saved
from support.sdk_command import sdk

BRANCHES = """(float[1,4,8,8] image, float[1,8,1,1] gate) => (float[1,16,8,8] joined, float[1,8,1,1] pooled) {
    left = Conv <pads = [1, 1, 1, 1]> (image, wide)
    right = Conv(image, narrow)
    sum = Add(left, right)
    gated = Mul(sum, gate)
    joined = Concat <axis = 1> (gated, right)
    pooled = GlobalAveragePool(sum)
}"""
QUANTIZE = [
    "quantize",
    "model.onnx",
    "--calibration",
    "samples.npz",
    "--keep-float",
    "right",
    "-o",
    "out/model.armplan",
]
COMPILE = ["compile", "out/model.armplan", "--board", "zynq", "-o"]
FOR_GPU = ["compile", "out/model.armplan", "--board", "rk3399", "--backend", "opencl", "-o", "out/gpu"]


def test_another_process_time_and_place_give_the_same_bytes(home, monkeypatch):
    """test_bundle.py empties the build cache, and test_package.py moves the compiler."""
    here, there = home / "here", home / "far/away"
    (here / "out").mkdir(parents=True)
    saved(model_of(BRANCHES, wide=noise(8, 4, 3, 3), narrow=noise(8, 4, 1, 1)), here)
    np.savez(here / "samples.npz", image=noise(12, 4, 8, 8), gate=noise(12, 8, 1, 1))
    shutil.copytree(here, there)

    monkeypatch.chdir(here)
    sdk(*QUANTIZE)
    sdk(*COMPILE, "out/bundle")
    sdk(*FOR_GPU)

    commands = [QUANTIZE, [*COMPILE, str(home / "elsewhere")], FOR_GPU]
    program = f"from armplan.cli import main\nfor words in {commands!r}: main(words, standalone_mode=False)"
    changes = {"PYTHONHASHSEED": "1", "TZ": "EAST-13", "LC_ALL": "C", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", program], cwd=there, env=os.environ | changes, check=True)
    (home / "elsewhere").rename(there / "out/bundle")

    assert {"model.armplan", "bundle/check.npz", "bundle/runner", "gpu/programs.h"} < contents(here / "out").keys()
    assert contents(here / "out") == contents(there / "out")


def test_the_stored_check_is_the_same_for_any_number_of_host_threads(home):
    text = "(float[197,601] x) => (float[197,67] y) { y = MatMul(x, weights) }"
    graph = Model(saved(model_of(text, weights=noise(601, 67)), home)).graph()

    def stored(threads):
        with threadpool_limits(threads):
            return check_files(prepare_check(Stages(graph), {"x": noise(197, 601)}))

    assert stored(1) == stored(2) == stored(3)
