"""Seeded random networks of int8 images, which are exact, with every way of sharing storage that a plan has."""

import numpy as np

from armplan_compiler import build, ops
from armplan_compiler.graph import INT8, Graph, apply, constant, placeholder
from armplan_compiler.ops.rounding import Rescale

SAME_3X3 = ops.Window((3, 3), pads=((1, 1), (1, 1)))


def int_conv(x, channels, window=SAME_3X3, groups=1, input_zero=3, seed=0):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-127, 128, (channels, *window.size, x.shape[3] // groups), np.int16)
    rescale = Rescale.by(np.full(channels, 1 / (80 * np.sqrt(weights[0].size))), 0)
    return apply(
        ops.IntConv(weights, rng.integers(-99, 99, channels, np.int32), window, groups, input_zero, rescale), x
    )


def lookup(x, seed=0):
    return apply(ops.Lookup(np.random.default_rng(seed).permutation(256).astype(INT8)), x)


def int_add(a, b):
    return apply(ops.IntAdd((1, -2), (170, -150), 8, 0), a, b)


def random_inputs(graph, seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.integers(-128, 128, node.shape).astype(node.dtype) for name, node in graph.inputs.items()}


def random_networks(seed, count, layers=14):
    """Several networks side by side in one graph, since a build costs more than a run."""
    inputs, outputs = {}, {}
    for index in range(count):
        network = _Network(np.random.default_rng([seed, index]))
        for _ in range(layers):
            network.grow()
        inputs[f"input {index}"] = network.nodes[0]
        read = {source for node in network.nodes for source in node.inputs}
        wanted = [node for node in network.nodes if node not in read or network.rng.random() < 0.05]
        outputs |= {f"output {index}.{place}": node for place, node in enumerate(wanted)}
    return Graph(inputs, outputs)


class _Network:
    def __init__(self, rng):
        self.rng = rng
        shape = self.pick([1, 1, 1, 1, 2]), self.pick(range(5, 30)), self.pick(range(1, 12)), self.pick([3, 8, 16, 21])
        self.nodes = [placeholder("x", shape, INT8)]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def grow(self):
        x = self.nodes[-1] if self.rng.random() < 0.8 else self.pick(self.nodes)
        makers = [self.conv] * 4 + [self.lookup, self.add, self.slice, self.concat] * 2
        self.nodes.append(self.pick([*makers, self.pool, self.reshape, self.transpose, self.resize])(x))

    def window(self, x):
        if self.rng.random() < 0.6:
            return self.pick([ops.Window(), SAME_3X3, SAME_3X3])
        size, strides, dilations = (
            (self.pick(sizes), self.pick(sizes)) for sizes in ([1, 2, 3, 5], [1, 1, 2, 3], [1, 2])
        )
        pads = tuple((self.pick(range(4)), self.pick(range(4))) for _ in range(2))
        window = ops.Window(size, strides, dilations, pads)
        fits = all(window.span(axis) <= x.shape[1 + axis] + sum(pads[axis]) for axis in (0, 1))
        return window if fits else SAME_3X3

    def conv(self, x):
        channels, groups = self.pick([(x.shape[3], x.shape[3]), (x.shape[3], 1), (self.pick([5, 8, 16, 24]), 1)])
        return int_conv(x, channels, self.window(x), groups, self.pick([3, 3, 3, -70]), self.pick(range(99)))

    def pool(self, x):
        return apply(ops.MaxPool(self.window(x)), x)

    def lookup(self, x):
        return lookup(x, self.pick(range(99)))

    def add(self, x):
        shape = self.pick([x.shape, (1, 1, 1, x.shape[3])])
        others = [node for node in self.nodes if node.shape == x.shape]
        other = self.pick([*others, *others, constant(self.rng.integers(-128, 128, shape), INT8)])
        return int_add(*self.pick([(x, other), (other, x)]))

    def slice(self, x):
        axis = self.pick([0, 1, 2, 3, 3, 3, 3])
        start = self.pick(range(x.shape[axis] // 2 + 1))
        return build.narrow(x, axis, start, start + (x.shape[axis] + 1) // 2, self.pick([1, 1, 1, 1, 2]))

    def concat(self, x):
        axis = self.pick([1, 2, 3, 3, 3, 3])
        others = [node for node in self.nodes if np.array_equal(np.delete(node.shape, axis), np.delete(x.shape, axis))]
        others = [*others, *others, constant(self.rng.integers(-128, 128, x.shape), INT8)]
        parts = [x, *(self.pick(others) for _ in range(self.pick([1, 1, 2])))]
        return build.concat(parts[:: self.pick([1, -1])], axis) if x.size < 10_000 else x

    def reshape(self, x):
        batch, height, width, channels = x.shape
        shapes = [(batch, width, height, channels), (1, batch * height, width, channels), (batch, -1, 1, channels)]
        return build.reshape(x, self.pick(shapes))

    def transpose(self, x):
        return build.transpose(x, (0, 2, 1, 3))

    def resize(self, x):
        rows, columns = (np.sort(self.rng.integers(0, size, size + 2)) for size in x.shape[1:3])
        return apply(ops.ResizeNearest(rows, columns), x)
