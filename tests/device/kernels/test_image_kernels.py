"""The kernels that run between convolutions, against the reference."""

import numpy as np
import pytest

from armplan_compiler.ir import ops
from armplan_compiler.ir.graph import INT8, UINT8, Quantization, apply
from armplan_compiler.ir.ops import Window
from armplan_compiler.ir.ops.rounding import Rescale
from support.kernel_cases import SPECIAL_FLOATS, Cases
from support.plans import CORE_NAMES

pytestmark = pytest.mark.parametrize("core", CORE_NAMES)

IMAGES = [(1, 5, 7, 1), (1, 3, 6, 3), (1, 4, 3, 16), (2, 3, 2, 23), (1, 2, 3, 143)]
BROADCASTS = [
    *((shape, other) for shape in IMAGES for other in (shape, shape[-1:], (), (*shape[:-1], 1))),
    ((), ()), ((37,), (37,)), ((9, 5), (9, 1)), ((9, 1), (1, 21)), ((1, 4, 5, 6), (5, 6)), ((1, 4, 5, 6), (4, 1, 6)),
    ((1, 4, 5, 6), (1, 1, 5, 1)), ((3, 4, 5, 6), (3, 1, 1, 6)), ((3, 1, 19), (1, 4, 19)),
    ((2, 1, 3, 1, 4, 1), (1, 3, 1, 2, 1, 5)), ((1, 2, 3, 4, 5), (2, 3, 4, 5)),
]  # fmt: skip
WINDOWS = [
    Window(),
    Window((2, 2), (2, 2)),
    Window((3, 3), (2, 2), pads=((0, 1), (1, 1))),
    Window((5, 5), pads=((2, 2), (2, 2))),
    Window((2, 3), (1, 2), (3, 2), ((2, 1), (3, 2))),
    Window((1, 2), pads=((2, 1), (3, 2))),
    Window((7, 6)),
]
CLOSE = {"rtol": 2e-6, "atol": 2e-6}


def check_broadcasts(cases, op, dtype):
    for shape, other in BROADCASTS:
        cases.check(op, cases.any(shape, dtype), cases.known(other, dtype))
        cases.check(op, cases.any(other, dtype), cases.any(shape, dtype))
    for shape in IMAGES:
        cases.check_between(op, cases.strided(shape, dtype), cases.any(shape, dtype))
        in_place = apply(
            op, apply(op, cases.any(shape, dtype), cases.any(shape, dtype)), cases.known(shape[-1:], dtype)
        )
        cases.check(op, cases.any(shape, dtype), in_place)


