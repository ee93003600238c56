"""ONNX operators over an axis whose length varies, against ONNX Runtime at several lengths."""

import numpy as np
import pytest

from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.onnx_models import model_of, noise, run_onnx_runtime, saved

LENGTH = "s = Shape(x) n = Gather(s, one) v = Unsqueeze(n, front) "
CONSTANTS = {
    "zero": 0, "one": 1, "two": 2, "minus": -1, "front": [0], "middle": [1], "three": [3], "back": [-1],
    "far": [2**63 - 1], "half": np.float32(0.5), "real_zero": np.float32(0), "real_one": np.float32(1),
}  # fmt: skip

ROWS = [
    ("y = Size(x)", {}),
    ("y = Range(zero, n, one)", {}),
    ("y = Range(one, n, two)", {}),
    ("e = Mul(n, two) y = Range(e, one, minus)", {}),
    ("f = Cast<to=1>(n) y = Range(real_zero, f, real_one)", {}),
    ("y = ConstantOfShape<value=float[1] {2.5}>(s)", {}),
    ("e = Concat<axis=0>(v, middle, middle, middle) y = Expand(x, e)", {}),
    ("k = Shape(s) o = ConstantOfShape<value=int64[1] {1}>(k) c = Equal(s, minus) e = Where(c, o, s) "
     "y = Expand(half, e)", {}),
    ("y = Slice(table, front, v)", {"table": noise(20, 2)}),
    ("y = Slice(x, front, three, middle)", {}),
    ("y = Slice(x, a, far, middle)", {"a": [-3]}),
    ("y = Slice(x, back, a, middle, b)", {"a": [-99], "b": [-2]}),
    ("y = Slice(x, a, b, middle, back)", {"a": [-5], "b": [-99]}),
    ("r = Concat<axis=0>(v, a) y = Tile(x, r)", {"a": [2, 1]}),
    ("d = Concat<axis=1>(x, x) e = Neg(d) f = Concat<axis=1>(d, e) a, y = Split<axis=1, num_outputs=2>(f)", {}),
    ("m = Sub(v, middle) k = Concat<axis=0>(middle, m) a, y = Split<axis=1>(x, k)", {}),
    ("m = Sub(a, v) p = Concat<axis=0>(middle, m) y = Pad(x, p, half, middle)", {"a": [6]}),
    ('y = Pad<mode="edge">(x, p, , middle)', {"p": [2, 3]}),
    ('d = Concat<axis=1>(x, a) y = Pad<mode="reflect">(d, p, , middle)', {"a": noise(2, 3, 4), "p": [2, 3]}),
    ('y = Pad<mode="wrap">(x, p, , middle)', {"p": [1, 1]}),
    ("t = Transpose<perm=[0,2,1]>(x) g = MatMul(x, t) y = Trilu<upper=0>(g)", {}),
    ("k = Concat<axis=0>(v, three) o = ConstantOfShape(k) y = EyeLike<k=-1>(o)", {}),
    ("k = Min(v, three) y, i = TopK<axis=1>(x, k)", {}),
    ("a, y = TopK(x, three)", {}),
    ("y = Flatten<axis=2>(x)", {}),
    ('y = Einsum<equation="bic,bjc->bij">(x, x)', {}),
    ("c = Greater(n, zero) y = If<then_branch = t() => (float a) {a = Flatten(x)}, "
     "else_branch = e() => (float b) {b = Neg(x)}>(c)", {}),
    ("c = Greater(n, two) y = If<then_branch = t() => (float a) {a = Abs(x)}, "
     "else_branch = e() => (float b) {b = Neg(x)}>(c)", {}),
    ("y = ReduceMean(x, middle)", {}),
    ("k = Cast<to=7>(x) y = ReduceMean(k, middle)", {}),
    ("y = InstanceNormalization(t, a, a) t = Transpose<perm=[0,2,1]>(x)", {"a": noise(4)}),
    ("y = CumSum<exclusive=1, reverse=1>(x, one)", {}),
    ("i = ArgMax<axis=1, select_last_index=1>(x) y = GatherElements<axis=1>(x, i)", {}),
    ("i = ArgMax<axis=1>(x) y = OneHot(i, n, a)", {"a": np.float32([0, 1])}),
    ("y = Gather<axis=1>(x, minus)", {}),
    ("e = Slice(x, three, middle, back) y = Exp(e)", {}),
    ("r = Reshape(x, a) y = STFT(r, two, w)", {"a": [2, -1, 1], "w": noise(3)}),
]  # fmt: skip


def imported(nodes, constants, folder, lengths="1..9"):
    model = model_of(f"(float[2, n, 4] x) => (y) {{{LENGTH}{nodes}}}", 19, **CONSTANTS, **constants)
    path = saved(model, folder)
    return path, import_model([path], ImportOptions(dims={"n": lengths}))


@pytest.mark.parametrize(("nodes", "constants"), ROWS, ids=[nodes[-50:] for nodes, _ in ROWS])
def test_an_operator_follows_the_length(nodes, constants, tmp_path):
    path, graph = imported(nodes, constants, tmp_path)
    graph = simplify(graph)
    for length in 1, 2, 5, 9:
        inputs = {"x": 3 * noise(2, length, 4)}
        actual, expected = reference.run(graph, inputs)["y"], run_onnx_runtime(path, inputs)["y"]
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Squeeze(x)", "rank would change in a run where n is 1"),
        ("y, i = TopK<axis=1>(x, three)", r"cannot take the top 3 .*--dim"),
        ("y = Gather<axis=1>(x, two)", "outside axis 1 .*--dim"),
    ],
)
def test_what_some_lengths_would_break_is_refused_until_the_range_leaves_them_out(nodes, words, tmp_path):
    with pytest.raises(ModelError, match=words):
        imported(nodes, {}, tmp_path)
    imported(nodes, {}, tmp_path, "3..9")


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        ("y = Slice(x, back, a, middle, back)", {"a": [-99]}),
        ("y = Slice(x, a, b, middle, c)", {"a": [-3], "b": [-99], "c": [-2]}),
        ("a = Slice(x, middle, far, middle) b = Slice(x, front, back, middle) y = Sub(a, b)", {}),
        ("a = Slice(x, c, far, middle) b = Slice(x, front, three, middle) y = Sub(a, b)", {"c": [-3]}),
        ("y = CumSum<exclusive=1>(x, one)", {}),
        ("y = CumSum<exclusive=1, reverse=1>(x, one)", {}),
    ],
)
def test_an_operator_follows_a_length_down_to_zero(nodes, constants, tmp_path):
    path, graph = imported(nodes, constants, tmp_path, "0..9")
    for length in 0, 1, 2, 9:
        inputs = {"x": noise(2, length, 4)}
        actual, expected = reference.run(simplify(graph), inputs)["y"], run_onnx_runtime(path, inputs)["y"]
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)
