from dataclasses import replace

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.backends.half_precision import in_half_precision
from armplan_compiler.backends.half_range import out_of_range
from armplan_compiler.errors import UsageError
from armplan_compiler.importers import import_model
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import FLOAT16, FLOAT32, Graph, apply, constant, placeholder
from armplan_compiler.passes import simplify
from support.convolutions import float_conv, window
from support.onnx_models import model_of, noise, run_onnx_runtime, saved
from support.planning import opencl_backend
from support.plans import run_plan, run_sequence

A76 = CORES["cortex-a76"]


def network():
    rng = np.random.default_rng(0)
    image = placeholder("image", (1, 15, 13, 3))
    stem = float_conv(rng, image, 21, window(3, 2))
    x = float_conv(rng, float_conv(rng, stem, 21, window(3), groups=21), 21, window())
    x = builder.binary("prelu", builder.mul(builder.clip(builder.add(x, stem), -1, 3), 0.5), rng.normal(size=21))
    x = float_conv(rng, builder.concat([x, stem], 3), 35, window(3))
    scores = float_conv(rng, apply(ops.MaxPool(window(2, 2)), x), 5, window())
    graph = Graph({"image": image}, {"features": x, "scores": builder.softmax(scores)})
    return graph, {"image": rng.normal(size=image.shape).astype(np.float32)}


def to_half_precision(graph, core):
    return CpuBackend(core, half_precision=True).select_kernels(graph).graph


def test_stays_close_to_float32_and_keeps_its_interface():
    graph, inputs = network()
    actual = run_plan(graph, A76.name, inputs, threads=2, half_precision=True)
    for name, expected in reference.run(graph, inputs).items():
        assert actual[name].dtype == np.float32
        assert 0 < np.abs(actual[name] - expected).max() < 1e-2 * np.abs(expected).max()


def test_layers_before_and_after_a_length_that_the_data_decides(tmp_path):
    model = model_of(
        """(float[12, 8] x, float[12] scores) => (float[] y, float[] total) {
            features = MatMul(x, w) keep = Greater(scores, zero) rows = Compress<axis=0>(features, keep)
            product = MatMul(rows, w) sum = Add(product, rows) y = Relu(sum) total = ReduceSum<axes=[0]>(y)
        }""",
        opset=11, w=noise(8, 8) / 2, zero=np.float32(0),
    )  # fmt: skip
    graph = simplify(import_model([path := saved(model, tmp_path)]))
    halves = [node for node in to_half_precision(graph, A76).nodes if node.dtype == FLOAT16 and node.varies]
    assert any(isinstance(node.op, ops.Conv) for node in halves)
    steps = [{"x": noise(12, 8), "scores": np.arange(12, dtype=FLOAT32) + kept - 11} for kept in (12, 0, 5, 1)]
    for inputs, actual in zip(steps, run_sequence(graph, A76.name, steps, half_precision=True), strict=True):
        for name, expected in run_onnx_runtime(path, inputs).items():
            limit = 1e-2 * np.abs(expected).max(initial=0)
            np.testing.assert_allclose(actual[name], expected, rtol=0, atol=limit, strict=True)


def test_converts_only_around_operators_with_no_half_kernel():
    nodes = to_half_precision(network()[0], A76).nodes
    assert {node.dtype for node in nodes if isinstance(node.op, ops.Conv | ops.Binary | ops.Clip)} == {FLOAT16}
    assert sum(isinstance(node.op, ops.Cast) for node in nodes) == 4


def test_a_core_without_the_arithmetic_is_refused():
    with pytest.raises(UsageError, match="cortex-a72"):
        to_half_precision(network()[0], CORES["cortex-a72"])


def test_weights_beyond_its_range_are_not_converted():
    image = placeholder("image", (1, 4, 4, 3))
    conv = float_conv(np.random.default_rng(0), image, 4, window()).op
    graph = Graph({"image": image}, {"y": apply(replace(conv, weights=conv.weights * 1e6), image)})
    with pytest.raises(UsageError, match="changes nothing"):
        to_half_precision(graph, A76)


def dense(x, weights):
    return builder.dense(x, constant(weights, FLOAT32))


def summed(x):
    return dense(x, np.ones((1, x.shape[1])))


NORMALIZATIONS = {
    "l2": lambda x: builder.mul(x, builder.unary("rsqrt", builder.reduce("sum", builder.mul(x, x), [1]))),
    "summed by a dense layer": lambda x: builder.div(x, builder.unary("sqrt", summed(builder.mul(x, x)))),
    "scaled first": lambda x: builder.div(
        x, builder.unary("sqrt", summed(builder.mul(builder.mul(x, 2), builder.add(x, 1))))
    ),
    "power": lambda x: builder.div(x, builder.unary("sqrt", summed(builder.add(builder.binary("pow", x, 2), 1)))),
    "softmax": lambda x: builder.div(e := builder.unary("exp", builder.mul(x, 0.02)), summed(e)),
    "dot product": lambda x: builder.reduce("sum", builder.mul(x, dense(x, np.eye(16))), [1]),
}


@pytest.mark.parametrize("backend", [CpuBackend(A76, True), opencl_backend(A76, True)], ids=["cpu", "opencl"])
@pytest.mark.parametrize("name", NORMALIZATIONS)
def test_squares_and_exponentials_stay_in_float32_without_data(name, backend):
    rng, x = np.random.default_rng(0), placeholder("x", (1, 16))
    graph = Graph({"x": x}, {"y": NORMALIZATIONS[name](dense(x, rng.normal(size=(16, 16))))})
    inputs = {"x": rng.uniform(0, 255, x.shape).astype(np.float32)}
    halved = in_half_precision(graph, backend.half_layers(graph))
    expected = reference.run(graph, inputs)["y"]
    assert 0 < np.abs(reference.run(halved, inputs)["y"] - expected).max() < 0.02 * np.abs(expected).max()


def test_a_gate_stays_in_half_precision():
    x = placeholder("x", (1, 16))
    y = dense(x, np.eye(16))
    gated = builder.mul(y, builder.clip(builder.add(y, 3), 0, 6))
    assert gated in CpuBackend(A76, True).half_layers(Graph({"x": x}, {"y": gated}))


@pytest.mark.parametrize("weights", [np.full((1, 1000), 1e-3), np.resize([1, -1], (1, 9000)), np.eye(9) * 1e-6])
def test_long_sums_and_tiny_weights_stay_in_float32(weights):
    x = placeholder("x", (1, weights.shape[1]))
    assert not CpuBackend(A76, True).half_layers(Graph({"x": x}, {"y": dense(x, weights)}))


@pytest.mark.parametrize(("size", "fits"), [(1, True), (0, True), (1e-6, False), (1e5, False), (2e4, False)])
def test_samples_show_what_is_out_of_range_even_behind_an_activation(size, fits):
    image = placeholder("image", (1, 1, 1, 4))
    conv = apply(ops.Conv(np.ones((1, 1, 1, 4), FLOAT32), np.ones(1, FLOAT32), window(), 1, 0, 6), image)
    found = out_of_range(Graph({"image": image}, {"y": conv}), [{"image": np.full(image.shape, size, FLOAT32)}])
    assert (conv not in found) == fits
