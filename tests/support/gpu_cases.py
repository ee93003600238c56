"""Awkward shapes for every GPU kernel: tails of vectors and of blocks, strided operands, and cooperative reductions."""

import numpy as np

from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import BOOL, FLOAT32, INT8, INT64, Graph, Quantization, apply, placeholder
from armplan_compiler.ir.ops.rounding import Rescale
from support.convolutions import float_conv, int_conv, window
from support.kernel_cases import SPECIAL_FLOATS, Cases

# Input height, width and channels; output channels; window; groups.
CONVOLUTIONS = [
    ((3, 3, 19), 18, window(), 1),
    ((1, 1, 21), 7, window(), 1),
    ((7, 6, 3), 9, window(3, 2), 1),
    ((5, 4, 6), 10, window((2, 3), 1, (3, 2)), 2),
    ((4, 11, 7), 7, window(3), 7),
    ((5, 9, 5), 5, window((2, 5), 2, (2, 1)), 5),
    ((3, 9, 6), 6, window(3, 1, 6), 6),
]
CLOSE = {"rtol": 1e-5, "atol": 1e-5}
UINT8_WEIGHTS = (-150, 105)


def convolutions(dtype, shapes=CONVOLUTIONS, **options):
    cases = Cases()
    make, tolerance = (int_conv, {}) if dtype == INT8 else (float_conv, CLOSE)
    for shape, *layer in shapes:
        node = make(cases.random, cases.strided((1, *shape), dtype), *layer, **options)
        cases.check_between(node.op, *node.inputs, **tolerance)
    return cases


def products():
    cases = Cases()
    cases.check_between(ops.MatMul(), cases.strided((2, 9, 5)), cases.strided((2, 5, 19)), **CLOSE)
    return cases


def images():
    cases = Cases()
    shape, pool = (1, 5, 4, 7), ops.Window((2, 3), (1, 2), (3, 2), ((2, 1), (3, 2)))
    cases.check_between(ops.MaxPool(pool), cases.given(np.resize(SPECIAL_FLOATS, shape), FLOAT32))
    cases.check_between(ops.MaxPool(pool), cases.strided(shape, "uint8"))
    cases.check_between(ops.AveragePool(pool), cases.strided(shape), **CLOSE)
    rescale = Rescale.by(1.3 / np.maximum(pool.counts(shape), 1), 4)
    cases.check_between(ops.IntAveragePool(pool, -9, rescale), cases.strided(shape, INT8))
    rows, columns = np.linspace(0, 4, 7), np.linspace(0, 3, 3)
    cases.check_between(ops.ResizeLinear(rows, columns), cases.strided(shape), **CLOSE)
    cases.check_between(ops.IntResize(rows, columns), cases.strided(shape, INT8))
    cases.check_between(ops.ResizeNearest(rows.astype(int), columns.astype(int)), cases.strided(shape, INT8))
    return cases


def movements():
    cases = Cases()
    x = cases.strided((2, 3, 5, 7))
    cases.check_between(ops.Transpose((0, 3, 1, 2)), x)
    cases.check(ops.Transpose((2, 0, 1, 3)), x)
    cases.check(ops.Slice((range(2), range(2, -1, -1), range(1, 5, 2), range(6, 0, -2))), x)
    cases.check(ops.Broadcast((3, 4, 5)), cases.any((3, 1, 1), INT64))
    for channels in (0, 0), (1, 6), (4, 0):
        cases.check_between(ops.Pad(((0, 0), (1, 0), (0, 2), channels), 1.5), x)
    cases.check(ops.Pad(((1, 0), (1, 1), (0, 0))), cases.any((3, 6, 1), INT8))
    cases.check(ops.Concat(1), x, cases.any((2, 1, 5, 7)), x)
    cases.check(ops.Concat(1), *(cases.any((5, width), INT8) for width in (1, 4, 2)))
    for axis in 1, 3:
        cases.check(ops.Gather(axis), x, cases.given([[0, -1, 2**40], [-9, 2, 1]], INT64))
    return cases


