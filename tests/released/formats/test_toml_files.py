"""armplan.toml and a board file, with every key of version 1."""

import shutil
from pathlib import Path

import pytest

import armplan
from armplan import ModelOptions, Preprocessing, Recipe, Target
from armplan_boards import load_board
from support.sdk_command import DIGITS, refusal

with_and_without_version = pytest.mark.parametrize("first_line", ["", "version = 1\n"])


def boards_of(settings):
    return {name: (board.target, board.threads, board.backend) for name, board in settings.boards.items()}


@with_and_without_version
def test_settings(first_line, version_1, home):
    (home / "armplan.toml").write_text(first_line + (version_1 / "armplan.toml").read_text())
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
    settings = armplan.load_settings()
    assert (settings.model, settings.data, settings.board) == ((Path("model.onnx"),), Path("sample.npz"), "rpi4")
    assert settings.options == ModelOptions(*cuts, True, Path("photos"), recipe, images, "float32")
    assert boards_of(settings) == {
        "rpi4": (Target("pi@desk:2222", Path("key"), folder="/opt/models", timeout=60, **trust), 2, None),
        "zynq": (Target(serial="root@/dev/ttyUSB0", baud=921600), None, None),
        "board.toml": (Target(emulate=True), None, None),
    }


def test_the_other_keys_and_spellings_of_settings(version_1, home):
    shutil.copy(version_1 / "other_keys.toml", home / "armplan.toml")
    settings = armplan.load_settings()
    assert settings.model == (Path("init_net.pb"), Path("predict_net.pb"))
    assert settings.options == ModelOptions(
        inputs={"data": (1, 3, 227, 227)},
        outputs=["prob"],
        constants={"keep_prob": "1.0", "sizes": "1,2,3"},
        recipe=Recipe(keep_float=("fc*",)),
        preprocessing=Preprocessing(mean=(127.5,), scale=(1 / 58, 0.5, 2)),
        precision="fp16",
        backend="opencl",
    )
    assert boards_of(settings) == {"auto": (Target(), None, "cpu")}


@with_and_without_version
def test_a_board_file(first_line, version_1, home):
    (home / "mine.toml").write_text(first_line + (version_1 / "board.toml").read_text())
    board = load_board("mine.toml")
    assert (board.name, board.description) == ("mine", "A board of one's own")
    assert (board.core.name, board.core.l2_bytes, board.little_core.name) == ("cortex-a76", 2**20, "cortex-a55")
    assert (board.threads, board.gpu, board.baud, board.compatible) == (4, "Mali-G610", 1_500_000, ("maker,board",))


@pytest.mark.parametrize(
    "core", ["portable", *(f"cortex-a{n}" for n in (7, 9, 15, 53, "53-32bit", 55, 72, "72-32bit", 73, 76))]
)
def test_the_cores_that_board_files_and_bundles_name(core, home):
    (home / "mine.toml").write_text(f'core = "{core}"')
    assert load_board("mine.toml").core.name == core


@pytest.mark.parametrize("file", ["armplan.toml", "mine.toml"])
@pytest.mark.parametrize(
    ("version", "message"),
    [(2, "has format version 2, and this armplan reads version 1"), (0, "whole number"), ('"1"', "without quotes")],
)
def test_the_version_of_a_file_written_by_hand(file, version, message, home):
    (home / file).write_text(f"version = {version}\nkey_of_the_future = true")
    said = refusal(2, "compile", DIGITS, "--board", "mine.toml", "-o", "bundle")
    assert file in said and message in said
