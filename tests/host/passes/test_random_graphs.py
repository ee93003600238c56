"""Every pass, alone and in its place, keeps the values of seeded random graphs."""

import random

import numpy as np
import pytest

from armplan_compiler import build, ops, passes, reference
from armplan_compiler.errors import ModelError
from armplan_compiler.graph import INT8, UINT8, apply, constant
from support.passes import (
    POINTWISE,
    SAME_3X3,
    TO_FIRST,
    TO_LAST,
    VALID_3X3,
    assert_same_values,
    conv,
    conv_first,
    dequantize,
    graph_of,
    image,
    noise,
    quantize,
    random_inputs,
    rounded,
    stored,
)

EACH_PASS = [
    passes.cancel_transposes, passes.fold_clips, passes.fold_flatten, passes.fold_pads, passes.fold_scales,
    passes.hoist_transposes, passes.merge_duplicates, passes.merge_movements, passes.merge_scales,
    passes.recognise_activations, passes.recognise_layer_norm, passes.reshape_transposes, passes.respell_operators,
    passes.sink_reshapes,
]  # fmt: skip


def random_shape(rng, size):
    shape = [1] * rng.randint(2, 5)
    for prime in range(2, size + 1):
        while size % prime == 0:
            size //= prime
            shape[rng.randrange(len(shape))] *= prime
    return shape


def movements(rng, x, other):
    axis, cut = rng.randrange(x.rank), rng.randint(0, 2)
    pads = [(rng.randint(0, 1), rng.randint(0, 2)) if rng.random() < 0.4 else (0, 0) for _ in x.shape]
    window = rng.choice([POINTWISE, SAME_3X3, VALID_3X3])
    return [
        lambda: build.transpose(x, rng.sample(range(x.rank), x.rank)),
        lambda: build.transpose(x, rng.choice([TO_FIRST, TO_LAST])),
        lambda: build.reshape(x, random_shape(rng, x.size)),
        lambda: build.pad(x, pads, rng.choice([0, 0, 0.5])),
        lambda: build.pad(x, ((0, 0), (1, 0), (1, 1), (0, 0))),
        lambda: build.narrow(x, axis, rng.choice([None, 1]), None, rng.choice([1, 2, -1])),
        lambda: build.concat([x, other], axis),
        lambda: build.concat([build.narrow(x, axis, 0, cut), build.narrow(x, axis, rng.randint(1, 2), None)], axis),
        lambda: build.gather(x, constant(rng.choice([[0, -1], [[-1], [0]], 0])), axis),
        lambda: build.reduce("max", x, [axis]),
        lambda: build.clip(x, rng.choice([0, -1]), rng.choice([1, np.inf])),
        lambda: apply(ops.MaxPool(window), x),
    ]


def arithmetic(rng, x, other, quantized=False):
    axis, seed = rng.randrange(x.rank), rng.randrange(1000)
    window = rng.choice([POINTWISE, SAME_3X3, VALID_3X3])
    value = noise(*[rng.choice([1, 1, size]) for size in x.shape[rng.randint(0, x.rank) :]], seed=seed)
    function = rng.choice(["add", "sub", "mul", "max"])
    return [
        lambda: build.binary(function, *rng.sample([x, other], 2)),
        lambda: build.binary(function, *rng.sample([x, constant(value)], 2)),
        lambda: build.binary(function, x, noise(x.shape[-1], seed=seed)),
        lambda: build.mul(x, build.unary(rng.choice(["sigmoid", "tanh"]), x)),
        lambda: build.softmax(x, axis),
        lambda: build.reduce("mean", x, [axis, rng.randrange(x.rank)]),
        lambda: apply(ops.AveragePool(window, rng.random() < 0.5), x),
        lambda: conv(build.transpose(x, range(4)), 4, window, min(rng.choice([1, 2]), x.shape[-1]), quantized, seed),
        lambda: conv_first(x, rng.choice([1, 4]), window, 1, quantized, seed),
        lambda: build.dense(build.reshape(x, (x.shape[0], -1)), constant(noise(4, x.size // x.shape[0]) / x.size)),
    ]


def grow(rng, first, length, *families):
    """Adds steps to recent nodes, passing over those that do not fit their operands."""
    nodes = [first]
    while len(nodes) <= length:
        x, other = rng.choice(nodes[-1:] * 4 + nodes[-3:]), rng.choice(nodes[-4:])
        try:
            node = rng.choice([step for family in families for step in family(rng, x, other)])()
        except ModelError:
            continue
        if node.rank and 0 < node.size < 2000:
            nodes.append(node)
    return nodes


@pytest.mark.parametrize("seed", range(150))
def test_float_graph(seed):
    rng = random.Random(seed)
    nodes = grow(rng, image(rng.choice([1, 2]), 4, 6, 4), 16, movements, arithmetic)
    graph = graph_of(nodes[-1], rng.choice(nodes))
    for run in [*EACH_PASS, passes.simplify]:
        assert_same_values(graph, run(graph))


def requantizations(rng, x, other):
    dtype, scale = rng.choice([INT8, UINT8]), rng.choice([0.02, 0.05])
    return [lambda: rounded(x, scale, rng.choice([0, 100]), dtype)] * 4


@pytest.mark.parametrize("seed", range(150))
def test_quantized_movements_give_the_same_bytes(seed):
    rng = random.Random(seed)
    first = stored(2, 4, 6, 4, zero=100, dtype=rng.choice([INT8, UINT8]))
    nodes = grow(rng, first, 14, movements, requantizations)
    graph = graph_of(quantize(nodes[-1], dtype=rng.choice([INT8, UINT8])), rng.choice(nodes))
    assert_same_values(graph, passes.simplify(graph))


@pytest.mark.parametrize("seed", range(150))
def test_quantized_layer_is_within_one_step(seed):
    rng = random.Random(seed)
    x = grow(rng, stored(1, 4, 6, 4), 3, movements, requantizations)[-1]
    x = grow(rng, x, 1, lambda *arguments: arithmetic(*arguments, quantized=True))[-1]
    x = grow(rng, x, 3, movements)[-1]
    graph = graph_of(dequantize(quantize(x), 1))
    inputs = random_inputs(graph)
    expected, actual = (reference.run(each, inputs)["y0"] for each in (graph, passes.simplify(graph)))
    assert np.abs(actual - expected).max() <= 1
