"""Whatever the cost model may choose must fit the registers and give the reference's result."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu.kernels import conv, gemm, tiling
from armplan_compiler.backends.cpu.neon.conv_tile import Runs, Tile, generate
from armplan_compiler.backends.cpu.neon.epilogues import Clamp, Requantize
from armplan_compiler.ir import reference
from armplan_compiler.ir.graph import Graph, placeholder
from support.convolutions import float_conv, int_conv, window
from support.plans import run_plan

FULL_REQUANTIZE = Requantize(shift=1, zero_point=-3, low=-100, high=100, fits_16_bits=False, leaky=True)
FLOATS, HALVES, SUMS = Clamp(4, ("max", "min")), Clamp(2, ("max", "min")), Clamp(4)
MICROKERNELS = {
    "cortex-a9": [
        (gemm.FLOAT32_ARMV7, FLOATS),
        (gemm.INT8_LANES, FULL_REQUANTIZE),
        (gemm.INT9_LANES, FULL_REQUANTIZE),
        (gemm.INT16_ARMV7, SUMS),
    ],
    "cortex-a55": [
        (gemm.FLOAT32_LANES, FLOATS),
        (gemm.FLOAT16_LANES, HALVES),
        (gemm.INT8_LANES, FULL_REQUANTIZE),
        (gemm.INT9_LANES, FULL_REQUANTIZE),
        (gemm.INT16_LANES, SUMS),
        (gemm.INT8_PAIRWISE_K2, FULL_REQUANTIZE),
        (gemm.INT8_PAIRWISE_K16, FULL_REQUANTIZE),
        (gemm.INT8_DOT, FULL_REQUANTIZE),
    ],
}
MICROKERNELS["cortex-a76"] = MICROKERNELS["cortex-a55"]


@pytest.mark.parametrize("core", MICROKERNELS)
def test_the_tallest_tiles_fit_the_registers_with_three_nested_loops(core):
    runs = Runs(((5, 100_001), (5, 999)), 403)
    for microkernel, epilogue in MICROKERNELS[core]:
        tallest = {channels: pixels for pixels, channels in tiling.tile_sizes(CORES[core], microkernel, 100, 64)}
        for channels, pixels in tallest.items():
            corrected = epilogue is FULL_REQUANTIZE and core != "cortex-a9"
            text = generate(Tile(CORES[core], microkernel, pixels, channels, runs, epilogue, corrected))
            assert text.count(":\n") == 4


def random_layer(rng, name):
    integer, depthwise = rng.random() < 0.7, rng.random() < 0.35
    groups = int(rng.integers(2, 40)) if depthwise else int(rng.choice([1, 1, 1, 2]))
    depth, outputs = (1, 1) if depthwise else (int(size) for size in rng.integers(1, 70, 2))
    size = rng.choice([1, 2, 3, 3, 5, 7], 2) if rng.random() < 0.5 else rng.choice([1, 3])
    sliding = window(size, rng.choice([1, 1, 2, 3], 2), rng.choice([1, 1, 1, 2], 2))
    x = placeholder(name, (1, *rng.integers(1, 19, 2), depth * groups), np.int8 if integer else np.float32)
    if not integer:
        return x, float_conv(rng, x, outputs * groups, sliding, groups)
    limits = [(-127, 127), (-127, 127), (-128, 127), (-99, 156)][rng.integers(4)]
    return x, int_conv(rng, x, outputs * groups, sliding, groups, limits)


def check_random_layers(core, seed, count, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(conv, "cheapest", lambda candidates, pixels: candidates[rng.integers(len(candidates))])
    layers = {f"y{index}": random_layer(rng, f"x{index}") for index in range(count)}
    graph = Graph({x.name: x for x, _ in layers.values()}, {name: y for name, (_, y) in layers.items()})
    inputs = {
        name: (rng.integers(-128, 128, x.shape) if x.dtype == np.int8 else rng.normal(size=x.shape)).astype(x.dtype)
        for name, x in graph.inputs.items()
    }
    actual = run_plan(graph, core, inputs, threads=2)
    for name, expected in reference.run(graph, inputs).items():
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=1e-4, err_msg=str(layers[name][1].op.window))


CORES_UNDER_TEST = ["cortex-a9", "cortex-a53", "cortex-a72", "cortex-a76"]


@pytest.mark.parametrize("core", CORES_UNDER_TEST)
def test_random_layers_on_random_tiles(core, monkeypatch):
    check_random_layers(core, 0, 30, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize("core", [*CORES_UNDER_TEST, "cortex-a55"])
def test_many_random_layers_on_random_tiles(core, monkeypatch):
    check_random_layers(core, 1, 200, monkeypatch)
