"""What version 1 of each format looked like, in stored/. Later releases add files there, and never change these.

The quantized model's is in tests/host/quantizer.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import armplan
from armplan import BoardError, ModelOptions, Preprocessing, Recipe, Target
from armplan.settings import BoardSettings, Settings
from armplan.shelf import Shelf
from armplan.storage import HOME
from armplan.transports.local import LocalTransport
from armplan.versions import remove, rollback, status
from armplan_boards import load_board
from armplan_compiler.bundle import Bundle
from armplan_runtime.manifest import RUNNER, WEIGHTS, read_manifest
from armplan_runtime.tensors import tensors_from
from support.sdk_command import DIGITS, refusal, report

STORED = Path(__file__).with_name("stored")
NEWER = "has format version 2, and this armplan reads version 1"


@pytest.fixture
def bundle(bundle_for, home):
    """The example's plan.json and check.npz. A fresh build stands in for the programs, and nothing for the rest."""
    folder = shutil.copytree(STORED / "bundle", home / "bundle")
    for name in read_manifest(folder)["files"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    for name in RUNNER, WEIGHTS:
        shutil.copy(bundle_for("local") / name, folder)
    return folder


def test_a_bundle(bundle):
    opened = Bundle.open(bundle)
    assert (opened.board, opened.macs, opened.layers[1].name) == ("local", 64320, "conv1")
    assert tensors_from(read_manifest(bundle)["inputs"])["image"].shape == (1, 8, 8, 1)
    assert report("deploy", bundle)["checks"] == [{"output": "probabilities", "rule": "exact", "error": 0, "limit": 0}]


def test_a_newer_bundle(bundle):
    (bundle / "plan.json").write_text('{"format": "armplan-bundle", "version": 2}')
    assert NEWER in refusal(2, "deploy", bundle)


@pytest.mark.parametrize("first_line", ["", "version = 1\n"])
def test_settings(first_line, home):
    (home / "armplan.toml").write_text(first_line + (STORED / "armplan.toml").read_text())
    recipe = Recipe(
        ranges="percentile",
        percentile=99.9,
        keep_float=("head/*",),
        max_error=0.1,
        auto_float=True,
        input_type="uint8",
        output_type="int8",
    )
    images = Preprocessing(resize="pad", crop=0.875, channels="bgr", mean=(104, 117, 123), scale=(1 / 128,))
    cuts = {"image": (1, 3, 320, 320)}, ["boxes", "scores"], {"is_training": "false"}
    trust = dict.fromkeys(["accept_host_key", "replace_host_key", "legacy_ssh"], True)
    assert armplan.load_settings() == Settings(
        model=(Path("model.onnx"),),
        options=ModelOptions(*cuts, True, Path("photos"), recipe, images, "float32"),
        data=Path("sample.npz"),
        board="rpi4",
        boards={
            "rpi4": BoardSettings(Target("pi@desk:2222", Path("key"), folder="/opt/models", timeout=60, **trust), 2),
            "zynq": BoardSettings(Target(serial="root@/dev/ttyUSB0", baud=921600)),
            "board.toml": BoardSettings(Target(emulate=True)),
        },
    )


@pytest.mark.parametrize("first_line", ["", "version = 1\n"])
def test_a_board_file(first_line, home):
    (home / "mine.toml").write_text(first_line + (STORED / "board.toml").read_text())
    board = load_board("mine.toml")
    assert (board.core.name, board.core.l2_bytes, board.little_core.name) == ("cortex-a76", 2**20, "cortex-a55")
    assert (board.threads, board.gpu, board.baud, board.compatible) == (4, "Mali-G610", 1_500_000, ("maker,board",))


@pytest.mark.parametrize("file", ["armplan.toml", "mine.toml"])
@pytest.mark.parametrize(("version", "message"), [(2, NEWER), (0, "whole number"), ('"1"', "without quotes")])
def test_the_version_of_a_file_written_by_hand(file, version, message, home):
    (home / file).write_text(f"version = {version}\nkey_of_the_future = true")
    said = refusal(2, "compile", DIGITS, "--board", "mine.toml", "-o", "bundle")
    assert file in said and message in said


@pytest.mark.parametrize(
    ("command", "file", "ms"), [("bench", "benchmark.json", 0.020323), ("profile", "profile.json", 0.020536)]
)
def test_saved_measurements(command, file, ms, bundle_for, home):
    fresh = report(command, bundle_for("local"), "--runs", 1, "--save", "fresh.json")
    stored, _ = armplan.compare([STORED / file, "fresh.json"]).results
    assert (fresh["version"], stored.model, stored.macs, stored.ms) == (1, "digits", 64320, ms)
    (home / "newer.json").write_text(json.dumps({"version": 2}))
    assert NEWER in refusal(2, "compare", "fresh.json", "newer.json")


@pytest.fixture
def board():
    with closing(LocalTransport()) as transport:
        transport.chore("fill the shelf", (STORED / "shelf.sh").read_text())
        yield transport


def test_the_versions_on_a_board(board):
    (model,) = status(board, HOME, None).models
    assert (model.name, model.current.since, model.previous.since[:10]) == (
        "net",
        "2023-11-15T22:13:20+00:00",
        "2023-11-14",
    )
    assert model.current.damaged == model.previous.damaged == ()
    rollback(board, HOME, "net")
    assert board.fetch("armplan/net/current/weights.bin") == b"old"


def test_a_newer_layout_on_a_board_is_left_alone(board):
    before = board.chore("mark it", "cd armplan/net; : > layout-2; rm current previous; ls -R")

    def deploy(*place):
        with Shelf(*place).workplace():
            pass

    for action in status, rollback, remove, deploy:
        with pytest.raises(BoardError, match="has layout version 2, and this armplan reads version 1"):
            action(board, HOME, "net")
    assert board.chore("list it", "cd armplan/net; ls -R") == before
