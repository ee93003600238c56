"""A flag has its effect, or the user is told that it has none."""

import json
import os
import shutil
import subprocess
import sys
import termios

import numpy as np
import pytest

import armplan
from armplan.listener import Listener
from support.onnx_models import model_of, saved
from support.sdk_command import DIGITS, SEVEN, refusal, sdk

BRIEFLY = ("--runs", 1, "--warmups", 0)


def test_flags_for_another_kind_of_target_are_mentioned(bundle_for):
    said = sdk("profile", bundle_for("local"), *BRIEFLY, "--baud", 9600, "--folder", "x", "--legacy-ssh", "--mhz", 9)
    for flag in "--baud", "--folder", "--legacy-ssh", "--mhz":
        assert f"Note: {flag} has no effect" in said.stderr
    assert "Note" not in sdk("profile", bundle_for("local"), *BRIEFLY).stderr


@pytest.mark.parametrize(("flags", "speed"), [((), termios.B1500000), (("--baud", 57600), termios.B57600)])
def test_a_console_runs_at_its_boards_speed(flags, speed):
    ends = os.openpty()
    refusal(4, "probe", "--board", "rk3399", "--serial", os.ttyname(ends[1]), "--timeout", 1, *flags)
    assert termios.tcgetattr(ends[1])[4] == speed
    for end in ends:
        os.close(end)


@pytest.mark.parametrize(("command", "flag"), [("run", "--save"), ("bench", "--save"), ("profile", "--html")])
def test_a_report_never_replaces_the_model(command, flag, home):
    shutil.copy(DIGITS, "mine.tflite")
    words = command, "mine.tflite", "--board", "local", "--data", SEVEN
    assert "would be lost" in refusal(2, *words, flag, home / "mine.tflite")


def test_remove_takes_one_model():
    assert "one model at a time" in refusal(2, "remove", "first", "second")


def test_auto_needs_a_board_to_ask():
    assert "give --host, --serial or --place" in refusal(2, "deploy", DIGITS, "--board", "auto")


@pytest.mark.parametrize(
    "words", [["\x1b[2J"], ["--\x1b[2J"], ["boards", "\x1b[2J"], ["run", "--\x1b[2J"], ["run", "--threads", "\x1b[2J"]]
)
def test_usage_errors_do_not_steer_the_terminal(words):
    said = sdk(*words, status=2, color=True).stderr
    assert r"\x1b[2J" in said and "\x1b" not in said


def test_usage_errors_come_as_json_too():
    found = json.loads(sdk("bench", "--threads", "many", "--json", status=2).stdout)
    assert found["exit_status"] == 2 and "'many'" in found["error"]


def test_eval_takes_a_precision():
    np.savez("labelled.npz", image=np.load(SEVEN)["image"], labels=[7])
    assert "fp16 needs a 64-bit core" in refusal(2, "eval", DIGITS, "--data", "labelled.npz", "--precision", "fp16")


@pytest.mark.parametrize("command", [("compile", "-o", "bundle"), ("deploy",), ("bench",)])
def test_the_planner_refuses_before_any_data_is_made(command, home):
    shape = "float[200,1000,1000]"
    model = saved(model_of(f"({shape} x) => ({shape} y, {shape} z) {{ y = Sin(x) z = Cos(x) }}"), home)
    said = refusal(3, *command, model, "--board", "local")
    assert "can address only" in said and "reference" not in said


def test_outputs_are_saved_to_a_path_given_as_text(bundle_for):
    armplan.Job(bundle_for("local")).run(SEVEN, "out.npz")
    assert np.load("out.npz")["probabilities"].argmax() == 7


def test_each_of_several_boards_has_its_warnings_labelled():
    heard = []

    class Ear(Listener):
        warn = staticmethod(heard.append)

    targets = [armplan.Target(host="a"), armplan.Target(serial="b"), armplan.Target(serial="c")]
    armplan.on_each(targets, lambda target, listener: listener.warn("hot"), Ear())
    assert sorted(heard) == ["a: hot", "b: hot", "c: hot"]


def test_any_module_may_be_imported_first_and_reports_are_exported():
    program = "import armplan.api.device; from armplan import *; assert 'Conditions' in dir(armplan); Job, Deployment"
    subprocess.run([sys.executable, "-c", program], check=True)
