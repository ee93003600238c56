"""Lowerings on infinities, NaN, large offsets and large integers, against each format's own runtime."""

import numpy as np
import pytest

from armplan_compiler.errors import ModelError
from armplan_compiler.importers import import_model
from armplan_compiler.ir import ops, reference
from armplan_compiler.passes import simplify
from support.graphdefs import const, imported, node, placeholder
from support.onnx_models import assert_matches_onnx_runtime, model_of, noise, run_onnx_runtime, saved
from support.tflite_models import Model, fed, floats, op, options

LARGEST = np.finfo(np.float32).max


def spiked(*shape, at=None, value=np.inf):
    x = noise(*shape)
    x[at or tuple(size // 2 for size in shape)] = value
    return x


def declaration(name, x):
    kind = {"float32": "float"}.get(x.dtype.name, x.dtype.name)
    return f"{kind}{list(x.shape) if x.ndim else ''} {name}"


def onnx_file(folder, nodes, inputs, result="float", opset=19, **constants):
    declared = ", ".join(declaration(name, x) for name, x in inputs.items())
    return saved(model_of(f"({declared}) => ({result}[] y) {{ {nodes} }}", opset, **constants), folder)


def assert_onnx_agrees(folder, nodes, x, result="float", atol=1e-5, **constants):
    return assert_matches_onnx_runtime(onnx_file(folder, nodes, {"x": x}, result, **constants), atol, x=x)


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize(
    ("size", "attributes"),
    [
        ((3, 3), "strides=[2, 2]"),
        ((3, 3), "strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1], group=2"),
        ((3, 5), "strides=[2, 3], pads=[4, 5, 3, 4]"),
        ((1, 2), "strides=[2, 3]"),
        ((3, 2), "dilations=[2, 3]"),
        ((4, 3), "strides=[3, 4], dilations=[2, 2], pads=[1, 0, 0, 2]"),
        ((7,), "strides=[5], group=2"),
        ((3, 2, 3), "strides=[2, 2, 2]"),
    ],
)
def test_a_transposed_convolution_reaches_only_its_window(size, attributes, value, tmp_path):
    x, bias = spiked(2, 4, *[5] * len(size), value=value), noise(6 if "group" in attributes else 3)
    assert_onnx_agrees(tmp_path, f"y = ConvTranspose<{attributes}>(x, w, b)", x, w=noise(4, 3, *size), b=bias)


def test_a_kernel_that_is_a_multiple_of_the_stride_is_one_convolution(tmp_path):
    nodes = "y = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)"
    graph = assert_onnx_agrees(tmp_path, nodes, spiked(1, 4, 5, 5), w=noise(4, 3, 4, 4))
    assert sum(isinstance(step.op, ops.Conv) for step in graph.nodes) == 1


def test_infinite_transposed_weights_are_refused(tmp_path):
    with pytest.raises(ModelError, match="weights hold infinity or NaN"):
        import_model([onnx_file(tmp_path, "y = ConvTranspose(x, w)", {"x": noise(1, 1, 4)}, w=spiked(1, 1, 3))])


HALF = np.float32([2.109, 1e5, -1e5, 1e-9, 2049])
ONNX_ROWS = {
    "float16": ("h = Cast<to=10>(x) y = Cast<to=1>(h)", HALF, {}),
    "float16 like": ("h = CastLike(x, k) y = Cast<to=1>(h)", HALF, {"k": np.float16(0)}),
    "float16 of integers": ("h = Cast<to=10>(x) y = Cast<to=1>(h)", np.int32([2049, 70000]), {}),
    "float16 moved": ("h = Cast<to=10>(x) t = Transpose(h) y = Cast<to=1>(t)", HALF[None], {}),
    "float16 arithmetic": ("h = Cast<to=10>(x) r = Relu(h) y = Cast<to=1>(r)", HALF, {}),
    "clip below": ("y = Clip(x, k)", np.float32([np.inf, -np.inf, 0]), {"k": np.float32(-1)}),
    "clip above": ("y = Clip(x, , k)", np.float32([np.inf, -np.inf, 0]), {"k": np.float32(1)}),
    "log-sum-exp": ("y = ReduceLogSumExp(x, k)", np.float32([[LARGEST, 0], [-LARGEST] * 2]), {"k": [1]}),
    "log-softmax": ("y = LogSoftmax(x)", np.float32([[1e30, 0, -np.inf], [-LARGEST, -200, 100]]), {}),
    "softplus": ("y = Softplus(x)", np.float32([-1e30, -100, 100, 1e30, np.inf]), {}),
    "selu": ("y = Selu(x)", np.float32([-np.inf, -1e30, 100, 1e30, np.inf]), {}),
    "variance": ("y = MeanVarianceNormalization<axes=[1]>(x)", np.float32([[1, 2, 4, 9]]) + 30000, {}),
    "col2im": (
        "y = Col2Im<strides=[1, 2], pads=[1, 0, 0, 1], dilations=[2, 1]>(x, k, b)",
        spiked(2, 12, 12), {"k": [5, 6], "b": [2, 3]},
    ),
    "shortened transform": ("y = DFT(x, k)", spiked(1, 8, 1, at=(0, 7, 0)), {"k": np.int64(4)}),
    "grid sample": (
        "y = GridSample(x, k)",
        spiked(1, 1, 3, 3, at=(0, 0, 0, 0)), {"k": np.float32([[[[-3, -3], [-1, -1], [0.5, 0.5]]]])},
    ),
    "antialias": (
        'y = Resize<mode="linear", antialias=1>(x, , , k)', spiked(1, 1, 2, 13, at=(0, 0, 0, 9)), {"k": [1, 1, 2, 5]},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", ONNX_ROWS)
def test_onnx_floats(name, tmp_path):
    nodes, x, constants = ONNX_ROWS[name]
    assert_onnx_agrees(tmp_path, nodes, x, **constants)


def large_bytes(*shape):
    return noise(*shape, dtype=np.uint8) | np.uint8(0xC0)


INTEGER_ROWS = {
    "matmul": ("y = MatMulInteger(x, w)", "int32", {"x": large_bytes(3, 2000)}, {"w": large_bytes(2000, 5)}),
    "matmul of inputs": ("y = MatMulInteger(x, w)", "int32", {"x": large_bytes(3, 900), "w": large_bytes(900, 5)}, {}),
    "conv": (
        "y = ConvInteger<group=2>(x, w)", "int32", {"x": large_bytes(1, 400, 4, 4)}, {"w": large_bytes(4, 200, 3, 3)},
    ),
    "power": ("y = Pow(x, k)", "int64", {"x": np.int64([1001, -7, 4097])}, {"k": np.float32(3)}),
    "power of inputs": ("y = Pow(x, k)", "int64", {"x": np.int64([1001, 17]), "k": np.float32([3, 0.5])}, {}),
    "mean": ("y = ReduceMean(x)", "int32", {"x": np.int32([2**30, 2**30, 2**30 + 3])}, {}),
}  # fmt: skip


@pytest.mark.parametrize("name", INTEGER_ROWS)
def test_onnx_integers_are_exact(name, tmp_path):
    nodes, result, inputs, constants = INTEGER_ROWS[name]
    path = onnx_file(tmp_path, nodes, inputs, result, **constants)
    actual = reference.run(simplify(import_model([path])), inputs)["y"]
    np.testing.assert_array_equal(actual, run_onnx_runtime(path, inputs)["y"], strict=True)


@pytest.mark.parametrize("shape", ["", "[1]"])
@pytest.mark.parametrize("scanned", ["i", "going"])
def test_a_loop_gives_its_body_the_ranks_that_it_declares(shape, scanned, tmp_path):
    nodes = f"""y = Loop<body = step (int64{shape} i, bool{shape} going) => (bool{shape} more, float{shape} row) {{
        more = Identity(going) number = Cast<to=1>({scanned}) row = Add(number, x) }}>(count, start)"""
    assert_onnx_agrees(tmp_path, nodes, np.array(2, np.float32), count=np.int64(10), start=[True] if shape else True)


def test_a_loop_without_a_first_condition_stops_when_its_body_says(tmp_path):
    nodes = """y = Loop<body = step (int64 i, bool going, float[2] v) => (bool more, float[2] next) {
        more = Less(i, last) next = Add(v, v) }>(count, , x)"""
    assert_onnx_agrees(tmp_path, nodes, noise(2), count=np.int64(10), last=np.int64(3))


UPDATES = np.float32([[1, np.inf], [np.nan, 2], [3, -np.inf], [-np.inf, 4], [5, 6]])
TFLITE_ROWS = {
    "segment sum": lambda: op("SEGMENT_SUM", fed(UPDATES), [0, 1, 2, 2, 3]),
    "unsorted segment sum": lambda: op("UNSORTED_SEGMENT_SUM", fed(UPDATES), fed(np.int32([0, -1, 0, 2, 3])), 4),
    "scatter": lambda: op("SCATTER_ND", fed(np.int32([[4], [0], [1], [1], [2]])), fed(UPDATES), [6, 2], like=1),
    "mean": lambda: op("MEAN", fed(np.int32([2**30] * 4)), [0], using=options("Reducer")),
    "softmax": lambda: op("SOFTMAX", fed(np.float32([[1, 2, 4]]) + 1e6), using=options("Softmax", beta=0.3)),
    "transposed convolution": lambda: op(
        "TRANSPOSE_CONV", [1, 10, 10, 3], floats(3, 3, 3, 4), fed(spiked(1, 5, 5, 4, value=np.nan)), like=2,
        using=options("TransposeConv", strideH=2, strideW=2),
    ),
    "shortened transform": lambda: op(
        "COMPLEX_ABS", op("RFFT2D", fed(spiked(3, 6, at=(2, 5))), [2, 4], to="complex64"), to="float32"
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", TFLITE_ROWS)
def test_tflite(name, tmp_path):
    model = Model(TFLITE_ROWS[name]())
    graph = simplify(model.imported(tmp_path))
    (actual,), (expected,) = reference.run(graph, model.feeds(graph)).values(), model.litert()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


def test_tensorflow_batch_norm_subtracts_the_mean_first(tmp_path):
    """TensorFlow is not a test dependency, so this takes its formula in float64."""
    x, mean, variance = noise(1, 2, 2, 3) + np.float32(1e6), np.float32([1e6] * 3), np.float32([0.3, 1, 3])
    parts = {"scale": np.ones(3, np.float32), "shift": np.zeros(3, np.float32), "mean": mean, "variance": variance}
    text = placeholder("x", x.shape) + "".join(const(name, value) for name, value in parts.items())
    graph = imported(tmp_path, text + node("y", "FusedBatchNorm", "x", *parts, is_training=False))
    expected = (x.astype(float) - mean) / np.sqrt(variance + 1e-4)
    np.testing.assert_allclose(reference.run(graph, {"x": x})["y"], expected, rtol=1e-5)


def test_tensorflow_truncating_division_keeps_large_floats(tmp_path):
    x = np.float32([-7, 7, 1e30, np.inf, np.nan])
    text = placeholder("x", x.shape) + const("two", np.float32(2)) + node("y", "TruncateDiv", "x", "two")
    np.testing.assert_array_equal(reference.run(imported(tmp_path, text), {"x": x})["y"], np.trunc(x / 2))
