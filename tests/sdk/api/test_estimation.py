import json
import subprocess

import numpy as np
import pytest

import armplan
from armplan_compiler.ir.graph import Graph, placeholder
from armplan_compiler.ir.serialize import write_model
from support.convolutions import int_conv, window
from support.sdk_command import DIGITS, refusal, sdk


def test_every_arm_board_is_estimated_without_a_compiler(monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    report = armplan.estimate(armplan.Model(DIGITS))
    boards = {board.board: board for board in report.boards}
    assert boards.keys() == {board.name for board in armplan.boards()} - {"local"}
    assert boards["rpi5"].prediction.ms < boards["rpi4"].prediction.ms < boards["zynq"].prediction.ms
    assert boards["rpi3"].prediction.cycles == boards["rpi-zero2"].prediction.cycles
    assert boards["rpi3"].prediction.ms < boards["rpi-zero2"].prediction.ms
    assert (boards["zynq"].prediction.stand_in, boards["odroid-xu4"].prediction.stand_in) == (None, "cortex-a9")
    assert boards["zynq"].costliest[0].name == "conv2"


def test_the_estimate_is_the_bundles_prediction(home):
    (estimate,) = json.loads(sdk("estimate", DIGITS, "--board", "zynq", "--mhz", 500, "--json").stdout)["boards"]
    sdk("compile", DIGITS, "--board", "zynq", "-o", "bundle")
    plan = json.loads((home / "bundle/plan.json").read_text())
    assert estimate["prediction"]["cycles"] == plan["predicted_cycles"]
    assert estimate["prediction"]["ms"] == pytest.approx(plan["predicted_cycles"] / 500_000)
    assert estimate["arena_bytes"] == plan["arena_bytes"] + plan["scratch_bytes"]
    assert 0 < sum(layer["predicted_cycles"] for layer in plan["layers"]) < plan["predicted_cycles"]

    timed = "bundle", "--emulate", "--runs", 2
    assert json.loads(sdk("bench", *timed, "--json").stdout)["prediction"]["cycles"] == plan["predicted_cycles"]
    profile = sdk("profile", *timed).stdout
    assert "modelled" in profile.split("\n")[0] and "at 667 MHz" in profile


def test_the_text_says_that_it_is_modelled(home):
    (home / "mine.toml").write_text('core = "cortex-a55"')
    text = sdk("estimate", DIGITS, "--board", "rpi4", "--board", "mine.toml").stdout
    assert all(words in text for words in ("modelled, not measured", "modelled as a cortex-a53", "give --mhz"))


@pytest.mark.parametrize(
    "words, message",
    [(["--board", "local"], "is this machine"), (["--backend", "opencl"], "no cost model of a GPU"),
     (["--optimize", "small"], "speed or size")],
)  # fmt: skip
def test_what_has_no_estimate_is_refused(words, message):
    assert message in refusal(2, "estimate", DIGITS, *words)


def test_enlarged_weights_get_a_notice_and_a_way_out(home):
    x = placeholder("x", (1, 16, 16, 256), np.int8)
    layer = int_conv(np.random.default_rng(0), x, 256, window(3), limits=(-50, 50))
    write_model(Graph({"x": x}, {"y": layer}), home / "model.armplan")
    words = "compile", "model.armplan", "--board", "zynq", "-o", "bundle"
    assert "--optimize size keeps them small" in sdk(*words).stderr
    assert "the weights take" not in sdk(*words, "--optimize", "size").stderr
    assert (home / "bundle/weights.bin").stat().st_size < 1.1 * layer.op.weights.size
