from dataclasses import replace

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu.kernels import conv, winograd
from armplan_compiler.importers import import_model
from armplan_compiler.ir import reference
from armplan_compiler.ir.graph import Graph, apply, placeholder
from armplan_compiler.passes import simplify
from support.convolutions import float_conv, int_conv, window
from support.onnx_models import model_of, noise, run_onnx_runtime, saved
from support.planning import make_plan
from support.plans import CORE_NAMES, run_plan

# name: input height, width and channels; output channels; window; groups
SHAPES = {
    "pointwise": ((7, 7, 96), 40, window(), 1),
    "pointwise tails": ((5, 9, 19), 37, window(), 1),
    "pointwise strided": ((9, 9, 16), 32, window(1, 2), 1),
    "one channel out": ((6, 5, 24), 1, window(), 1),
    "one channel in": ((19, 10, 1), 13, window((10, 4), 2), 1),
    "fully connected": ((1, 1, 333), 70, window(), 1),
    "stem": ((21, 18, 3), 16, window(3, 2), 1),
    "large stem": ((23, 23, 3), 10, window(7, 2), 1),
    "general": ((8, 11, 32), 24, window(3), 1),
    "general unpadded": ((9, 8, 5), 3, window((2, 5), pads=((0, 0), (0, 0))), 1),
    "many rows": ((70, 17, 8), 6, window(3), 1),
    "dilated": ((10, 9, 12), 7, window(3, 1, (2, 3)), 1),
    "dilated deep": ((6, 6, 150), 8, window(3, 1, 2), 1),
    "grouped": ((6, 7, 18), 15, window(3), 3),
    "channel multiplier": ((6, 7, 4), 8, window(3), 4),
    "wide 3x3": ((14, 13, 64), 64, window(3), 1),
    "wide 3x3 tails": ((11, 18, 43), 36, window(3, pads=((0, 1), (1, 0))), 1),
    "wide dilated": ((17, 22, 32), 32, window(3, 1, 3), 1),
    "half a step": ((6, 6, 104), 12, window(), 1),
    "deep 3x3": ((5, 7, 128), 96, window(3), 1),
    "large 3x3": ((23, 27, 29), 32, window(3), 1),
    "flat 3x3": ((2, 47, 37), 32, window(3), 1),
    "depthwise": ((9, 14, 32), 32, window(3), 32),
    "depthwise one block": ((5, 23, 8), 8, window(3), 8),
    "depthwise strided": ((11, 17, 21), 21, window(3, 2), 21),
    "depthwise 5x5": ((7, 7, 19), 19, window(5), 19),
    "depthwise 5x5 strided": ((12, 14, 48), 48, window(5, 2), 48),
    "depthwise dilated": ((9, 10, 3), 3, window(3, 1, 2), 3),
    "depthwise column": ((12, 1, 18), 18, window((7, 1)), 18),
}


def check(core, graph, inputs, tolerance=0.0, threads=1):
    expected = reference.run(graph, inputs)
    actual = run_plan(graph, core, inputs, threads=threads)
    errors = {name: np.abs(actual[name].astype(float) - expected[name]).max() for name in expected}
    assert {name: error for name, error in errors.items() if not error <= tolerance} == {}


def layers(make, dtype, names=SHAPES):
    rng = np.random.default_rng(1)
    sources = {f"{name} input": placeholder(name, (1, *SHAPES[name][0]), dtype) for name in names}
    outputs = {x.name: make(rng, x, *SHAPES[x.name][1:]) for x in sources.values()}
    spread = 60 if dtype == np.int8 else 1
    inputs = {name: rng.normal(0, spread, x.shape).clip(-128, 127).astype(dtype) for name, x in sources.items()}
    return Graph(sources, outputs), inputs


@pytest.mark.parametrize("core", CORE_NAMES)
def test_float(core):
    check(core, *layers(float_conv, np.float32), tolerance=1e-4, threads=2)


@pytest.mark.parametrize("core", CORE_NAMES)
@pytest.mark.parametrize("limits", [(-127, 127), (-150, 105), (-255, 255)], ids=["int8", "uint8", "nine bits"])
def test_integer_is_exact(core, limits):
    check(core, *layers(lambda *layer: int_conv(*layer, limits=limits), np.int8), threads=3)


@pytest.mark.parametrize(
    ("core", "half_precision"), [("cortex-a9", False), ("cortex-a76", False), ("cortex-a76", True)]
)
def test_conv_integer_is_exact_at_a_size_that_suits_winograd(core, half_precision, tmp_path):
    text = "(uint8[1, 48, 16, 16] x) => (int32[] y) { y = ConvInteger<pads=[1, 1, 1, 1]>(x, w) }"
    path = saved(model_of(text, w=noise(32, 48, 3, 3, dtype=np.uint8)), tmp_path)
    inputs = {"x": noise(1, 48, 16, 16, dtype=np.uint8)}
    actual = run_plan(simplify(import_model([path])), core, inputs, half_precision=half_precision)["y"]
    np.testing.assert_array_equal(actual, run_onnx_runtime(path, inputs)["y"], strict=True)


@pytest.mark.parametrize("core", ["cortex-a9", "cortex-a53"])
def test_the_smaller_winograd_variant(core, monkeypatch):
    monkeypatch.setattr(winograd, "VARIANTS", winograd.VARIANTS[:1])
    monkeypatch.setattr(conv, "direct_candidates", lambda site, product: [])
    for make, dtype, tolerance in (int_conv, np.int8, 0), (float_conv, np.float32, 1e-4):
        check(core, *layers(make, dtype, ["wide 3x3 tails", "flat 3x3", "wide dilated"]), tolerance)


@pytest.mark.parametrize(
    ("core", "families"),
    [
        ("cortex-a9", {"lanes", "winograd4", "int8"}),
        ("cortex-a53", {"pairs2", "pairs16", "winograd4", "int8"}),
        ("cortex-a76", {"dot"}),
    ],
)
def test_the_shapes_reach_every_family_of_a_core(core, families):
    plan = make_plan(layers(int_conv, np.int8)[0], CORES[core])
    assert {layer.kernel.split()[0] for layer in plan.layers} >= families


@pytest.mark.parametrize("core", CORE_NAMES)
def test_factors_above_one_saturate(core):
    names = ["pointwise tails", "stem", "wide 3x3", "depthwise strided"]
    graph, inputs = layers(lambda *layer: int_conv(*layer, gain=3000), np.int8, names)
    check(core, graph, inputs)


@pytest.mark.parametrize("core", CORE_NAMES)
@pytest.mark.parametrize("weight", [-128, 127])
def test_extreme_products_do_not_overflow(core, weight):
    def extreme(*layer):
        node = int_conv(*layer, gain=0.005)
        return apply(replace(node.op, weights=np.full_like(node.op.weights, weight)), *node.inputs)

    graph, inputs = layers(extreme, np.int8, ["pointwise", "stem", "wide 3x3", "depthwise", "depthwise 5x5"])
    check(core, graph, {name: np.where(x < 100, -128, 127).astype(np.int8) for name, x in inputs.items()})


@pytest.mark.parametrize("core", ["cortex-a9", "cortex-a53", "cortex-a76"])
def test_nine_bit_weights_that_peak_at_127_are_not_taken_for_int8(core):
    check(core, *layers(lambda *layer: int_conv(*layer, limits=(-200, 127)), np.int8, ["pointwise", "stem"]))
