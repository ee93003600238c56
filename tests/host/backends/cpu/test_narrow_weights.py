"""Layers whose weights are stored in float16, 8 or 4 bits, with float and with dynamically quantized inputs."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.importers.lowerings.quantization import dequantize, dequantized_constant, fake_quantize
from armplan_compiler.ir import builder, reference
from armplan_compiler.ir.graph import INT8, INT32, INT64, UINT8, Graph, Quantization, constant, placeholder
from armplan_compiler.ir.sizes import Length
from armplan_compiler.passes import simplify
from support.convolutions import int_conv, window
from support.planning import make_plan
from support.plans import CORE_NAMES, run_plan, run_sequence

ALL_CORES = [*CORE_NAMES, "cortex-a55"]


def quantized(rng, shape, bits=8, block=0, zero_points=False):
    """Weights that reach both limits, with a scale for each output channel or for each block."""
    rows, depth = shape[0], np.prod(shape[1:])
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    values = rng.integers(low + (bits == 8), high, (rows, depth), endpoint=True)
    values[:, 0], values[:, -1] = low, high
    size = block or depth

    def per_block(draw):
        return draw((rows, -(-depth // size))).repeat(size, 1)[:, :depth].reshape(shape)

    scales = per_block(lambda blocks: rng.uniform(0.5, 1.5, blocks) / high / np.sqrt(depth))
    zeros = per_block(lambda blocks: rng.integers(low, high, blocks, endpoint=True) * zero_points)
    return dequantized_constant(values.reshape(shape), scales, zeros)


def halves(rng, shape):
    return constant((rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float16), np.float32)


def per_row(x):
    return fake_quantize(x, per_row=True)


def in_blocks(x, size=32):
    return fake_quantize(x, per_row=True, symmetric=True, block=size)


def dense_layers(rng):
    """Each is the input's rounding, and the weights."""
    yield lambda x: x, halves(rng, (21, 37))
    for zero_points in (False, True):
        for bits in (8, 4):
            yield lambda x: x, quantized(rng, (35, 44), bits, 0, zero_points)
            yield lambda x: x, quantized(rng, (13, 80), bits, 32, zero_points)
            yield per_row, quantized(rng, (37, 75), bits, 0, zero_points)
            yield in_blocks, quantized(rng, (27, 150), bits, 64, zero_points)
        yield in_blocks, quantized(rng, (24, 384), 4, 32, zero_points)
        yield fake_quantize, quantized(rng, (16, 320), 8, 0, zero_points)
    yield lambda x: in_blocks(x, 16), quantized(rng, (9, 40), 4, 16)
    yield lambda x: fake_quantize(x, per_row=True, symmetric=True), quantized(rng, (5, 7))
    yield per_row, quantized(rng, (8, 64), 4, 32)


def inputs_for(graph, rng):
    def values(node):
        if node.dtype.kind == "f":
            return rng.normal(0.4, 1, node.shape) * rng.uniform(0.2, 2, (*node.shape[:-1], 1))
        return rng.integers(-128, 128, node.shape)

    return {name: values(node).astype(node.dtype) for name, node in graph.inputs.items()}


def assert_like_reference(graph, actual, inputs):
    for name, expected in reference.run(graph, inputs).items():
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=2e-5, err_msg=name)


@pytest.fixture
def nothing_is_widened(monkeypatch):
    monkeypatch.setattr("armplan_compiler.backends.cpu.kernels.narrow_weights.LARGEST_WIDENED_BYTES", 0)


@pytest.mark.parametrize("core", ALL_CORES)
def test_layers_at_one_row_and_at_many(core, nothing_is_widened):
    rng, rows = np.random.default_rng(0), Length("rows", 1, 13).size
    inputs, outputs = {}, {}
    for index, (rounded, weights) in enumerate(dense_layers(rng)):
        x = inputs[f"x{index}"] = placeholder(f"x{index}", (rows, weights.shape[1]))
        y = builder.dense(rounded(x), weights, constant(rng.normal(size=weights.shape[0]), np.float32))
        outputs[f"y{index}"] = builder.clip(y, -1, 1.5) if index % 3 else y
    graph = simplify(Graph(inputs, outputs))
    steps = [
        {name: rng.normal(0.4, 1, (count, x.shape[1])).astype(np.float32) for name, x in inputs.items()}
        for count in (1, 13)
    ]
    for step, actual in zip(steps, run_sequence(graph, core, steps, threads=2), strict=True):
        assert_like_reference(graph, actual, step)


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a53", "cortex-a76"])
def test_windows_and_tied_tables(core, nothing_is_widened):
    rng = np.random.default_rng(1)
    image, batch = placeholder("image", (1, 9, 11, 12)), placeholder("batch", (2, 8, 8, 3))
    stored, ids = placeholder("stored", (1, 7, 6, 16), INT8), placeholder("ids", (2, 3), INT64)
    rows, more_ids = placeholder("rows", (3, 96)), placeholder("more_ids", (5,), INT32)

    def conv(x, weights, *geometry, groups=1):
        return builder.conv(x, weights, None, window(weights.shape[1:3], *geometry), groups)

    outputs = {
        "float16": conv(image, halves(rng, (10, 3, 3, 6)), 2, groups=2),
        "weights alone": conv(image, quantized(rng, (10, 3, 2, 12), 4, 0, True)),
        "dilated": conv(fake_quantize(image), quantized(rng, (10, 3, 3, 12), 8, 0, True), 2, 2),
        "depthwise": conv(fake_quantize(image), quantized(rng, (12, 3, 3, 1)), groups=12),
        "patches": conv(fake_quantize(batch), quantized(rng, (18, 4, 4, 3)), 4),
        "static": conv(dequantize(stored, Quantization(0.02, -7)), quantized(rng, (9, 3, 3, 16), 8, 0, True)),
        "static int4": int_conv(rng, stored, 21, window(3), limits=(-8, 7)),
        "untied int4": builder.gather(quantized(rng, (70, 72), 4, 32, True), ids),
    }
    tables = {
        "float32": (lambda x: x, constant(rng.normal(size=(50, 96)) / 10, np.float32)),
        "float16": (lambda x: x, halves(rng, (51, 96))),
        "int8": (lambda x: x, quantized(rng, (52, 96), 8, 0, True)),
        "int4": (lambda x: x, quantized(rng, (53, 96), 4, 32)),
        "dynamic int8": (per_row, quantized(rng, (54, 96))),
        "dynamic int4": (in_blocks, quantized(rng, (55, 96), 4, 32, True)),
    }
    for name, (rounded, table) in tables.items():
        outputs[f"{name} logits"] = builder.dense(rounded(rows), table)
        outputs[f"{name} rows"] = builder.gather(table, more_ids if "dynamic" in name else ids)
    graph = simplify(Graph({x.name: x for x in (image, batch, stored, ids, rows, more_ids)}, outputs))
    inputs = inputs_for(graph, rng) | {"ids": np.int64([[0, 49, -1], [17, 1000, 33]])}
    assert_like_reference(graph, run_plan(graph, core, inputs, threads=2), inputs)
    assert sum(layer.kernel == "gather_weights" for layer in make_plan(graph, CORES[core]).layers) == len(tables)


