"""Small float networks and samples to quantize."""

from dataclasses import replace

import numpy as np

from armplan_compiler.ir import builder, ops
from armplan_compiler.ir.graph import Graph, apply, constant, named, placeholder
from armplan_compiler.progress import silent
from armplan_compiler.quantizer import Recipe, quantize

SAME_3X3 = ops.Window((3, 3), pads=((1, 1), (1, 1)))
SHAPE = (1, 8, 8, 3)


class Noise:
    """Seeded samples of the input x, which remember who was read."""

    starts = (0,)

    def __init__(self, count=30, shape=SHAPE):
        self.count, self.shape, self.readings = count, shape, []

    def __len__(self):
        return self.count

    def read(self, indices):
        self.readings.append(list(indices))
        return ({"x": np.random.default_rng(index).uniform(-1, 1, self.shape).astype("f")} for index in indices)


def conv(x, channels=8, name="conv", groups=1, gain=1.0, bias=0.1, input_gain=1.0):
    rng = np.random.default_rng(list(name.encode()))
    weights = rng.normal(size=(channels, 3, 3, x.shape[3] // groups))
    weights *= np.reshape(gain, (-1, 1, 1, 1)) * input_gain / np.sqrt(weights[0].size)
    with named(name):
        shifts = constant(np.broadcast_to(bias, channels), "f")
        return builder.conv(x, constant(weights, "f"), shifts, SAME_3X3, groups)


def relu(x):
    return builder.clip(x, 0)


def max_pool(x):
    return apply(ops.MaxPool(ops.Window((2, 2), (2, 2))), x)


def graph_of(network, shape=SHAPE):
    x = placeholder("x", shape)
    return Graph({"x": x}, {"y": network(x)})


def quantized(network, samples=None, preprocessing=None, notify=silent, **recipe):
    graph = replace(graph_of(network), preprocessing=preprocessing)
    result = quantize(graph, samples or Noise(), Recipe(**recipe), notify=notify)
    return result.graph, result.report


def every_integer_operator(x):
    first = relu(conv(x, name="first"))
    gate = builder.unary("sigmoid", conv(builder.reduce("mean", first, (1, 2)), name="gate"))
    summed = relu(builder.add(builder.mul(first, gate), conv(first, name="depthwise", groups=8)))
    places = np.linspace(0, 3, 8)
    resized = apply(ops.ResizeLinear(places, places), max_pool(summed))
    joined = builder.concat([builder.narrow(summed, 3, 0, 4), resized], 3)
    return builder.softmax(builder.reshape(conv(max_pool(max_pool(joined)), 2, "last"), (1, -1)))
