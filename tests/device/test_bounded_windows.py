"""Convolutions and pools over a bounded axis or batch, against ONNX Runtime."""

import numpy as np
import pytest

from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import ops
from armplan_compiler.passes import simplify
from armplan_compiler.passes.helpers.layout import is_costly
from support.onnx_models import model_of, noise, run_onnx_runtime, saved
from support.plans import run_sequence

WEIGHTS = {
    "w1": noise(8, 4, 5) / 4, "d1": noise(8, 1, 3), "t1": noise(8, 3, 4) / 3, "b": noise(8),
    "w": noise(8, 4, 2, 3) / 4, "d": noise(8, 1, 3, 3) / 2, "p": noise(5, 8, 1, 1) / 2, "q": noise(5, 4, 1, 1),
    "pads": [0, 0, 2, 0, 0, 1], "s": np.float32(0.05), "z": np.int8(3), "k": noise(8, 4, 5, dtype=np.int8),
    "ks": np.float32(0.002), "kz": np.int8(0), "twice": np.float32([1, 1, 2, 2]),
}  # fmt: skip
SHAPES = {
    "audio": (1, 4, "n"),
    "wide": (1, 4, 6, "n"),
    "tall": (2, 4, "n", 5),
    "batch": ("n", 4, 5, 6),
    "both": ("n", 4, "n"),
}
FIRST = {
    "audio": "a = Conv<pads=[2,2]>(audio, w1, b) ar = Relu(a)",
    "wide": "c = Conv<pads=[0,2,1,0]>(wide, w, b) cr = Relu(c)",
}
LAYERS = [
    "Conv<group=8, strides=[2], dilations=[2], pads=[3,1]>(ar, d1)",
    'Conv<auto_pad="SAME_UPPER", strides=[3]>(audio, w1)',
    "Conv(padded, w1) padded = Pad(longer, pads) longer = Concat<axis=2>(audio, audio)",
    "ConvTranspose<strides=[2], pads=[1,1]>(ar, t1)",
    "MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(a)",
    "MaxPool<kernel_shape=[3], strides=[2], pads=[1,1], ceil_mode=1>(a)",
    "AveragePool<kernel_shape=[4], pads=[1,2]>(a)",
    "GlobalAveragePool(ar)",
    "Conv(e, p) e = Conv<group=8, pads=[1,1,1,1], strides=[1,2]>(cr, d)",
    'MaxPool<kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_UPPER">(c)',
    'AveragePool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER">(c)',
    "GlobalAveragePool(cr)",
    "MaxPool<kernel_shape=[3], pads=[1,1]>(channels) channels = Transpose<perm=[0,2,1]>(audio)",
    "AveragePool<kernel_shape=[2], strides=[2]>(channels)",
    'Conv<auto_pad="SAME_UPPER", strides=[2,2]>(tall, w)',
    "MaxPool<kernel_shape=[3,2], dilations=[2,1], pads=[2,0,2,1]>(tall)",
    "AveragePool<kernel_shape=[3,2], pads=[1,0,1,1], count_include_pad=1>(tall)",
    "Resize(tall, , twice)",
    "MaxPool<kernel_shape=[2,2]>(f) f = Conv<pads=[1,1,1,1]>(batch, w)",
    'Resize<mode="linear">(batch, , twice)',
    "AveragePool<kernel_shape=[3], pads=[1,1]>(g) g = Conv<pads=[2,2]>(both, w1)",
    "Conv(square, q) square = Mul(row, column) row = Unsqueeze(audio, two) column = Unsqueeze(audio, three)",
]
INTEGER_LAYERS = (
    "aq = QuantizeLinear(audio, s, z) i = QLinearConv<pads=[2,2]>(aq, s, z, k, ks, kz, s, z) "
    "y = MaxPool<kernel_shape=[3], pads=[1,1]>(i)"
)


def imported(nodes, outputs, folder):
    ports = ", ".join(f"float[{', '.join(map(str, shape))}] {name}" for name, shape in SHAPES.items())
    path = saved(model_of(f"({ports}) => ({outputs}) {{{nodes}}}", 19, **WEIGHTS, two=[2], three=[3]), folder)
    return path, simplify(import_model([path], ImportOptions(dims={"n": "1..13"})))


def inputs_of(length):
    return {name: noise(*(length if size == "n" else size for size in shape)) for name, shape in SHAPES.items()}


@pytest.mark.parametrize("core", ["portable", "cortex-a53"])
def test_windows_follow_the_length(core, shrink_cache, tmp_path):
    shrink_cache(core, 4000)
    names = [f"y{index}" for index in range(len(LAYERS))]
    nodes = " ".join([*FIRST.values(), INTEGER_LAYERS, *map(" = ".join, zip(names, LAYERS, strict=True))])
    path, graph = imported(nodes, ", ".join(["y", *names]), tmp_path)
    assert any(isinstance(node.op, ops.IntConv) for node in graph.nodes)
    steps = [inputs_of(length) for length in (13, 1, 2, 6, 7, 12)]
    for inputs, actual in zip(steps, run_sequence(graph, core, steps, threads=2), strict=True):
        expected = run_onnx_runtime(path, inputs)
        np.testing.assert_allclose(actual["y"], expected["y"], atol=1, strict=True)
        for name, layer in zip(names, LAYERS, strict=True):
            np.testing.assert_allclose(actual[name], expected[name], 1e-4, 1e-4, strict=True, err_msg=layer)


@pytest.mark.parametrize(
    "nodes",
    [
        f"{FIRST['audio']} e = Conv<group=8, pads=[1,1]>(ar, d1) y = MaxPool<kernel_shape=[3], pads=[1,1]>(e)",
        f"{FIRST['wide']} e = Conv<group=8, pads=[1,1,1,1]>(cr, d) f = Add(e, cr) g = Conv(f, p) y = Tanh(g)",
    ],
)
def test_only_the_input_and_the_output_are_transposed(nodes, tmp_path):
    assert sum(map(is_costly, imported(nodes, "y", tmp_path)[1].nodes)) == 2
