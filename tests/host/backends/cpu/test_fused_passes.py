"""Operators that the CPU back end joins into one pass give the values of the separate ones."""

from collections import Counter

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.backends.cpu.fusion import GATES
from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import INT8, UINT8, Graph, Quantization, apply, constant
from armplan_compiler.schedule.planner import make_schedule
from support.kernel_cases import Cases
from support.plans import CORE_NAMES

CLOSE = {"rtol": 2e-6, "atol": 4e-6}
NORMALIZE = ops.Normalize(0.01)
ADD, MUL = ops.Binary("add"), ops.Binary("mul")


def steps_of(cases, *outputs):
    graph = Graph(cases.inputs, {str(index): node for index, node in enumerate(outputs)})
    stages = make_schedule(graph, CpuBackend(CORES["cortex-a76"])).stages
    return [[step.node.op.kind for step in stage.steps] for stage in stages]


def kinds_of(cases, *outputs):
    return Counter(kind for stage in steps_of(cases, *outputs) for kind in stage)


def dequantized(x):
    return apply(ops.Dequantize(Quantization(0.03, -9)), x)


@pytest.mark.parametrize("core", CORE_NAMES)
def test_values(core):
    cases = Cases()
    for shape in (3, 1), (1, 3, 3, 40), (2, 5, 32), (1, 1, 2, 531):
        for op in NORMALIZE, ops.Normalize(0.01, centred=False):
            for offset in 0, 40:
                residual = cases.given(cases.array(shape, "float32") + offset)
                normal = apply(op, builder.add(cases.strided(shape), residual))
                cases.check_between(ADD, builder.mul(normal, cases.known(shape[-1:])), constant(0.5, "f"), **CLOSE)
                narrow = cases.given(cases.array(shape, INT8) // (1 + offset) + offset)
                scaled = builder.mul(apply(op, dequantized(narrow)), cases.known(shape[-1:]))
                shifted = builder.add(scaled, cases.known(shape[-1:]))
                cases.check_between(ops.Quantize(Quantization(0.03, 5)), shifted, atol=1)
            cases.check(op, dequantized(cases.strided(shape, INT8)), **CLOSE)
            cases.check(ops.Quantize(Quantization(0.01, 99), UINT8), apply(op, cases.any(shape)), atol=1)
        for function in GATES:
            cases.check_between(MUL, cases.strided(shape), builder.unary(function, cases.any(shape)), **CLOSE)
    assert kinds_of(cases, *cases.outputs.values()).keys().isdisjoint(["add", "mul", "Quantize", "Dequantize"])
    cases.run(core, threads=3)


def test_a_transformers_tail_is_one_chain():
    cases = Cases()
    x = cases.any((1, 32, 48))
    normal = apply(NORMALIZE, builder.add(builder.dense(x, cases.known((48, 48))), x))
    y = builder.add(builder.mul(normal, cases.known((48,))), cases.known((48,)))
    assert steps_of(cases, y) == [["Conv 1x1", "Normalize"]]


def test_what_must_stay_apart():
    cases = Cases()
    x, y = cases.any((4, 4)), cases.any((4, 4))
    total, normal, gate = builder.add(x, y), apply(NORMALIZE, x), builder.unary("silu", x)
    assert kinds_of(cases, apply(NORMALIZE, total), total)["add"] == 1
    assert kinds_of(cases, apply(NORMALIZE, builder.add(x, cases.any((4,)))))["add"] == 1
    assert kinds_of(cases, builder.mul(normal, cases.known((4, 1))))["mul"] == 1
    assert kinds_of(cases, builder.mul(builder.add(normal, 1), 2))["mul"] == 1
    assert kinds_of(cases, apply(ops.Quantize(Quantization(1e-30, 0)), normal))["Quantize"] == 1
    assert kinds_of(cases, builder.mul(gate, y), gate)["mul"] == 1
    assert kinds_of(cases, builder.mul(gate, constant(np.ones((4, 1), "f") * 2)))["mul"] == 1


def padded(x, count):
    return apply(ops.Pad((*[(0, 0)] * (x.rank - 1), (0, count))), x)


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a76"])
def test_residuals_pixels_and_patches(core):
    cases, clip = Cases(), ops.Clip(0, 1.5)
    cases.check(clip, builder.add(cases.any((1, 3, 5, 7)), cases.any((1, 3, 5, 7))))
    cases.check_between(clip, builder.add(cases.strided((1, 3, 5, 21)), padded(cases.any((1, 3, 5, 18)), 3)))
    cases.check(ADD, padded(cases.strided((4, 5)), 30), cases.any((4, 35)))
    for dtype, shape in (UINT8, (1, 5, 23, 3)), (INT8, (1, 2, 3, 70)):
        mean, spread = (constant(np.linspace(low, 2 * low, shape[3], dtype=np.float32)) for low in (100, 50))
        for quantize in None, ops.Quantize(Quantization(0.03, -9), INT8):
            pixels = builder.sub(builder.cast(cases.any(shape, dtype), np.float32), mean)
            if quantize:
                cases.check(quantize, builder.div(pixels, spread), atol=1)
            else:
                cases.check(ops.Binary("div"), pixels, spread, **CLOSE)
    planes = builder.reshape(builder.transpose(cases.any((1, 4, 6, 8)), (0, 3, 1, 2)), (16, 2, 3, 2))
    cases.check(ops.Transpose((2, 1, 0)), builder.reshape(builder.transpose(planes, (0, 2, 1, 3)), (8, 6, 4)))
    kinds = kinds_of(cases, *cases.outputs.values())
    assert (kinds["residual_add"], kinds["ScaledBytes"], kinds["Transpose"]) == (3, 4, 1)
    assert not {"Pad", "Clip", "Cast", "div", "Quantize"} & kinds.keys()
    cases.run(core)


def test_bytes_keep_a_large_shift_apart():
    cases = Cases()
    shifted = builder.add(builder.cast(cases.any((4, 9), UINT8), np.float32), 1e9)
    assert "ScaledBytes" not in kinds_of(cases, builder.mul(shifted, 3))
