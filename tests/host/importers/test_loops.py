"""Loops repeat their stages, so a plan does not grow with the number of iterations."""

import numpy as np
import onnxruntime
import pytest

from armplan_boards import CORES
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import ops, reference
from armplan_compiler.passes import simplify
from support.onnx_models import model_of, saved
from support.planning import make_plan
from support.plans import run_sequence

RNG = np.random.default_rng(0)


def noise(*shape):
    return RNG.normal(size=shape).astype(np.float32) / 2


RECURRENT = model_of(
    """(float[time, 2, 5] x, int32[2] ends) => (lstm, last, cell, gru) {
        lstm, last, cell = LSTM<hidden_size = 6, direction = "bidirectional">(x, w, r, b)
        gru = GRU<hidden_size = 6, direction = "reverse", linear_before_reset = 1>(x, gw, gr, , ends)
    }""",
    w=noise(2, 24, 5), r=noise(2, 24, 6), b=noise(2, 48), gw=noise(1, 18, 5), gr=noise(1, 18, 6),
)  # fmt: skip
CONTROL = model_of(
    """(float[time, 2, 5] x, int32[2] ends) => (first, second, rows, total, scanned) {
        gain = Tanh(x)
        start = ReduceMean<axes = [0], keepdims = 0>(x)
        size = Shape(x)
        count = Gather(size, zero)
        first, second, rows = Loop<body = outer(int64 i, bool go, float[2, 5] a, float[2, 5] b) => (on, c, d, row) {
            on = Identity(go)
            item = Gather(gain, i)
            c = Identity(b)
            mixed = MatMul(a, m)
            d = Loop<body = inner(int64 j, bool more, float[2, 5] v) => (again, u) {
                again = Identity(more)
                sum = Add(v, item)
                u = Sin(sum)
            }>(nine, , mixed)
            row = Concat<axis = 1>(a, d, start)
        }>(count, , start, gain_free)
        total, scanned = Scan<num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
            scan_output_directions = [1], body = step(float[2, 5] s, float[2, 5] e) => (t, old) {
            t = Add(s, e)
            old = Mul(s, e)
        }>(start, x)
    }""",
    opset=17, zero=np.int64(0), nine=np.int64(9), m=noise(5, 5), gain_free=noise(2, 5),
)  # fmt: skip


def imported(model, time, folder):
    return import_model([saved(model, folder)], ImportOptions(dims={"time": time}))


@pytest.mark.parametrize(
    ("core", "time", "lengths"),
    [("portable", "1..20", [20, 1, 7]), ("cortex-a9", "12", [12, 12]), ("portable", "3", [3])],
)
@pytest.mark.parametrize("model", [RECURRENT, CONTROL], ids=["recurrent", "control"])
def test_loops_match_onnx_runtime(model, core, time, lengths, tmp_path, shrink_cache):
    shrink_cache(core, 2000)
    graph, session = imported(model, time, tmp_path), onnxruntime.InferenceSession(model.SerializeToString())
    steps = [{"x": noise(n, 2, 5), "ends": np.int32([n, n // 2 + 1])} for n in lengths]
    for inputs, actual in zip(steps, run_sequence(simplify(graph), core, steps, threads=2), strict=True):
        on_host = reference.run(graph, inputs)
        for name, expected in zip(graph.outputs, session.run(list(graph.outputs), inputs), strict=True):
            for result in actual, on_host:
                np.testing.assert_allclose(result[name], expected, atol=2e-5, rtol=1e-4, strict=True, err_msg=name)


@pytest.mark.parametrize("model", [RECURRENT, CONTROL], ids=["recurrent", "control"])
def test_a_thousand_steps_take_the_code_of_ten(model, tmp_path):
    graphs = [simplify(imported(model, time, tmp_path)) for time in ("10", "1000")]
    short, long = (make_plan(graph, CORES["cortex-a53"]) for graph in graphs)
    assert any(isinstance(node.op, ops.Loop) for node in graphs[0].nodes)
    assert len(long.layers) == len(short.layers) and len(long.sources["plan.c"]) < 1.1 * len(short.sources["plan.c"])
    assert sum(layer.macs for layer in long.layers) == graphs[1].macs == 100 * graphs[0].macs