def elementwise():
    cases = Cases()
    x, levels = cases.strided((1, 3, 2, 7)), cases.strided((1, 3, 2, 7), INT8)
    gated = builder.binary("prelu", builder.mul(x, builder.unary("sigmoid", cases.any((3, 1, 1)))), cases.known((7,)))
    cases.check_between(ops.Where(), builder.binary("less", x, cases.any((2, 7))), gated, cases.known(()), **CLOSE)
    cases.check(ops.Quantize(Quantization(0.03, 5)), cases.given(SPECIAL_FLOATS, FLOAT32))
    cases.check(ops.Cast(np.dtype("int16")), cases.given(SPECIAL_FLOATS, FLOAT32))
    cases.check(ops.Cast(FLOAT32), apply(ops.Cast(np.dtype("float16")), cases.any((9,))))
    # As on the CPU, any byte but 0 is true.
    flags = [cases.given(np.array(row, np.uint8).view(BOOL)) for row in ([0, 0, 1, 2, 255], [0, 4, 2, 0, 1])]
    logic = [builder.unary("not", flags[0]), *(builder.binary(name, *flags) for name in ("and", "or", "xor"))]
    cases.check(ops.Concat(0), *(apply(ops.Cast(INT8), flag) for flag in (flags[0], *logic)))
    summed = apply(ops.IntAdd((3, -100), (21000, -9000), 15, -7, -120, 110), levels, cases.any((7,), INT8))
    scaled = apply(ops.IntMul((2, -3), Rescale.by(1.7, -5)), summed, cases.any((1, 3, 1, 1), INT8))
    cases.check(ops.IntPRelu((7, -20), 128, 9000, Rescale.by(1e-4, -30)), levels, cases.any((7,), INT8))
    cases.check_between(ops.Lookup(cases.array(256, "uint8")), scaled)
    return cases


def lines():
    cases = Cases()
    powers = np.rint(np.exp(-0.1 * np.arange(256)) * 2**31).astype(np.uint32)
    for shape in (3, 6), (2, 521):
        cases.check(ops.Softmax(1), cases.any(shape), rtol=1e-5)
        cases.check(ops.IntSoftmax(powers, 2000, -128), cases.any(shape, INT8))
        cases.check(ops.Normalize(1e-5), cases.given(cases.array(shape, FLOAT32) + 1e4), **CLOSE)
        cases.check(ops.Normalize(0.1, centred=False), cases.given(cases.array(shape, FLOAT32) + 1), **CLOSE)
        cases.check(ops.Normalize(1e-5), cases.given(cases.array(shape, FLOAT32) * 1e30), **CLOSE)
        cases.check(ops.ArgMax(1), cases.given(cases.random.choice(SPECIAL_FLOATS, shape), FLOAT32))
        cases.check(ops.Reduce("mean", (1,)), cases.any(shape), **CLOSE)
    for shape in (2, 3, 5), (1, 131, 6):
        cases.check(ops.Softmax(1), cases.any(shape), rtol=1e-5)
        cases.check(ops.ArgMax(1, smallest=True), cases.any(shape, INT8))
        cases.check(ops.Reduce("max", (1,)), cases.any(shape, "int32"))
    pool = ops.IntAveragePool(ops.Window((12, 11)), 3, Rescale.by(9 / 132, 0))
    cases.check(pool, cases.any((1, 12, 11, 5), INT8))
    return cases


FAMILIES = {
    "float convolutions": lambda: convolutions(FLOAT32),
    "int8 convolutions": lambda: convolutions(INT8),
    "uint8 convolutions": lambda: convolutions(INT8, CONVOLUTIONS[2:5], limits=UINT8_WEIGHTS, gain=300),
    "products": products,
    "images": images,
    "movements": movements,
    "elementwise": elementwise,
    "lines": lines,
}


def half_network():
    """Every kernel that works on float16, with a convolution deep enough to sum in float32."""
    rng = np.random.default_rng(0)
    image = placeholder("image", (1, 9, 11, 3))
    stem = float_conv(rng, image, 21, window(3, 2))
    x = float_conv(rng, float_conv(rng, stem, 21, window(3), groups=21), 21, window())
    x = builder.binary("prelu", builder.unary("silu", builder.add(x, stem)), rng.normal(size=21))
    x = builder.concat([x, stem, apply(ops.AveragePool(window(3)), stem)], 3)
    x = apply(ops.ResizeLinear(np.linspace(0, 4, 6), np.linspace(0, 5, 4)), float_conv(rng, x, 10, window(3)))
    scores = float_conv(rng, apply(ops.MaxPool(window(2, 2)), x), 5, window())
    outputs = {"features": builder.transpose(x, (0, 3, 1, 2)), "scores": builder.softmax(scores)}
    graph = Graph({"image": image}, outputs)
    return graph, {"image": rng.normal(size=image.shape).astype(np.float32)}


def assert_close_in_half(results, graph, inputs):
    for name, expected in reference.run(graph, inputs).items():
        assert results[name].dtype == np.float32
        assert 0 < np.abs(results[name] - expected).max() < 1e-2 * np.abs(expected).max()
