"""The rewrites and kernels that leave products out give the same results as those that make them all."""

from dataclasses import replace

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu.kernels import conv_regions, depthwise, winograd
from armplan_compiler.backends.cpu.neon.depthwise_row import Arithmetic
from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import apply
from support.convolutions import float_conv, int_conv, window
from support.kernel_cases import Cases
from support.planning import make_plan

NEON_CORES = ["cortex-a9", "cortex-a53", "cortex-a76"]


def add_layer(cases, x, outputs, sliding, **options):
    y = (int_conv if x.dtype == np.int8 else float_conv)(cases.random, x, outputs, sliding, **options)
    cases.check(y.op, x, atol=0 if x.dtype == np.int8 else 1e-4)


def kernels(cases, core):
    return [layer.kernel for layer in make_plan(cases.graph, CORES[core]).layers if layer.macs]


@pytest.mark.parametrize("core", NEON_CORES)
def test_taps_on_padding_are_left_out(core, monkeypatch):
    monkeypatch.setattr(winograd, "candidates", lambda site: [])
    monkeypatch.setattr(conv_regions.RegionPlan, "cost", lambda self, plain: replace(plain, cycles=0))
    cases = Cases()
    add_layer(cases, cases.any((1, 7, 7, 32), "int8"), 21, window(3))
    add_layer(cases, cases.any((1, 9, 8, 3), "int8"), 8, window(5))
    add_layer(cases, cases.strided((1, 10, 11, 19), "int8"), 8, window(3, 2, pads=((0, 1), (2, 1))))
    add_layer(cases, cases.any((1, 1, 13, 16), "int8"), 8, window((3, 5)))
    add_layer(cases, cases.any((1, 13, 8, 5)), 9, window(3, dilation=3))
    assert all(kernel.endswith("regions") for kernel in kernels(cases, core))
    cases.run(core, threads=3)


def test_regions_are_chosen_only_where_they_pay():
    cases = Cases()
    for side in 7, 200:
        add_layer(cases, cases.any((1, side, side, 64), "int8"), 64, window(3))
    assert [kernel.endswith("regions") for kernel in kernels(cases, "cortex-a76")] == [True, False]


@pytest.mark.parametrize("core", NEON_CORES)
def test_upsampled_channels_are_multiplied_before_they_are_upsampled(core):
    cases, twice = Cases(), ops.ResizeNearest(np.arange(6) // 2, np.arange(9) // 2)
    for dtype, options in ("int8", {}), ("int8", {"limits": (-99, 156)}), ("float32", {}):
        parts = [cases.any((1, 6, 9, 7), dtype), apply(twice, cases.any((1, 3, 5, 64), dtype))]
        add_layer(cases, builder.concat([*parts, cases.any((1, 6, 9, 9), dtype)], 3), 21, window(), **options)
    macs = sum(layer.macs for layer in make_plan(cases.graph, CORES[core]).layers)
    assert macs == 3 * 21 * (6 * 9 * 16 + 3 * 5 * 64)
    cases.run(core, threads=2)


def test_depthwise_taps_in_pairs(monkeypatch):
    monkeypatch.setattr(depthwise, "_arithmetics", lambda op, core: [Arithmetic.PAIRS])
    cases = Cases()
    for sliding in window(3), window(3, 2), window(5), window(5, 2), window((2, 4), dilation=2), window((1, 3)):
        add_layer(cases, cases.any((1, 6, 15, 19), "int8"), 19, sliding, groups=19, limits=(-128, 127))
    extreme = int_conv(cases.random, cases.given(np.full((1, 4, 4, 8), -128), np.int8), 8, window(3), 8, gain=0.05)
    cases.check(replace(extreme.op, weights=np.full_like(extreme.op.weights, -128)), *extreme.inputs)
    cases.run("cortex-a72")