def test_products_are_summed_in_16_bits_only_where_they_fit():
    x = placeholder("x", (8, 64))
    rows = {"pairs32": [-64, -64, -64, -63], "pairs": [-64] * 4, "lanes": [-128, -128, 0, 0]}
    weights = {name: dequantized_constant(np.tile(np.repeat(row, 8), (16, 2)), 2**-12) for name, row in rows.items()}
    graph = Graph({"x": x}, {name: builder.dense(per_row(x), values) for name, values in weights.items()})
    kernels = [layer.kernel.split()[0] for layer in make_plan(graph, CORES["cortex-a53"]).layers if layer.macs]
    assert kernels[0] == "pairs32" and "pairs32" not in kernels[1:] and kernels[2] == "lanes"
    lowest = {"x": np.full(x.shape, -1, np.float32)}
    assert_like_reference(graph, run_plan(graph, "cortex-a53", lowest), lowest)


@pytest.mark.parametrize("core", ["portable", "cortex-a53"])
def test_a_range_that_is_not_finite_spoils_only_its_own_row(core):
    rng, x = np.random.default_rng(2), placeholder("x", (4, 32))
    weights = quantized(rng, (8, 32), 4)
    graph = Graph({"x": x}, {rounded.__name__: builder.dense(rounded(x), weights) for rounded in (per_row, in_blocks)})
    values = rng.normal(size=x.shape).astype(np.float32) * np.float32([[1], [1], [0], [1]])
    values[0, 3], values[1, 30] = np.nan, -np.inf
    for result in run_plan(graph, core, {"x": values}).values():
        assert np.isnan(result[:2]).all() and not result[2].any() and np.isfinite(result[3]).all()


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a76"])
@pytest.mark.parametrize(
    ("bits", "rounded"), [(32, None), (16, None), (8, None), (8, per_row), (4, None), (4, in_blocks)]
)
def test_tied_weights_are_stored_once_at_their_width(core, bits, rounded):
    rng, shape = np.random.default_rng(3), (600, 512)
    ids, other = placeholder("ids", (1,), INT64), placeholder("other", (40, shape[1]))
    if bits < 16:
        table = quantized(rng, shape, bits, 128 * (bits == 4))
    else:
        table = halves(rng, shape) if bits == 16 else constant(rng.normal(size=shape), np.float32)
    gains = constant(rng.uniform(0.5, 2, shape[1]), np.float32)
    sources = {"one row": builder.mul(builder.gather(table, ids), gains), "many rows": other}
    outputs = {name: builder.dense(rounded(x) if rounded else x, table) for name, x in sources.items()}
    plan = make_plan(simplify(Graph({"ids": ids, "other": other}, outputs)), CORES[core])
    assert len(plan.weights) < 1.2 * table.size * bits / 8


def test_a_uint8_table_is_tied_to_its_dequantized_transpose():
    rng, ids = np.random.default_rng(4), placeholder("ids", (2,), INT64)
    table, quantization = constant(rng.integers(0, 256, (700, 384)), UINT8), Quantization(0.001, 101)
    logits = builder.dense(dequantize(builder.gather(table, ids), quantization), dequantize(table, quantization))
    graph, inputs = Graph({"ids": ids}, {"logits": logits}), {"ids": np.int64([699, 5])}
    assert len(make_plan(simplify(graph), CORES["cortex-a76"]).weights) < 1.15 * table.size
    assert_like_reference(graph, run_plan(simplify(graph), "cortex-a76", inputs), inputs)
