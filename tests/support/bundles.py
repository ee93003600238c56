"""A small network with enough work for several threads, for tests of all that surrounds a plan."""

import numpy as np

from armplan_compiler.ir import builder, reference
from armplan_compiler.ir.graph import Graph, constant, named, placeholder
from support.convolutions import window

SHAPE = (1, 32, 24, 8)


def small_network(seed=0):
    """It has no 3x3 layer, which rules out Winograd: its float rounding depends on where threads cut the rows."""
    random = np.random.default_rng(seed)
    x = image = placeholder("image", SHAPE)
    for name, channels, size in ("first", 48, 1), ("second", 40, 2), ("third", 8, 2):
        with named(name):
            weights = constant(random.normal(0, 0.1, (channels, size, size, x.shape[-1])), np.float32)
            x = builder.conv(x, weights, None, window(size, dilation=2))
    return Graph({"image": image}, {"features": x})


def sample(seed=0):
    return {"image": np.random.default_rng(seed).normal(size=SHAPE).astype(np.float32)}


def assert_right(features, graph, inputs):
    np.testing.assert_allclose(features, reference.run(graph, inputs)["features"], rtol=1e-4, atol=1e-4)
