"""Attention as exporters write it becomes one layer, with ONNX Runtime's results and no copies around it."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.backends.cpu.fused_attention import FusedAttention
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import reference
from armplan_compiler.passes import simplify
from support.onnx_models import model_of, noise, run_onnx_runtime, saved
from support.plans import run_sequence

PROJECTIONS = """
    qkv = MatMul(x, w) q0, k0, v0 = Split<axis=2>(qkv)
    q1 = Reshape(q0, heads) k1 = Reshape(k0, heads) v1 = Reshape(v0, heads)
    q = Transpose<perm=[0,2,1,3]>(q1) k = Transpose<perm=[0,2,3,1]>(k1) v = Transpose<perm=[0,2,1,3]>(v1)
    tokens = Shape<start=1, end=2>(x) count = Squeeze(tokens) positions = Range(zero, count, one)
    rows = Unsqueeze(positions, second) is_past = LessOrEqual(positions, rows) is_future = Less(rows, positions)
    keep = Unsqueeze(mask, middle) bias = Where(keep, nothing, lowest)
"""
JOINED = "o1 = Transpose<perm=[0,2,1,3]>(o) y = Reshape(o1, flat)"
WEIGHED = f"p = Softmax(s) o = MatMul(p, v) {JOINED}"


def rotation(x):
    return f"""{x}_cos = Gather(cos, positions) {x}_sin = Gather(sin, positions)
        {x}_real, {x}_imaginary = Split<axis=3>({x}) {x}_negated = Neg({x}_imaginary)
        {x}_quarter = Concat<axis=-1>({x}_negated, {x}_real)
        {x}_a = Mul({x}, {x}_cos) {x}_b = Mul({x}_quarter, {x}_sin) {x}_turned = Add({x}_a, {x}_b)"""


CONSTANTS = {
    "w": noise(12, 36) / 3, "heads": [0, 0, 3, 4], "flat": [0, 0, 12], "stacked": [6, -1, 4], "stacked_k": [6, 4, -1],
    "unstacked": [2, 3, -1, 4], "batch_heads": [2, 3], "six": [6], "zero": 0, "one": 1, "second": [1], "middle": [1, 2],
    "starts": [0, 0], "last_two": [2, 3], "triangle": np.tri(20, dtype=bool)[None, None],
    "learned": noise(1, 3, 20, 20), "cos": np.cos(noise(20, 4)), "sin": np.sin(noise(20, 4)),
    **{name: np.float32(x) for name, x in {"half": 0.5, "nothing": 0, "lowest": -3.4e38, "never": -np.inf}.items()},
}  # fmt: skip

FUSED = {
    "BERT": (f"a = MatMul(q, k) b = Div(a, half) s = Add(b, bias) {WEIGHED}", "ADD_BIAS"),
    "DistilBERT": (
        f"a = Mul(q, half) b = MatMul(a, k) drop = Not(keep) s = Where(drop, lowest, b) {WEIGHED}",
        "FILL_IF",
    ),
    "TensorFlow's DistilBERT": (f"a = MatMul(q, k) big = Neg(bias) s = Sub(a, big) {WEIGHED}", "ADD_BIAS"),
    "SDPA with its guard": (
        f"""a = Mul(q, half) b = Mul(k, half) c = MatMul(a, b) m = Where(keep, nothing, never) s = Add(c, m)
        p = Softmax(s) nan = IsNaN(p) safe = Where(nan, nothing, p) o = MatMul(safe, v) {JOINED}""",
        "ADD_BIAS",
    ),
    "GPT-2": (
        f"""a = MatMul(q, k) b = Mul(half, a) ends = Concat<axis=0>(tokens, tokens)
        visible = Slice(triangle, starts, ends, last_two) c = Where(visible, b, lowest) s = Add(c, bias) {WEIGHED}""",
        "FILL_FUTURE ADD_BIAS",
    ),
    "compared positions": (f"a = MatMul(q, k) s = Where(is_past, a, never) {WEIGHED}", "FILL_FUTURE"),
    "compared the other way": (f"a = MatMul(q, k) s = Where(is_future, never, a) {WEIGHED}", "FILL_FUTURE"),
    "negated": (f"a = MatMul(q, k) drop = Not(is_past) s = Where(drop, never, a) {WEIGHED}", "FILL_FUTURE"),
    "only the future": (f"a = MatMul(q, k) s = Where(is_past, lowest, a) {WEIGHED}", "FILL_IF"),
    "T5": (
        f"""a = MatMul(q, k) ends = Concat<axis=0>(tokens, tokens) near = Slice(learned, starts, ends, last_two)
        b = Add(near, a) s = Add(b, bias) {WEIGHED}""",
        "ADD_BIAS ADD_BIAS",
    ),
    "Gemma 2 and OPT": (
        f"a = MatMul(q, k) b = Div(a, half) c = Tanh(b) d = Mul(c, half) e = Add(d, bias) s = Max(e, lowest) {WEIGHED}",
        "TANH SCALE ADD_BIAS AT_LEAST",
    ),
    "Whisper": (
        f"""q3 = Reshape(q, stacked) k3 = Reshape(k, stacked_k) v3 = Reshape(v, stacked) a = MatMul(q3, k3)
        wide = Concat<axis=0>(batch_heads, tokens, tokens) b = Reshape(a, wide) c = Add(b, bias)
        narrow = Concat<axis=0>(six, tokens, tokens) s = Reshape(c, narrow) p = Softmax(s) o3 = MatMul(p, v3)
        o = Reshape(o3, unstacked) {JOINED}""",
        "ADD_BIAS",
    ),
    "Keras": (
        """a = Mul(q1, half) b = Einsum<equation="aecd,abcd->acbe">(k1, a) s = Add(b, bias) p = Softmax(s)
        o = Einsum<equation="acbe,aecd->abcd">(p, v1) y = Reshape(o, flat)""",
        "ADD_BIAS",
    ),
    "Llama": (
        f"""key = Transpose<perm=[0,2,1,3]>(k1) {rotation("q")} {rotation("key")}
        k2 = Transpose<perm=[0,1,3,2]>(key_turned) a = MatMul(q_turned, k2) s = Add(a, bias) {WEIGHED}""",
        "ADD_BIAS",
    ),
    "YOLO": (
        """s = MatMul(q, k) p = Softmax(s) a = Transpose<perm=[0,1,3,2]>(p) b = Transpose<perm=[0,1,3,2]>(v)
        o = MatMul(b, a) o1 = Transpose<perm=[0,3,1,2]>(o) y = Reshape(o1, flat)""",
        "",
    ),
}

NOT_FUSED = {
    "weights that are read again": """s = MatMul(q, k) p = Softmax(s) o = MatMul(p, v) m = ReduceMax(p)
        o1 = Mul(o, m) y = Transpose<perm=[0,2,1,3]>(o1)""",
    "a bias from the scores": f"a = MatMul(q, k) b = Abs(a) s = Add(a, b) {WEIGHED}",
    "a softmax over the queries": f"s = MatMul(q, k) p = Softmax<axis=2>(s) o = MatMul(p, v) {JOINED}",
    "a softmax over the heads": f"s = MatMul(q, k) p = Softmax<axis=1>(s) o = MatMul(p, v) {JOINED}",
    "a negative scale after a mask": f"a = MatMul(q, k) b = Where(keep, a, half) c = Neg(half) s = Mul(b, c) {WEIGHED}",
}


def inputs_of(tokens):
    """The second sequence has no token to attend to."""
    return {"x": noise(2, tokens, 12), "mask": np.arange(tokens) < np.array([[max(tokens - 2, 1)], [0]])}


def imported(formula, tokens, folder):
    text = f"(float[2, T, 12] x, bool[2, T] mask) => (y) {{{PROJECTIONS} {formula}}}"
    path = saved(model_of(text, **CONSTANTS), folder)
    return path, simplify(import_model([path], ImportOptions(dims={"T": tokens})))


def selected(formula, tokens, folder):
    """The graph that the CPU runs, having checked its values."""
    path, graph = imported(formula, tokens, folder)
    graph, inputs = CpuBackend(CORES["portable"]).select_kernels(graph).graph, inputs_of(1 if tokens == "1" else 7)
    np.testing.assert_allclose(reference.run(graph, inputs)["y"], run_onnx_runtime(path, inputs)["y"], atol=1e-5)
    return graph


@pytest.mark.parametrize("tokens", ["7", "1..20"])
@pytest.mark.parametrize("export", FUSED)
def test_an_export_is_fused(export, tokens, tmp_path):
    formula, modifiers = FUSED[export]
    graph = selected(formula, tokens, tmp_path)
    (attention,) = [node.op for node in graph.nodes if isinstance(node.op, FusedAttention)]
    assert [modifier.kind.name for modifier in attention.modifiers] == modifiers.split()
    assert not {"Transpose", "Softmax", "MatMul", "Broadcast", "mul"} & {node.op.kind for node in graph.nodes}


@pytest.mark.parametrize("export", FUSED)
def test_one_token_keeps_its_values(export, tmp_path):
    selected(FUSED[export][0], "1", tmp_path)


@pytest.mark.parametrize("case", NOT_FUSED)
def test_what_is_not_attention_stays(case, tmp_path):
    assert "Softmax" in {node.op.kind for node in selected(NOT_FUSED[case], "7", tmp_path).nodes}


def test_halves_of_another_tensor_are_no_rotation(tmp_path):
    formula = FUSED["Llama"][0].replace("Split<axis=3>(q)", "Split<axis=3>(v)")
    assert [node.op.kind for node in selected(formula, "7", tmp_path).nodes].count("Rotary") == 1


def test_one_plan_takes_each_length(tmp_path):
    (path, graph), steps = imported(FUSED["GPT-2"][0], "1..20", tmp_path), [inputs_of(n) for n in (20, 1, 5, 6, 17)]
    for step, actual in zip(steps, run_sequence(graph, "cortex-a72", steps), strict=True):
        np.testing.assert_allclose(actual["y"], run_onnx_runtime(path, step)["y"], atol=1e-5)
