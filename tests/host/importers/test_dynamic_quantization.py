"""Dynamically quantized layers and 4-bit weights, against ONNX Runtime and LiteRT."""

import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType
from onnx import TensorProto, helper

from armplan_boards import CORES
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import import_model
from armplan_compiler.ir import reference
from armplan_compiler.ir.serialize import write_model
from armplan_compiler.passes import simplify
from support.onnx_models import assert_matches_onnx_runtime, model_of, noise, run_onnx_runtime, saved
from support.planning import make_plan
from support.plans import run_plan
from support.tflite_models import Model, Tensor, floats, integers, live, op, options, out

DYNAMIC = "q, s, z = DynamicQuantizeLinear(x)"


def scales(*shape):
    return np.abs(noise(*shape)) / 200 + np.float32(0.002)


def small(*shape, dtype=np.int8):
    """x86 kernels saturate where products of full bytes are added in pairs."""
    return noise(*shape, dtype=dtype) // 2


def kernels(graph, core="cortex-a76"):
    return [layer.kernel for layer in make_plan(graph, CORES[core]).layers]


def is_one_integer_product(graph):
    """A range, the rows, and a product with all its scales folded in. Transposes do not count."""
    *before, last = (name for name in kernels(graph) if not name.startswith(("transpose", "interleave", "copy")))
    return before == ["tensor_range", "quantize_rows"] and last.startswith("dot")


