import shutil
from pathlib import Path

import pytest

from armplan import ModelOptions, Target, load_settings
from armplan.api.settings import BoardSettings, Settings
from support.sdk_command import DIGITS, refusal, report

EVERYTHING = """\
model = ["init.pb", "predict.pb"]
data = "sample.npz"
board = "rpi4"
output = "scores"
input = { image = "1x3x8x8", mask = [1, 8], inner = "" }
set = { training = false, keep = 0.5 }

[boards.rpi4]
host = "pi@desk"
identity = "~/key"
accept-host-key = true
threads = 2
timeout = 30
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_every_key(encoding, newline, home):
    (home / "armplan.toml").write_text(EVERYTHING, encoding, newline=newline)
    assert load_settings() == Settings(
        model=(Path("init.pb"), Path("predict.pb")),
        options=ModelOptions(
            {"image": (1, 3, 8, 8), "mask": (1, 8), "inner": None}, ["scores"], {"training": "false", "keep": "0.5"}
        ),
        data=Path("sample.npz"),
        board="rpi4",
        boards={"rpi4": BoardSettings(Target("pi@desk", home / "key", True, False, 30), 2)},
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'modle = "m.tflite"', "unknown key 'modle' at the top. Did you mean 'model'?"),
        (b"[boards.zynq]\nemulated = true", "Did you mean 'emulate'?"),
        (b"[boards.zinq]", "Did you mean 'zynq'?"),
        (b"[board.zynq]", "[boards.NAME]"),
        (b'[boards.zynq]\nmodel = "m.tflite"', "belongs at the top"),
        (b'host = "desk"', "belongs in a [boards.NAME] table"),
        (b'[boards.zynq]\nemulate = "false"', "must be true or false"),
        (b"[boards.zynq]\nthreads = true", "must be a whole number"),
        (b'[boards.zynq]\nemulate = true\nhost = "desk"', "Remove one"),
        (b'model = "models\\new.tflite"', "with / between folders"),
        ('model =\N{NO-BREAK SPACE}"m.tflite"'.encode(), r"model =\xa0"),
        (b"model = m.tflite", "line 1"),
        ('model = "m.tflite"'.encode("utf-16"), "UTF-8"),
    ],
)
def test_mistakes_are_named(content, message, home):
    (home / "armplan.toml").write_bytes(content)
    said = refusal(2, "inspect")
    assert "armplan.toml" in said and message in said


def test_options_belong_to_the_configured_model(home):
    shutil.copy(DIGITS, "mine.tflite")
    (home / "armplan.toml").write_text('model = "mine.tflite"\noutput = "conv1"')

    def outputs(*words):
        return [tensor["name"] for tensor in report("inspect", *words)["outputs"]]

    assert outputs() == outputs(home / "mine.tflite") == ["conv1"]
    assert outputs("--output", "conv2") == ["conv2"]
    assert outputs(DIGITS) == ["probabilities"]


def test_flags_override_the_boards_table(bundle_for, home):
    (home / "armplan.toml").write_text("[boards.local]\nthreads = 3")
    assert report("bench", bundle_for("local"))["conditions"]["threads"] == 3
    assert report("bench", bundle_for("local"), "--threads", 2)["conditions"]["threads"] == 2
