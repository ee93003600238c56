"""Seeded random graphs, with data for their inputs. A seed gives the same graph alone as among others."""

from dataclasses import dataclass

import numpy as np

from armplan_compiler.errors import ModelError
from armplan_compiler.ir.graph import (
    BOOL,
    FLOAT32,
    INT8,
    INT32,
    INT64,
    UINT8,
    Graph,
    constant,
    named,
    placeholder,
    require,
)
from support import random_steps as steps
from support.kernel_cases import SPECIAL_FLOATS

LARGEST_TENSOR = 16_000


@dataclass(frozen=True)
class Kind:
    dtypes: list
    steps: list
    images: bool = True
    branching: float = 0.25
    """How often a step builds on an earlier node. Only layers with one reader form chains."""


KINDS = {
    "integer images": Kind([INT8], [*steps.INTEGER_LAYERS, *steps.VIEWS, steps.max_pool, steps.resize_nearest]),
    "integer chains": Kind([INT8], [*steps.INTEGER_CHAINS, steps.max_pool, steps.pad], branching=0.05),
    "float chains": Kind([FLOAT32, UINT8], [*steps.FLOAT_CHAINS, steps.max_pool, steps.pad], branching=0.05),
    "float images": Kind([FLOAT32], [*steps.FLOAT_LAYERS, *steps.MOVEMENTS]),
    "quantized images": Kind([INT8, UINT8, FLOAT32], [*steps.QUANTIZED_LAYERS * 2, *steps.MOVEMENTS, steps.arg_max]),
    "channels first": Kind(
        [FLOAT32, UINT8], [*[steps.channels_first] * 9, steps.activation, steps.arithmetic, steps.mean, *steps.VIEWS]
    ),
    "tensors": Kind(
        [FLOAT32, FLOAT32, FLOAT32, INT32, INT64, INT8, UINT8, BOOL],
        [*steps.ANY_DTYPE * 3, *steps.RANKINGS, *steps.MOVEMENTS],
        images=False,
    ),
    "everything": Kind(
        [FLOAT32, FLOAT32, INT8, UINT8, INT32],
        [
            *steps.MOVEMENTS, *steps.ANY_DTYPE, *steps.RANKINGS,
            *steps.FLOAT_LAYERS, *steps.QUANTIZED_LAYERS, *steps.INTEGER_LAYERS,
        ],
    ),
}  # fmt: skip


def seeds_of(kind, count, start=0):
    return [turn * len(KINDS) + list(KINDS).index(kind) for turn in range(start, start + count)]


def random_graph(seed, length=10):
    """A graph, and its inputs' values. All its names start with the seed."""
    kind = list(KINDS.values())[seed % len(KINDS)]
    with named(f"seed {seed}"):
        g = Growth(seed)
        g.nodes.append(g.given(g.image_shape() if kind.images else g.tensor_shape(), g.pick(kind.dtypes)))
        while len(g.nodes) <= length:
            g.grow(g.pick(kind.steps), g.pick(g.nodes) if g.chance(kind.branching) else g.nodes[-1])
    read = {source for node in Graph({}, dict(enumerate(g.nodes))).nodes for source in node.inputs}
    wanted = [node for node in g.nodes if node not in read or g.chance(kind.branching / 2)]
    outputs = {f"seed {seed} output {index}": node for index, node in enumerate(wanted)}
    inputs = {node.name: node for node in Graph({}, outputs).nodes if node in g.inputs}
    return Graph(inputs, outputs), {name: g.value(node) for name, node in inputs.items()}


class Growth:
    """A graph so far, and the random choices that steps make."""

    def __init__(self, seed):
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.nodes, self.inputs, self.values = [], set(), {}
        self.has_special_floats = self.chance(0.2)

    def grow(self, step, x):
        try:
            node = step(self, x)
        except ModelError:
            return
        if node.data is None and node not in self.nodes and node.size <= LARGEST_TENSOR and node.rank <= 6:
            self.nodes.append(node)

    def value(self, node):
        if node not in self.values:
            with np.errstate(all="ignore"):
                self.values[node] = np.asarray(node.op.evaluate(*map(self.value, node.inputs)), node.dtype)
        return self.values[node]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return bool(self.rng.random() < share)

    def axis(self, x):
        require(x.rank, "a scalar has no axis")
        return x.rank - 1 if self.chance(0.4) else self.pick(range(x.rank))

    def zero_point(self, dtype=INT8):
        return self.pick([3, 3, 0, -70]) + 128 * (dtype == UINT8)

    def image_shape(self):
        height, width = self.pick(range(1, 30)), self.pick(range(1, 14))
        return self.pick([1, 1, 1, 1, 2]), height, width, self.pick([1, 3, 4, 8, 16, 21, 32])

    def tensor_shape(self):
        rank = self.pick([1, 2, 2, 3, 3, 4, 5])
        return (*(self.pick([1, 2, 3, 4, 7]) for _ in range(rank - 1)), self.pick([1, 2, 3, 5, 16, 17, 33, 70]))

    def array(self, shape, dtype):
        """Wide integers are mostly small, so that as indices some are inside a tensor and some far outside."""
        if dtype.kind == "f":
            return np.asarray(self.rng.normal(size=shape), dtype)
        if dtype == BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        limits = np.iinfo(dtype)
        anything = np.asarray(self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))
        extremes = self.rng.choice(np.array([limits.min, limits.max], dtype), shape)
        small = np.asarray(self.rng.integers(-9, 10, shape)).astype(dtype)
        shares = [0.9, 0.1, 0] if dtype.itemsize == 1 else [0.1, 0.1, 0.8]
        return np.asarray(np.choose(self.rng.choice(3, shape, p=shares), [anything, extremes, small]), dtype)

    def known(self, shape, dtype):
        return constant(self.array(shape, dtype))

    def given(self, shape, dtype, offset=0):
        node, data = placeholder(f"seed {self.seed} input {len(self.inputs)}", shape, dtype), self.array(shape, dtype)
        if dtype == FLOAT32:
            special = self.rng.random(shape) < 0.1 * self.has_special_floats
            data = np.where(special, self.rng.choice(SPECIAL_FLOATS, shape), data + offset).astype(dtype)
        self.inputs.add(node)
        self.values[node] = data
        return node

    def pair(self, x):
        """x and an operand that broadcasts with it, in either order."""
        shape = tuple(self.pick([1, size, size]) for size in x.shape[self.pick(range(x.rank + 1)) :])
        others = [node for node in self.nodes if node.dtype == x.dtype and node.shape in (x.shape, shape)]
        fresh = [self.known(shape, x.dtype), self.known(x.shape[-1:], x.dtype), self.given(shape, x.dtype)]
        return (x, self.pick([*others, *others, *fresh]))[:: self.pick([1, -1])]