DYNAMIC_LAYERS = {
    "as the quantizer writes it": (
        f"""(float[2, 5, 24] x) => (float[2, 5, 9] y) {{ {DYNAMIC} i = MatMulInteger(q, w, z, wz)
            f = Cast<to=1>(i) both = Mul(s, ws) p = Mul(f, both) y = Add(b, p) }}""",
        {"w": small(24, 9, dtype=np.uint8), "wz": small(9, dtype=np.uint8), "ws": scales(9), "b": noise(9)},
    ),
    "commuted": (
        f"""(float[3, 24] x) => (float[3, 9] y) {{ {DYNAMIC} i = MatMulInteger(q, w, z)
            f = Cast<to=1>(i) both = Mul(ws, s) p = Mul(both, f) y = Relu(p) }}""",
        {"w": small(24, 9), "ws": np.float32(0.01)},
    ),
    "convolution": (
        f"""(float[1, 3, 9, 8] x) => (float[1, 7, 5, 4] y) {{ {DYNAMIC}
            i = ConvInteger<pads=[1, 1, 1, 1], strides=[2, 2]>(q, w, z, wz)
            f = Cast<to=1>(i) both = Mul(s, ws) p = Mul(f, both) y = Add(p, b) }}""",
        {"w": small(7, 3, 3, 3, dtype=np.uint8), "wz": np.uint8(60), "ws": np.float32(0.01), "b": noise(7, 1, 1)},
    ),
    "DynamicQuantizeMatMul": (
        "(float[4, 24] x) => (float[4, 9] y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b) }",
        {"w": small(24, 9), "ws": scales(9), "wz": small(9) // 4, "b": noise(9)},
    ),
    "MatMulIntegerToFloat": (
        f"""(float[4, 24] x) => (float[4, 9] y) {{
            {DYNAMIC} y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b) }}""",
        {"w": small(24, 9), "ws": scales(9), "wz": small(9) // 4, "b": noise(9)},
    ),
}


@pytest.mark.parametrize("name", DYNAMIC_LAYERS)
def test_a_dynamic_layer_is_one_integer_product(name, tmp_path):
    text, constants = DYNAMIC_LAYERS[name]
    assert is_one_integer_product(assert_matches_onnx_runtime(saved(model_of(text, **constants), tmp_path)))


def test_scales_in_another_order_still_multiply_in_integers(tmp_path):
    text = f"""(float[3, 24] x) => (float[3, 9] y) {{ {DYNAMIC} i = MatMulInteger(q, w, z)
        f = Cast<to=1>(i) p = Mul(f, s) y = Mul(p, ws) }}"""
    graph = assert_matches_onnx_runtime(saved(model_of(text, w=small(24, 9), ws=scales(9)), tmp_path))
    assert any(name.startswith("dot") for name in kernels(graph))


@pytest.mark.parametrize("core", ["cortex-a9", "cortex-a53", "cortex-a76"])
def test_integer_sums_are_exact_past_the_integers_of_float32(core, tmp_path):
    weights = np.full((1500, 5), 255, np.uint8) - noise(1500, 5, dtype=np.uint8) // 64
    text = "(uint8[2, 1500] x, uint8 z) => (int32[2, 5] y) { y = MatMulInteger(x, w, z, wz) }"
    path = saved(model_of(text, w=weights, wz=np.uint8(3)), tmp_path)
    inputs = {"x": 255 - noise(2, 1500, dtype=np.uint8) // 32, "z": np.array(2, np.uint8)}
    expected = run_onnx_runtime(path, inputs)["y"]
    assert (expected.astype(np.float32) != expected).any()
    np.testing.assert_array_equal(run_plan(simplify(import_model([path])), core, inputs)["y"], expected)


@pytest.mark.parametrize(("direction", "per_gate"), [("forward", False), ("bidirectional", True)])
def test_dynamic_quantize_lstm(direction, per_gate, tmp_path):
    sides = 1 + (direction == "bidirectional")
    shape = (sides, 32) if per_gate else (sides,)
    text = f"""(float[9, 1, 6] x) => (float[9, {sides}, 1, 8] y) {{
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size=8, direction="{direction}">(
            x, w, r, b, "", "", "", "", ws, wz, rs, wz) }}"""
    constants = {"w": small(sides, 6, 32), "r": small(sides, 8, 32), "b": noise(sides, 64) / 4}
    constants |= {"ws": scales(*shape), "rs": 2 * scales(*shape), "wz": np.zeros(shape, np.int8)}
    graph = assert_matches_onnx_runtime(saved(model_of(text, **constants), tmp_path))
    assert sum(name.startswith("dot") for name in kernels(graph)) == 2 * sides


def n_bits(folder, bits=4, size=32, depth=80, level=0, zero_points=None):
    blocks = -(-depth // size)
    text = f"""(float[3, {depth}] x) => (float[3, 72] y) {{
        y = com.microsoft.MatMulNBits<K={depth}, N=72, bits={bits}, block_size={size}, accuracy_level={level}>(
            x, w, s, {'""' if zero_points is None else "z"}, "", b) }}"""
    constants = {"w": noise(72, blocks, size * bits // 8, dtype=np.uint8), "s": scales(72, blocks), "b": noise(72)}
    return saved(model_of(text, **constants, **({} if zero_points is None else {"z": zero_points})), folder)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"size": 16, "zero_points": noise(72, 3, dtype=np.uint8)},
        {"size": 64, "zero_points": noise(72, 2) + np.float32(8)},
        {"bits": 8, "zero_points": noise(72, 3, dtype=np.uint8)},
        {"bits": 2, "depth": 128},
        {"level": 4, "depth": 96},
    ],
)
def test_matmul_n_bits(attributes, tmp_path):
    assert_matches_onnx_runtime(n_bits(tmp_path, **attributes), atol=2e-5)


def test_a_saved_model_keeps_its_weights_in_4_bits(tmp_path):
    graph = simplify(import_model([n_bits(tmp_path, depth=2048, level=4)]))
    write_model(graph, path := tmp_path / "model.armplan")
    assert path.stat().st_size < 1.1 * (tmp_path / "model.onnx").stat().st_size
    again = import_model([path])
    assert make_plan(again, CORES["cortex-a76"]).weights == make_plan(graph, CORES["cortex-a76"]).weights


def test_reordered_weights_are_refused(tmp_path):
    model = onnx.load(n_bits(tmp_path))
    model.graph.node[0].input[4] = "b"
    with pytest.raises(ModelError, match="act_order"):
        import_model([saved(model, tmp_path)])


def int4_tensor(name, values):
    return helper.make_tensor(name, TensorProto.INT4, values.shape, values.ravel().tolist())


def test_blocked_dequantize_linear_stays_in_4_bits(tmp_path):
    text = """(float[1, 512] x) => (float[1, 256] y) {
        real = DequantizeLinear<axis=0, block_size=64>(w, s) y = MatMul(x, real) }"""
    model = model_of(text, 21, s=scales(8, 256))
    model.graph.initializer.append(int4_tensor("w", noise(512, 256, dtype=np.int8) >> 4))
    graph = assert_matches_onnx_runtime(saved(model, tmp_path))
    assert len(make_plan(graph, CORES["cortex-a53"]).weights) < 0.6 * 512 * 256


@pytest.mark.parametrize("is_packed", [False, True])
def test_gather_block_quantized(is_packed, tmp_path):
    text = """(int64[3] ids) => (float[3, 128] y) {
        y = com.microsoft.GatherBlockQuantized<block_size=32, gather_axis=0, quantize_axis=1>(table, ids, s) }"""
    model = model_of(text, 21, s=scales(90, 4), **({"table": noise(90, 64, dtype=np.uint8)} if is_packed else {}))
    model.graph.initializer.extend([] if is_packed else [int4_tensor("table", noise(90, 128, dtype=np.int8) >> 4)])
    graph = assert_matches_onnx_runtime(saved(model, tmp_path), ids=np.int64([89, 0, 7]))
    assert len(make_plan(graph, CORES["cortex-a53"]).weights) < 0.75 * 90 * 128


def assert_like_litert(model, folder, atol):
    """LiteRT's default kernels, XNNPACK's, which are those that users run."""
    graph = simplify(model.imported(folder))
    (actual,) = reference.run(graph, model.feeds(graph)).values()
    np.testing.assert_allclose(actual, model.litert(OpResolverType.AUTO)[0], rtol=0, atol=atol)
    return graph


@pytest.mark.parametrize("kind", ["FULLY_CONNECTED", "CONV_2D"])
def test_a_hybrid_layer_rounds_its_input_as_litert_does(kind, tmp_path):
    is_dense = kind == "FULLY_CONNECTED"
    x, shape = (live(3, 32, low=-1), (8, 32)) if is_dense else (live(2, 5, 5, 4, low=-1), (8, 3, 3, 4))
    using = options("FullyConnected") if is_dense else options("Conv2D", strideH=1, strideW=1)
    y = out("float32", shape=(*x.value.shape[:-1], 8))
    model = Model(op(kind, x, Tensor(integers(*shape, dtype="int8"), scales(8)), floats(8), using=using, to=y))
    assert any(name.startswith("dot") for name in kernels(assert_like_litert(model, tmp_path, 1e-5)))


def test_tflites_4_bit_blocks(tmp_path):
    steps = Tensor(scales(8, 2).astype(np.float16))
    weights = Tensor(integers(8, 32, dtype="uint8"), fields={"type": schema.TensorType.INT4, "shape": [8, 64]})
    y = out("float32", shape=(3, 8))
    op("FULLY_CONNECTED", live(3, 64), weights, floats(8), using=options("FullyConnected"), to=y, intermediates=[steps])
    model = Model(y)
    (graph,) = model.record.subgraphs
    index, graph.operators[0].intermediates = graph.operators[0].intermediates[0], []
    graph.tensors[1].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales=index, zeroPoints=-1, blockSize=32),
    )
    # LiteRT has one range for each row of the input, and rounds the scales to bfloat16.
    assert any(name.startswith("dot_blocks") for name in kernels(assert_like_litert(model, tmp_path, 0.01)))