def test_quantized_arithmetic(core):
    cases = Cases()
    check_broadcasts(cases, ops.IntAdd((3, -100), (21000, -9000), 15, -7, -120, 110), INT8)
    check_broadcasts(cases, ops.IntMul((-128, 5), Rescale.by(0.0071, 11, -100, 120)), INT8)
    check_broadcasts(cases, ops.IntPRelu((7, -20), 100, 9000, Rescale.by(1e-4, -30, -100, 120)), INT8)
    levels = np.arange(-128, 128, 5, INT8)
    a, b = cases.given(levels[:, None]), cases.given(levels[None])
    for shift in range(1, 23):
        cases.check(ops.IntAdd((-128, 127), (32767, -32768), shift, -128), a, b)
        cases.check(ops.IntAdd((-3, 9), (min(2**shift // 3 + 1, 32767), min(2**shift // 2, 32767)), shift, 127), a, b)
    for factor in 0.5, 1, 3.7, 1e9:
        cases.check(ops.IntMul((2, -3), Rescale.by(factor, -5)), a, b)
    for zeros, one, factor in ((127, -128), 32767, 1e-5), ((-100, 127), 32767, 1e-5), ((0, 0), 1, 3.7):
        cases.check(ops.IntPRelu(zeros, 128, one, Rescale.by(factor, -5)), a, b)
    cases.run(core)


def test_tables_and_quantization(core):
    cases = Cases()
    indices = np.arange(256, dtype=UINT8)
    clamped = indices.view(INT8).clip(-9, 77)
    for table in cases.array(256, INT8), indices ^ 0x80, clamped, clamped.view(UINT8) ^ 0x80, indices.clip(100, 200):
        lookup = ops.Lookup(table)
        cases.check(lookup, cases.given(indices))
        for shape in IMAGES:
            cases.check(lookup, apply(lookup, cases.any(shape, INT8)))
            cases.check_between(lookup, cases.strided(shape, UINT8))
    for dtype, zero in (INT8, -128), (INT8, 17), (UINT8, 255), (UINT8, 3):
        quantize, dequantize = ops.Quantize(Quantization(0.03, zero), dtype), ops.Dequantize(Quantization(0.03, zero))
        halves = cases.given([*SPECIAL_FLOATS, *np.arange(-300, 300, 0.5)], "float32")
        cases.check(ops.Quantize(Quantization(1, zero), dtype), halves)
        for shape in IMAGES:
            cases.check(quantize, cases.any(shape))
            cases.check_between(quantize, cases.strided(shape))
            cases.check(dequantize, cases.any(shape, dtype))
            cases.check_between(dequantize, cases.strided(shape, dtype))
    cases.run(core)


def test_float_arithmetic(core):
    cases = Cases()
    check_broadcasts(cases, ops.Binary("sub"), "float32")
    special = np.array(SPECIAL_FLOATS[:9] + SPECIAL_FLOATS[10:], "float32")
    for function in "add", "mul", "div", "max", "min", "prelu":
        cases.check(ops.Binary(function), cases.given(special[:, None]), cases.given(special[None]))
        cases.check(ops.Binary(function), cases.any(IMAGES[-1]), cases.any(IMAGES[-1]))
    for op in ops.Clip(0), ops.Clip(-0.7, 1.1), ops.Clip(high=1e300), ops.Unary("abs"), ops.Unary("neg"):
        cases.check(op, cases.given(special))
        for shape in IMAGES:
            cases.check_between(op, cases.strided(shape))
    cases.run(core)


def test_pooling(core):
    cases = Cases()
    for window in WINDOWS:
        for shape in (1, 7, 6, 1), (2, 8, 7, 19), (1, 7, 6, 83):
            for dtype in "float32", "int8", "uint8", "int32":
                cases.check_between(ops.MaxPool(window), cases.strided(shape, dtype))
            for count_pads in False, True:
                cases.check(ops.AveragePool(window, count_pads), cases.any(shape), **CLOSE)
            rescale = Rescale.by(1.3 / np.maximum(window.counts(shape), 1), 4)
            cases.check_between(ops.IntAveragePool(window, -9, rescale), cases.any(shape, INT8))
    for extreme in -128, 127:
        image = cases.given(np.full((1, 23, 29, 35), extreme, INT8))
        cases.check(ops.IntAveragePool(Window((23, 29)), 3, Rescale.by(0.7 / 667, 0)), image)
    cases.check(ops.Reduce("mean", (1, 2)), cases.any((1, 23, 29, 21)), **CLOSE)
    cases.check(ops.MaxPool(WINDOWS[1]), cases.given(np.resize(SPECIAL_FLOATS, (1, 4, 4, 2)), "float32"))
    cases.run(core)


def test_resizing_and_padding(core):
    cases = Cases()
    for shape in IMAGES:
        for height, width in (11, 13), (2, 1):
            rows, columns = np.linspace(0, shape[1] - 1, height), np.linspace(0, shape[2] - 1, width)
            for check, source in (cases.check, cases.any), (cases.check_between, cases.strided):
                check(ops.ResizeLinear(rows, columns), source(shape), **CLOSE)
                check(ops.IntResize(rows, columns), source(shape, INT8))
                for dtype in "int8", "float32":
                    check(ops.ResizeNearest(rows.astype(int), columns.astype(int)), source(shape, dtype))
        for pads in ((1, 2), (3, 0), (0, 0)), ((0, 0), (0, 0), (2, 17)), ((0, 3), (1, 1), (1, 0)):
            for dtype, value in ("int8", -7), ("float32", 1.5), ("int64", 2**40):
                cases.check(ops.Pad(((0, 0), *pads), value), cases.any(shape, dtype))
                cases.check_between(ops.Pad(((0, 0), *pads), value), cases.strided(shape, dtype))
    cases.check(ops.Pad(((1, 2), (0, 1), (2, 0), (1, 1), (0, 3)), 9), cases.any((2, 3, 1, 4, 2), "int16"))
    cases.check(ops.Pad(((3, 1),), -np.inf), cases.any((1,)))
    cases.run(core)


def test_softmax_and_normalization(core):
    cases = Cases()
    for shape in (1, 1), (23, 2), (3, 5, 21), (2, 16), (2, 48), (2, 1001), (1, 3000):
        for axis in range(len(shape)):
            cases.check(ops.Softmax(axis), cases.any(shape), rtol=3e-6)
        cases.check(ops.Normalize(1e-5), cases.any(shape), **CLOSE)
        cases.check(ops.Normalize(1e-12), cases.given(cases.array(shape, "float32") + 1e4), **CLOSE)
        cases.check(ops.Normalize(0.1, centred=False), cases.given(cases.array(shape, "float32") + 3), **CLOSE)
        for step, top in (0.1, 2**31), (0.004, 2**32 - 1), (0.3, 2**16):
            powers = np.rint(np.exp(-step * np.arange(256)) * top).astype(np.uint32)
            cases.check(ops.IntSoftmax(powers, 256, -128), cases.any(shape, INT8))
            cases.check(ops.IntSoftmax(powers, 20000, 3), cases.any(shape, INT8))
    huge = cases.random.uniform(-1, 1, (4, 21)) * [[1e19], [1e30], [3e38], [1]]
    huge = np.concatenate([huge, np.full((1, 21), 1e30), [[np.inf] + [1] * 20], [[np.nan] + [1] * 20]])
    for centred in True, False:
        cases.check(ops.Normalize(1e-5, centred), cases.given(huge, "float32"), **CLOSE)
    extremes = [[1e30, -1e30, 0], [-np.inf, 3, 2], [np.inf, 0, 1], [np.nan, 0, 1], [-np.inf] * 3, [-900, -901, -1e3]]
    cases.check(ops.Softmax(1), cases.given(extremes, "float32"), rtol=1e-6, atol=1e-37)
    cases.check(ops.Softmax(1), cases.given(np.array(extremes)[:, :2], "float32"), rtol=1e-6, atol=1e-37)
    cases.run(core)
