import json
import shutil

import numpy as np
import pytest

import armplan
from armplan.data.inputs import read_arrays, write_arrays
from armplan.reports.text import as_text
from support.sdk_command import DIGITS, EXAMPLE, SEVEN, refusal, report, sdk, with_runner, with_wrong_answer

needs_qemu = pytest.mark.skipif(not shutil.which("qemu-arm"), reason="qemu-arm is not installed")
LOCAL = (DIGITS, "--board", "local")


def test_boards():
    assert {board["name"]: board["core"]["name"] for board in report("boards")}["zynq"] == "cortex-a9"
    assert "Raspberry Pi 5" in sdk("boards").stdout


def test_inspect():
    found = report("inspect", DIGITS)
    image = {
        "name": "image",
        "dtype": "float32",
        "shape": [1, 8, 8, 1],
        "quantization": None,
        "axes": [],
        "frame": None,
    }
    assert found["inputs"] == [image]
    assert found["macs"] == 6 * 6 * 16 * 9 + 4 * 4 * 24 * 144 + 384 * 10


def test_inspect_between_cuts():
    text = sdk("inspect", DIGITS, "--input", "conv1=1x6x6x16", "--output", "conv2").stdout
    assert "int8 1x6x6x16" in text and "int8 1x4x4x24" in text and "zero point -128" in text


@needs_qemu
def test_the_example_deploys_with_a_bare_command(monkeypatch):
    monkeypatch.chdir(EXAMPLE)
    result = sdk("deploy", "--board", "zynq")
    assert "probabilities  identical" in result.stdout and "median" in result.stdout
    assert "emulated times" in result.stdout
    assert "Compiling" in result.stderr and "Compiling" not in result.stdout


@pytest.mark.parametrize("digit", [0, 3, 7])
def test_the_example_reads_its_samples(digit, bundle_for, home):
    found = report("run", bundle_for("local"), "--data", EXAMPLE / f"samples/{digit}.npz", "--save", "out")
    saved = np.load(home / "out")["probabilities"]
    assert saved.argmax() == digit and found["outputs"]["probabilities"]["values"] == saved.tolist()


@needs_qemu
def test_the_api_gives_the_same_bytes_here_and_emulated(bundle_for):
    here = armplan.Job(armplan.Model(DIGITS), "local", threads=3).run(read_arrays(SEVEN))
    there = armplan.Job(bundle_for("zynq"), target=armplan.Target(emulate=True)).run(SEVEN)
    assert here.outputs["probabilities"].tobytes() == there.outputs["probabilities"].tobytes()
    assert (here.conditions.emulated, here.conditions.threads) == (False, 3)
    assert (there.conditions.emulated, there.conditions.threads) == (True, 2)


def test_bench(bundle_for):
    latency = report("bench", bundle_for("local"), "--runs", 7)["latency"]
    assert latency["runs"] == 7 and 0 < latency["min_ms"] <= latency["median_ms"] <= latency["p99_ms"]


def test_profile_uses_the_models_names(bundle_for):
    profile = armplan.Job(bundle_for("local")).profile(runs=3)
    assert {layer.name: layer.macs for layer in profile.layers if layer.macs} == {
        "conv1": 5184,
        "conv2": 55296,
        "logits": 3840,
    }
    assert sum(layer.share for layer in profile.layers) == pytest.approx(1)
    text = "\n".join(as_text(profile))
    assert "conv2" in text and "emulated" not in text


def test_a_wrong_answer_fails_the_deployment(bundle_for, home):
    assert "'probabilities' is off by 1" in refusal(5, "deploy", with_wrong_answer(bundle_for("local"), home / "bad"))


@pytest.mark.parametrize(
    ("script", "words"),
    [("kill -ILL $$", "lacks instructions"), ("kill -KILL $$", "memory"), ("sleep 600", "--timeout")],
)
def test_a_failing_runner_is_explained(script, words, bundle_for, home):
    bundle = with_runner(bundle_for("local"), home / "bad", script)
    assert words in refusal(4, "run", bundle, "--data", SEVEN, "--timeout", 1 if "sleep" in script else 60)


def test_missing_qemu(monkeypatch, home):
    monkeypatch.setenv("PATH", str(home))
    assert "qemu-user" in refusal(4, "bench", DIGITS, "--board", "rpi4", "--emulate")


