from dataclasses import replace

import numpy as np
import pytest

from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import Graph, apply, placeholder
from armplan_compiler.passes import simplify
from support.convolutions import float_conv, int_conv, window

LIVE = [1, 4, 5, 6, 9, 17, 18, 22, 30]


def network(make=int_conv, dtype=np.int8, groups=32, also_output=False):
    rng, x = np.random.default_rng(0), placeholder("x", (1, 6, 6, 5), dtype)
    expanded = make(rng, x, 32, window(3))
    middle = apply(ops.MaxPool(window(2)), make(rng, expanded, 32, window(3), groups))
    if dtype == np.int8:
        middle = apply(ops.Lookup(rng.integers(-128, 128, 256, np.int8)), middle)
    last = make(rng, builder.reshape(middle, (1, 36, 1, 32)), 7, window())
    weights = last.op.weights * np.isin(np.arange(32), LIVE)
    outputs = {"y": apply(replace(last.op, weights=weights), *last.inputs)}
    return Graph({"x": x}, outputs | ({"expanded": expanded} if also_output else {}))


def channels(graph):
    return [node.shape[3] for node in graph.nodes if node.macs]


def test_unread_channels_go_and_the_bytes_stay():
    graph, x = network(), np.random.default_rng(1).integers(-128, 128, (1, 6, 6, 5), np.int8)
    pruned = simplify(graph)
    assert channels(pruned) == [16, 16, 7]
    expected = reference.run(graph, {"x": x})["y"]
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(reference.run(pruned, {"x": x})["y"], expected)


@pytest.mark.parametrize("options", [{"also_output": True}, {"groups": 2}, {"make": float_conv, "dtype": np.float32}])
def test_channels_that_may_matter_stay(options):
    assert channels(simplify(network(**options))) == [32, 32, 7]
