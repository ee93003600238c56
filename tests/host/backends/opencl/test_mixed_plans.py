"""Where layers run, what is fused, and how often tensors cross."""

import re
from itertools import groupby, product

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.opencl.fusion import MAX_FUSED_NODES
from armplan_compiler.backends.opencl.kernels import has_kernel
from armplan_compiler.backends.opencl.launch import CAPACITIES
from armplan_compiler.backends.opencl.placement import place
from armplan_compiler.backends.source_paths import PACKAGE
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import INT8, Graph, apply, placeholder
from support.convolutions import float_conv, int_conv, window
from support.planning import make_opencl_plan, opencl_backend
from support.random_batches import Batch
from support.random_graphs import random_graph

X = placeholder("x", (1, 6, 6, 8))
UP, DOWN = "To GPU", "From GPU"


def conv(x):
    return float_conv(np.random.default_rng(0), x, 8, window())


def cpu_only(x):
    return apply(ops.CumSum(1), x)


def layers(*outputs):
    graph = Graph({"x": X}, {f"y{index}": node for index, node in enumerate(outputs)})
    return [(layer.backend, layer.kind) for layer in make_opencl_plan(graph, CORES["cortex-a72"]).layers]


def kinds(*outputs):
    return [kind for _, kind in layers(*outputs)]


def test_elementwise_layers_join_the_kernel_before_them():
    first = conv(X)
    residual = builder.clip(builder.add(builder.unary("silu", conv(first)), first), 0, 6)
    assert layers(residual) == [
        ("cpu", UP),
        ("opencl", "Conv 1x1"),
        ("opencl", "Conv 1x1 + silu + add + Clip"),
        ("cpu", DOWN),
    ]


def test_the_longest_chain_fits_the_runtimes_arrays():
    header = (PACKAGE / "native/opencl/opencl.h").read_text()
    assert {name: int(re.search(rf"{name}\[(\d+)\]", header)[1]) for name in CAPACITIES} == CAPACITIES
    rng, x = np.random.default_rng(0), placeholder("x", X.shape, INT8)
    y = int_conv(rng, x, 8, window(), limits=(-150, 105))
    for _ in range(2 * MAX_FUSED_NODES - 1):
        y = apply(ops.Lookup(rng.integers(-128, 128, 256, INT8)), y)
    plan = make_opencl_plan(Graph({"x": x}, {"y": y}), CORES["cortex-a72"])
    assert [layer.kind.count("+") + 1 for layer in plan.layers[1:-1]] == [MAX_FUSED_NODES] * 2


def test_a_tensor_that_others_read_is_not_fused_away():
    y = conv(X)
    assert sorted(kinds(y, builder.unary("exp", y))) == ["Conv 1x1", DOWN, DOWN, UP, "exp"]


def test_channels_are_joined_and_split_in_place():
    joined = builder.concat([conv(X), conv(builder.unary("exp", X))], 3)
    assert not {"Concat", "Slice", "Copy"} & set(kinds(conv(builder.narrow(joined, 3, 3, 14))))


def test_small_layers_between_the_cpus_stay_there():
    y = conv(cpu_only(builder.unary("exp", cpu_only(conv(X)))))
    assert kinds(y) == [UP, "Conv 1x1", DOWN, "CumSum", "exp", "CumSum", UP, "Conv 1x1", DOWN]


def test_branches_meet_before_they_cross():
    y = conv(X)
    assert kinds(cpu_only(builder.add(conv(y), builder.unary("exp", y)))).count(DOWN) == 1
    assert kinds(conv(builder.add(cpu_only(X), cpu_only(builder.unary("exp", X))))).count(UP) == 1


def test_a_tensor_crosses_once_for_all_its_readers():
    y = conv(X)
    assert kinds(*(cpu_only(builder.unary(name, y)) for name in ("exp", "abs", "sin"))).count(DOWN) == 1


def test_each_side_works_as_long_as_it_can():
    turns = [
        backend
        for backend, _ in groupby(backend for backend, _ in layers(*(conv(cpu_only(conv(X))) for _ in range(3))))
    ]
    assert turns == ["cpu", "opencl", "cpu", "opencl", "cpu"]


def transfers(graph, on_gpu):
    inner = (node for node in graph.nodes if node.inputs)
    return sum(len({holder in on_gpu for holder in (node, *graph.consumers[node])}) > 1 for node in inner)


def test_no_other_placement_crosses_less():
    tried = 0
    for graph in (random_graph(seed, length=7)[0] for seed in range(300)):
        able = [node for node in graph.nodes if node.inputs and has_kernel(node)]
        bound = {node for node in able if node.op.macs(node)}
        free = [node for node in able if node not in bound]
        if bound and len(free) <= 10 and len(able) < sum(bool(node.inputs) for node in graph.nodes):
            choices = (
                {node for node, on in zip(free, flags, strict=True) if on}
                for flags in product((0, 1), repeat=len(free))
            )
            assert transfers(graph, place(graph)) == min(transfers(graph, bound | choice) for choice in choices)
            tried += 1
    assert tried >= 5


@pytest.mark.parametrize("first", [0, 30])
def test_crossings_and_fusion_keep_the_values(first):
    batch = Batch(range(first, first + 30))
    batch.assert_right(reference.run(opencl_backend(CORES["portable"]).select_kernels(batch.graph).graph, batch.inputs))
