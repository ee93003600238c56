"""The cuts and pins that a diagnosis suggests."""

import itertools
import json

import pytest

from armplan.reports.json import error_as_json
from armplan_compiler.importers import Diagnosis, ImportOptions, import_model
from support.graphdefs import imported, node, placeholder
from support.onnx_models import model_of, noise, saved


def diagnosed(path, **options):
    with pytest.raises(Diagnosis) as caught:
        import_model([path], ImportOptions(**options))
    return caught.value


def onnx_file(folder, nodes, inputs="", result="float[] y"):
    text = f"(float[4, 4] x {inputs}) => ({result}) {{ {nodes} }}"
    return saved(model_of(text, w=noise(4, 4), rate=16000, three=3), folder)


def chain(kind, first, last, count):
    names = [first, *(f"{last}{i}" for i in range(count - 1)), last]
    operand = ", w" if kind == "MatMul" else ""
    return " ".join(f"{new} = {kind}({old}{operand}) " for old, new in itertools.pairwise(names))


BRANCH = "g () => (float[4, 4] r) {{ {} }}".format(chain("MatMul", "b", "r", 3))
CUTS = {
    "late": (chain("MatMul", "x", "a", 2) + "b = local.Odd(a) " + chain("Sin", "b", "y", 20), ["--output", "a"]),
    "early": (chain("Sin", "x", "a", 9) + "b = local.Odd(a) " + chain("MatMul", "b", "y", 2), ["--input", "b=SHAPE"]),
    "middle": (chain("MatMul", "x", "a", 3) + "b = local.Odd(a) " + chain("MatMul", "b", "y", 3), []),
    "both ends": ("a = Sin(x) b = local.Odd(a) " + chain("MatMul", "b", "c", 3) + "y = local.Odd(c)", []),
    "no layers": ("a = Sin(x) b = local.Odd(a) " + chain("Sin", "b", "c", 3) + "y = local.Odd(c)", []),
    "network in a branch": (
        f"a = MatMul(x, w) b, c = local.Odd(a) d = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c) "
        "y = local.Odd(d)",
        [],
    ),
}


@pytest.mark.parametrize("name", CUTS)
def test_a_cut_keeps_most_of_the_network(name, tmp_path):
    nodes, cut = CUTS[name]
    diagnosis = diagnosed(onnx_file(tmp_path, nodes))
    assert diagnosis.cut == cut
    assert ("Export the model without" in str(diagnosis)) == (not cut)


def branches(then, otherwise):
    first, second = f"a () => (float[] t) {{ t = {then} }}", f"b () => (float[] e) {{ e = {otherwise} }}"
    return f"If<then_branch = {first}, else_branch = {second}>"


PINS = {
    "shape": ("y = Reshape(x, s)", ", int64[2] s", "float[2, 8] y", {"s": "2,8"}),
    "open shape": ("y = Reshape(x, s)", ", int64[3] s", "float[] y", {"s": "1,1,-1"}),
    "axis": ("a = Mul(x, gain) y = CumSum(a, s)", ", int64 s, float gain", "float[] y", {"s": "1"}),
    "small data": ("a = CumSum(v, s) y = Add(x, a)", ", int64 s, float[4] v", "float[] y", {"s": "0"}),
    "two in turn": ("a = Unsqueeze(x, k) y = CumSum(a, s)", ", int64 s, int64[1] k", "float[] y", {"k": "1", "s": "1"}),
    "rate": (f"c = Equal(sr, rate) y = {branches('Sin(x)', 'Size(x)')}(c)", ", int64 sr", "float[] y", {"sr": "16000"}),
    "branch": (f"y = {branches('Sin(x)', 'local.Odd(x)')}(c)", ", bool c", "float[] y", {"c": "true"}),
}


@pytest.mark.parametrize("name", PINS)
def test_a_suggested_pin_works(name, tmp_path):
    *model, pins = PINS[name]
    path = onnx_file(tmp_path, *model)
    assert str(diagnosed(path)).count(" ".join(f"--set {name}={value}" for name, value in pins.items())) == 1
    assert len(diagnosed(path).pins) == 2 * len(pins)
    assert "x" in import_model([path], ImportOptions(constants=pins)).inputs


def test_a_value_that_cannot_be_guessed_is_left_to_the_user(tmp_path):
    path = onnx_file(tmp_path, "a = Reshape(x, s) y = DepthToSpace<blocksize=2>(a)", ", int64[4] s")
    assert json.loads(error_as_json(diagnosed(path)))["pins"] == ["--set", "s=VALUE"]
    assert import_model([path], ImportOptions(constants={"s": "1,4,2,2"})).outputs["y"].shape == (1, 1, 4, 4)


@pytest.mark.parametrize("nodes", ["a = Mul(x, s) y = Unique(a)", "y = local.Odd(x, s)", "y = Unique(s)"])
def test_no_pin_is_suggested_that_does_not_help_or_leaves_nothing_to_run(nodes, tmp_path):
    assert "--set" not in str(diagnosed(onnx_file(tmp_path, nodes, ", float[1] s")))


def test_a_sample_rate_is_pinned(tmp_path):
    text = placeholder("x", (1, 4, 129)) + placeholder("rate", (), "int32") + node("y", "Mfcc", "x", "rate")
    with pytest.raises(Diagnosis, match=r"--set rate=16000$"):
        imported(tmp_path, text)


def test_a_cut_after_decoding_pins_the_sample_rate(tmp_path):
    text = placeholder("file", (), "uint8") + node("wave", "DecodeWav", "file")
    text += node("power", "AudioSpectrogram", "wave", window_size=256, stride=128) + node(
        "y", "Mfcc", "power", "wave:1"
    )
    with pytest.raises(Diagnosis, match=r"add: --input wave=SHAPE --set wave:1=16000$"):
        imported(tmp_path, text)
    assert imported(tmp_path, text, inputs={"wave": (512, 1)}, constants={"wave:1": "16000"}).outputs["y"].rank == 3
