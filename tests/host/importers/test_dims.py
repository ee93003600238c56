"""--dim, names in --input shapes, and --state for the ports of a decoder."""

import shlex

import numpy as np
import pytest

from armplan import Model, ModelOptions, inspect
from armplan.reports.text import as_text
from armplan.text import parse_shape
from armplan_compiler.errors import UsageError
from armplan_compiler.importers import Diagnosis, ImportOptions, import_model
from armplan_compiler.ir import reference
from support.onnx_models import model_of, noise, saved

ENCODER = "(float[batch, tokens, 4] x, float[batch, tokens, 1] mask) => (float[batch, tokens, 4] y) {y = Mul(x, mask)}"
DECODER = """(float[batch, new, 4] x, float[batch, past_length, 4] past, float[batch, "past_length + 1", 1] mask)
    => (y, present) {present = Concat<axis=1>(past, x) y = Mul(present, mask)}"""
IMAGE = "(float[n, 3, height, width] x) => (y) {y = Conv(x, w)}"


def imported(text, folder, **options):
    return import_model([saved(model_of(text, w=noise(2, 3, 3, 3)), folder)], ImportOptions(**options))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (ENCODER, "--dim batch=1 --dim tokens=1..128"),
        (DECODER, "--dim batch=1 --dim new=1 --dim past_length=0..128"),
        (IMAGE, "--dim n=1 --dim height=224 --dim width=224"),
    ],
)
def test_a_refusal_for_open_axes_gives_a_line_that_works(text, line, tmp_path):
    with pytest.raises(Diagnosis, match=f"The axes of its inputs are:\n  x \\[(?s:.*): {line}$"):
        imported(text, tmp_path)
    imported(text, tmp_path, dims=dict(word.split("=") for word in shlex.split(line)[1::2]))


def test_sizes_that_cannot_be_guessed_are_left_to_the_user(tmp_path):
    with pytest.raises(Diagnosis, match=r"for each N: --dim 'mel bins=N'$"):
        imported('(float[1, "mel bins", 9, 9] x) => (y) {y = Conv(x, w)}', tmp_path)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (ENCODER, {"dims": {"token": "8"}}, "--dim token: no input has an axis of that name. Did you mean 'tokens'"),
        (ENCODER, {"dims": {"tokens": "8", "N": "2"}}, "The names are 'batch', 'tokens'"),
        (ENCODER, {"dims": {"tokens": "1-8"}}, "a range such as 1..128"),
        (ENCODER, {"dims": {"tokens": "batch", "batch": "tokens"}}, "give a size"),
        (ENCODER, {"inputs": {"x": (1, "T", 4)}}, "its shape names 'T'.* add --dim T=1..128"),
        ("(float[1, 4] x) => (y) {y = Neg(x)}", {"dims": {"T": "3"}}, "names no axes.*--input INPUT=1xTx40"),
    ],
)
def test_a_name_that_leads_nowhere_is_an_error(text, options, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        imported(text, tmp_path, **options)


def test_a_shape_may_name_its_axes(tmp_path):
    assert parse_shape("x", "1xTx40") == parse_shape("x", "1, T, 40") == (1, "T", 40)
    assert parse_shape("x", "1,max_frames+1") == (1, "max_frames+1") and parse_shape("x", "1x2,3") == (1, 2, 3)
    graph = imported("(float[1, ?, 4] x) => (y) {y = Neg(x)}", tmp_path, inputs={"x": (1, "T", 4)}, dims={"T": "1..8"})
    assert reference.run(graph, {"x": noise(1, 3, 4)})["y"].shape == (1, 3, 4)


def test_a_pinned_value_fills_the_true_length(tmp_path):
    options = {"dims": {"past_length": "0..4", "new": "1"}, "constants": {"mask": "2"}, "state": {"past": "present"}}
    graph = imported(DECODER, tmp_path, **options)
    *_, last = reference.run_sequence(graph, [{"x": np.ones((1, 1, 4))}] * 3)
    np.testing.assert_array_equal(last["y"], np.full((1, 3, 4), 2, np.float32), strict=True)


def test_a_cut_keeps_an_unread_input_only_to_set_a_length(tmp_path):
    text = "(float[1, n] a, float[1, n] b) => (y, z) {y = Neg(b) z = Shape(a)}"
    assert list(imported(text, tmp_path, dims={"n": "1..4"}, outputs=["y"]).inputs) == ["b"]
    assert list(imported(text, tmp_path, dims={"n": "1..4"}, outputs=["z"]).inputs) == ["a"]


def test_inspect_shows_names_and_ranges_even_of_a_refused_model(tmp_path):
    options = ModelOptions(dims={"past_length": (0, 8), "new": 1}, state={"past": "present"})
    lines = [
        " ".join(line.split()) for line in as_text(inspect(Model(saved(model_of(DECODER), tmp_path), options=options)))
    ]
    assert lines[:4] == [
        "input x float32 [batch=1, new=1, 4]",
        "input mask float32 [batch=1, past_length + 1=1..9, 1]",
        "state past float32 [batch=1, past_length=0..8, 4]",
        "output y float32 [1, past_length + 1=1..9, 4]",
    ]
    with pytest.raises(
        Diagnosis, match=r"operator local.Odd(?s:.*)\n  x \[batch, new=1, 4\]\n  past \[batch, past_length=0..8"
    ):
        inspect(Model(saved(model_of(DECODER.replace("Mul", "local.Odd")), tmp_path), options=options))
