from dataclasses import replace

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.errors import UsageError
from armplan_compiler.ir import build, ops, reference
from armplan_compiler.ir.graph import FLOAT16, Graph, apply, placeholder
from support.convolutions import float_conv, window
from support.plans import run_plan

A76 = CORES["cortex-a76"]


def network():
    rng = np.random.default_rng(0)
    image = placeholder("image", (1, 15, 13, 3))
    stem = float_conv(rng, image, 21, window(3, 2))
    x = float_conv(rng, float_conv(rng, stem, 21, window(3), groups=21), 21, window())
    x = build.binary("prelu", build.mul(build.clip(build.add(x, stem), -1, 3), 0.5), rng.normal(size=21))
    x = float_conv(rng, build.concat([x, stem], 3), 35, window(3))
    scores = float_conv(rng, apply(ops.MaxPool(window(2, 2)), x), 5, window())
    graph = Graph({"image": image}, {"features": x, "scores": build.softmax(scores)})
    return graph, {"image": rng.normal(size=image.shape).astype(np.float32)}


def to_half_precision(graph, core):
    return CpuBackend(core, half_precision=True).select_kernels(graph).graph


def test_stays_close_to_float32_and_keeps_its_interface():
    graph, inputs = network()
    actual = run_plan(graph, A76.name, inputs, threads=2, half_precision=True)
    for name, expected in reference.run(graph, inputs).items():
        assert actual[name].dtype == np.float32
        assert 0 < np.abs(actual[name] - expected).max() < 1e-2 * np.abs(expected).max()


def test_converts_only_around_operators_with_no_half_kernel():
    nodes = to_half_precision(network()[0], A76).nodes
    assert {node.dtype for node in nodes if isinstance(node.op, ops.Conv | ops.Binary | ops.Clip)} == {FLOAT16}
    assert sum(isinstance(node.op, ops.Cast) for node in nodes) == 4


def test_a_core_without_the_arithmetic_is_refused():
    with pytest.raises(UsageError, match="cortex-a72"):
        to_half_precision(network()[0], CORES["cortex-a72"])


def test_weights_beyond_its_range_are_not_converted():
    image = placeholder("image", (1, 4, 4, 3))
    conv = float_conv(np.random.default_rng(0), image, 4, window()).op
    graph = Graph({"image": image}, {"y": apply(replace(conv, weights=conv.weights * 1e6), image)})
    with pytest.raises(UsageError, match="changes nothing"):
        to_half_precision(graph, A76)