@pytest.mark.parametrize("length", [None, 0, 3000])
def test_a_bad_model_leaves_the_bundle_alone(length, bundle_for, home):
    bundle = shutil.copytree(bundle_for("local"), home / "bundle")
    if length is not None:
        (home / "bad.tflite").write_bytes(DIGITS.read_bytes()[:length])
    assert "bad.tflite" in refusal(3, "compile", "bad.tflite", "--board", "local", "-o", bundle)
    assert report("deploy", bundle)["checks"] == [{"output": "probabilities", "rule": "exact", "error": 0, "limit": 0}]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("inspect",), "name a model"),
        (("bench", DIGITS), "--board"),
        (("bench", DIGITS, "--board", "zinq"), "zynq"),
        (("bench", DIGITS, "--board", "zynq"), "--emulate"),
        (("bench", DIGITS, "--board", "zynq", "--emulate", "--host", "127.0.0.1"), "give one"),
        (("bench", DIGITS, "--board", "zynq", "--host", "127.0.0.1:ssh"), "[user@]host[:port]"),
        (("bench", DIGITS, "--board", "zynq", "--host", "127.0.0.1:70000"), "65535"),
        (("bench", *LOCAL, "--emulate"), "needs no --emulate"),
        (("bench", *LOCAL, "--threads", 0), "--threads"),
        (("bench", *LOCAL, "--seconds", "nan"), "--seconds"),
        (("inspect", DIGITS, "--input", "image=1x8xeight"), "1x224x224x3"),
        (("inspect", DIGITS, "--input", "image=1x8x8x1", "--input", "image=2x8x8x1"), "two different"),
        (("inspect", DIGITS, "--set", "image"), "NAME=VALUE"),
        (("run", *LOCAL), "'image' (float32 1x8x8x1)"),
        (("run", *LOCAL, "--data", "absent.npz"), "absent.npz"),
        (("run", *LOCAL, "--data", DIGITS), "numpy.savez"),
        (("run", *LOCAL, "--data", SEVEN, "--save", "absent/out.npz"), "folder that exists"),
    ],
)
def test_wrong_usage(words, message):
    assert message in refusal(2, *words)


def test_wrong_usage_of_a_bundle(bundle_for):
    bundle = bundle_for("local")
    assert "not for rpi4" in refusal(2, "bench", bundle, "--board", "rpi4", "--emulate")
    assert "already compiled" in refusal(2, "bench", bundle, "--output", "conv1")
    assert "already compiled" in refusal(2, "inspect", bundle)
    assert "sdk compile" in refusal(2, "deploy", bundle, "--data", SEVEN)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arr_0": np.zeros((1, 8, 8, 1), np.float32)}, "is missing; the data holds 'arr_0'"),
        ({"image": np.zeros((1, 8, 8, 1), np.uint8)}, "must be float32 1x8x8x1, not uint8 1x8x8x1"),
        ({"image": np.zeros((1, 1, 8, 8), np.float32)}, "must be float32 1x8x8x1, not float32 1x1x8x8"),
        ({"image": np.array([None])}, "of numbers"),
    ],
)
def test_wrong_data(arrays, message):
    np.savez("in.npz", **arrays)
    assert message in refusal(2, "run", *LOCAL, "--data", "in.npz")


def test_data_in_any_memory_order(bundle_for):
    image = np.asfortranarray(np.load(SEVEN)["image"].astype(">f4"))
    np.savez_compressed("in.npz", image=image, label=7)
    result = sdk("run", bundle_for("local"), "--data", "in.npz", "--json")
    assert json.loads(result.stdout)["outputs"] == report("run", bundle_for("local"), "--data", SEVEN)["outputs"]
    assert "no input for 'label'" in result.stderr


def test_any_tensor_name_can_be_saved(home):
    names = ["file", "allow_pickle", "a/b:0", "größe"]
    write_arrays(home / "out.npz", {name: np.array(index) for index, name in enumerate(names)})
    assert dict(np.load(home / "out.npz")) == {name: index for index, name in enumerate(names)}


def test_errors_as_json():
    assert json.loads(sdk("inspect", "absent.onnx", "--json", status=3).stdout)["exit_status"] == 3
