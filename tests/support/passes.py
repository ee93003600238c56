"""Small graphs for the tests of passes, and the check that simplifying keeps their values."""

from collections import Counter

import numpy as np

from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import (
    INT8,
    Graph,
    Input,
    Node,
    Quantization,
    apply,
    constant,
    placeholder,
    topological_order,
)
from armplan_compiler.passes import simplify

SAME_3X3 = ops.Window((3, 3), pads=((1, 1), (1, 1)))
VALID_3X3 = ops.Window((3, 3))
POINTWISE = ops.Window()
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def image(*shape, name="x"):
    return placeholder(name, shape or (1, 6, 5, 4))


def conv(x, channels=4, window=POINTWISE, groups=1, quantized=False, seed=0):
    weights = noise(channels, *window.size, x.shape[3] // groups, seed=seed)
    weights /= np.float32(np.sqrt(weights[0].size))
    step = np.abs(weights).max((1, 2, 3), keepdims=True) / 127 if quantized else None
    weights = np.rint(weights / step) * step if quantized else weights
    return builder.conv(x, constant(weights, step=step), constant(noise(channels, seed=seed) / 2), window, groups)


def conv_first(x, *arguments, **options):
    """A convolution of a channels-first image, as importers write it."""
    return builder.transpose(conv(builder.transpose(x, TO_LAST), *arguments, **options), TO_FIRST)


def quantize(x, scale=0.05, zero=3, dtype=INT8):
    return apply(ops.Quantize(Quantization(scale, zero), dtype), x)


def dequantize(x, scale=0.05, zero=3):
    return apply(ops.Dequantize(Quantization(scale, zero)), x)


def rounded(x, scale=0.05, zero=3, dtype=INT8):
    return dequantize(quantize(x, scale, zero, dtype), scale, zero)


def stored(*shape, name="x", scale=0.02, zero=-7, dtype=INT8):
    """The real values of a quantized input."""
    return dequantize(placeholder(name, shape or (1, 6, 5, 4), dtype), scale, zero)


def graph_of(*outputs: Node):
    inputs = {node.name: node for node in topological_order(outputs) if isinstance(node.op, Input)}
    return Graph(inputs, {f"y{index}": node for index, node in enumerate(outputs)})


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    return {
        name: (rng.standard_normal(x.shape) * 2 if x.dtype.kind == "f" else rng.integers(0, 256, x.shape)).astype(
            x.dtype
        )
        for name, x in graph.inputs.items()
    }


def layers(graph):
    """How often each operator occurs, leaving out those that cost nothing."""
    kinds = (
        node.op.function if isinstance(node.op, ops.Unary | ops.Binary) else type(node.op).__name__
        for node in graph.nodes
        if node.inputs and not isinstance(node.op, ops.Reshape)
    )
    return Counter(kinds)


def assert_same_values(graph, result, steps=0):
    inputs = random_inputs(graph)
    actual = reference.run(result, inputs)
    for name, expected in reference.run(graph, inputs).items():
        assert (actual[name].shape, actual[name].dtype) == (expected.shape, expected.dtype)
        limit = 2e-5 * max(1, np.abs(expected).max()) if expected.dtype.kind == "f" else steps
        np.testing.assert_allclose(actual[name].astype(float), expected.astype(float), rtol=0, atol=limit)


def simplified(*outputs, steps=0):
    """The layers left by `simplify`, having checked the values. Integers may be off by that many steps."""
    graph = graph_of(*outputs)
    result = simplify(graph)
    assert_same_values(graph, result, steps)
    return layers(result)
