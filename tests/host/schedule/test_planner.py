from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.backends.cpu import CpuBackend
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.errors import ModelError
from armplan_compiler.importers import ImportOptions, import_model
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import FLOAT32, INT8, Graph, Op, State, apply, constant, named, placeholder
from armplan_compiler.passes import simplify
from armplan_compiler.schedule import search
from armplan_compiler.schedule.chain import Chain
from armplan_compiler.schedule.goal import Goal
from armplan_compiler.schedule.planner import make_schedule
from support.image_graphs import SAME_3X3, int_add, int_conv, lookup, random_inputs
from support.planning import make_plan
from support.plans import run_plan
from support.random_batches import Batch
from support.random_graphs import seeds_of
from support.shared_data import SHARED, needs_shared

A9 = CORES["cortex-a9"]
POINTWISE = ops.Window()


def assert_exact(graph, core_name="portable", threads=(1,)):
    inputs = random_inputs(graph)
    expected = reference.run(graph, inputs)
    for count in threads:
        actual = run_plan(graph, core_name, inputs, count)
        for name, value in expected.items():
            np.testing.assert_array_equal(actual[name], value, f"{name}, {count} threads", strict=True)


def kinds_by_stage(plan):
    return [[layer.kind for layer in layers] for _, layers in groupby(plan.layers, lambda layer: layer.stage)]


def image(*shape):
    return placeholder("x", (1, *shape), INT8)


def inverted_residual(x, channels, stride=1):
    wide = int_conv(x, 6 * x.shape[3], POINTWISE)
    wide = int_conv(wide, wide.shape[3], replace(SAME_3X3, strides=(stride, stride)), wide.shape[3])
    narrow = int_conv(wide, channels, POINTWISE)
    return int_add(x, narrow) if narrow.shape == x.shape else narrow


@pytest.mark.parametrize(
    ("core_name", "l2_bytes"),
    [("portable", 256), ("portable", 6000), ("portable", 2**20), ("cortex-a9", 4000), ("cortex-a76", 10_000)],
)
def test_random_networks_match_the_reference(shrink_cache, core_name, l2_bytes):
    shrink_cache(core_name, l2_bytes)
    count = 20 if core_name == "portable" else 5
    seeds = [seed for kind in ("integer images", "integer chains") for seed in seeds_of(kind, count, start=l2_bytes)]
    graph = Batch(seeds).graph
    assert max(map(len, kinds_by_stage(make_plan(graph, CORES[core_name])))) >= 4
    assert_exact(graph, core_name, threads=(1, 2, 3, 4))


def test_rows_that_read_only_padding_or_skip_input_rows(shrink_cache):
    shrink_cache("portable", 256)
    x = image(9, 4, 8)
    windows = [ops.Window(pads=((5, 6), (0, 3))), ops.Window(strides=(3, 1), pads=((4, 4), (2, 0)))]
    graph = Graph({"x": x}, {str(window): lookup(int_conv(lookup(int_conv(x, 8)), 8, window)) for window in windows})
    assert max(map(len, kinds_by_stage(make_plan(graph, CORES["portable"])))) >= 4
    assert_exact(graph, threads=(1, 4))


def test_outputs_may_be_inputs_constants_duplicates_scalars_or_empty():
    x, unused, nothing = image(4, 4, 8), placeholder("unused", (), FLOAT32), placeholder("nothing", (0, 3), INT8)
    y = int_conv(x, 8)
    outputs = {
        "input": x,
        "reshaped": builder.reshape(x, (2, 64)),
        "constant": constant([[1.5, 2.5]], FLOAT32),
        "scalar": constant(7, np.int64),
        "empty": constant(np.empty((2, 0), FLOAT32)),
        "empty input": nothing,
        "y": y,
        "y again": y,
        "read with a halo": int_conv(y, 8),
        "part": builder.narrow(y, 3, 0, 7),
    }
    assert_exact(Graph({"x": x, "unused": unused, "nothing": nothing}, outputs))


def test_a_plan_may_have_no_steps():
    x = image(2, 3, 4)
    graph = Graph({"x": x}, {"y": builder.reshape(x, (24,))})
    assert make_plan(graph, A9).layers == ()
    assert_exact(graph)


def test_names_stay_text():
    name = 'a */ "b" \\ ??/ /* \u00e9\n#error'
    x = image(2, 2, 8)
    with named(name):
        assert_exact(Graph({name: x}, {name + "\\": lookup(x)}))


def test_splits_and_concatenations_cost_no_copy():
    x = image(20, 20, 16)
    both = lookup(int_conv(x, 32, POINTWISE))
    half = builder.narrow(both, 3, 16, 32)
    block = int_conv(builder.concat([both, int_add(half, int_conv(int_conv(half, 16), 16))], 3), 32, POINTWISE)
    heads = [builder.concat([int_conv(block, n, POINTWISE, seed=seed) for n in (16, 8)], 3) for seed in (1, 2)]
    graph = Graph({"x": x}, {"y": builder.concat([builder.reshape(head, (1, -1, 24)) for head in heads], 1)})
    assert {layer.kind for layer in make_plan(graph, A9).layers} == {"Conv 1x1", "Conv 3x3", "Lookup", "IntAdd"}
    assert_exact(graph, threads=(2,))


def test_halos_of_different_bytes_need_one_copy():
    x = image(6, 6, 8)
    y = lookup(x)
    outputs = {str(index): int_add(int_conv(y, 8, input_zero=zero), x) for index, zero in enumerate((1, 2, 1, 2))}
    graph = Graph({"x": x}, outputs)
    assert [layer.kind for layer in make_plan(graph, A9).layers].count("Copy") == 1
    assert_exact(graph)


def test_large_tensors_never_exist_whole():
    x = image(112, 112, 16)
    plan = make_plan(Graph({"x": x}, {"y": inverted_residual(inverted_residual(x, 24, stride=2), 24)}), A9)
    assert plan.scratch_bytes <= A9.l2_bytes // 2
    assert plan.arena_bytes < 112 * 112 * 96 // 2


@needs_shared
@pytest.mark.parametrize(("model", "limit"), [("mobilenet_v2_int8", 800_000), ("mobilenet_v2_f32", 3_200_000)])
def test_mobilenet_needs_half_the_memory_of_one_layer_at_a_time(model, limit):
    graph = simplify(import_model([SHARED / "perf" / model / "model.tflite"], ImportOptions()))
    assert make_plan(graph, A9).arena_bytes <= limit


def test_layers_whose_weights_dominate_stand_alone_so_that_threads_divide_the_weights():
    x = image(7, 7, 256)
    y = lookup(int_conv(lookup(int_conv(lookup(x), 256)), 256))
    stages = kinds_by_stage(make_plan(Graph({"x": x}, {"y": y}), A9))
    assert stages == [["Lookup"], ["Conv 3x3"], ["Lookup"], ["Conv 3x3"], ["Lookup"]]


def test_equal_weights_are_stored_once():
    x = image(4, 4, 64)
    once = int_conv(x, 64, POINTWISE)
    plans = [make_plan(Graph({"x": x}, {"y": y}), CORES["portable"]) for y in (once, int_conv(once, 64, POINTWISE))]
    assert plans[0].weights == plans[1].weights


def test_thousands_of_layers_reuse_a_few_buffers():
    x = y = image(8, 8, 8)
    for _ in range(1500):
        y = int_add(y, lookup(y))
    plan = make_plan(Graph({"x": x}, {"y": y}), A9)
    assert len(plan.layers) == 3000
    assert plan.arena_bytes <= 8 * x.nbytes


def test_an_operator_without_a_kernel_is_named():
    class Exotic(Op):
        def infer(self, x):
            return x.shape, x.dtype

        def evaluate(self, x):
            return x

    x = image(2, 2, 2)
    with named("odd one"), pytest.raises(ModelError, match=r"'odd one'.*Exotic"):
        make_plan(Graph({"x": x}, {"y": apply(Exotic(), x)}), A9)


def test_activations_beyond_the_address_space_are_refused():
    x, other = image(32_768, 32_768, 1), image(32_768, 32_768, 1)
    with pytest.raises(ModelError, match="2 GiB"):
        make_plan(Graph({"x": x, "other": other}, {"y": lookup(x)}), A9)


def test_an_elementwise_step_finds_a_single_row_below_its_halo(shrink_cache):
    shrink_cache("portable", 256)
    x = placeholder("x", (1, 1, 7, 11), INT8)
    graph = Graph({"x": x}, {"y": int_conv(lookup(int_conv(x, 11, POINTWISE)), 11)})
    assert len(kinds_by_stage(make_plan(graph, CORES["portable"]))) == 1
    assert_exact(graph)


def residual_blocks():
    x = image(60, 24, 16)
    y = lookup(int_conv(x, 16, POINTWISE))
    for _ in range(2):
        y = int_add(int_conv(lookup(int_conv(y, 16, POINTWISE)), 16, groups=16), y)
    y = int_add(int_conv(int_conv(y, 16, groups=16), 16, groups=16), y)
    return Graph({"x": x}, {"y": y})


@pytest.mark.parametrize("band", [4, 16])
def test_a_chain_runs_through_residual_blocks(band, monkeypatch):
    graph = residual_blocks()
    monkeypatch.setattr(Chain, "total", lambda chain: 100 + abs(chain.band - band))
    monkeypatch.setattr(search, "MEMORY_EXPONENT", 0)
    assert make_plan(graph, CORES["portable"]).sources["plan.c"].count(".shortcut") == 3
    assert_exact(graph, threads=(1, 3))


def test_an_input_is_free_after_its_last_reader_unless_the_plan_has_state():
    x, count = placeholder("x", (1, 4096)), placeholder("count", (1,))
    y = builder.softmax(builder.softmax(builder.softmax(x, 1), 1), 1)
    assert make_plan(Graph({"x": x}, {"y": y}), A9).arena_bytes < 2.1 * x.nbytes
    counting = Graph({"x": x}, {"y": y}, state={"count": State(count, builder.add(count, 1))})
    assert make_plan(counting, A9).arena_bytes > 3 * x.nbytes


def weight_bytes(graph, goal):
    return len(generate_plan(make_schedule(graph, CpuBackend(A9), goal)).weights)


def test_size_comes_before_speed_on_request():
    x = image(28, 28, 64)
    graph = Graph({"x": x}, {"y": int_conv(x, 64)})
    stored = graph.outputs["y"].op.weights.size
    assert weight_bytes(graph, Goal(size=True)) < 1.15 * stored < 3 * stored < weight_bytes(graph, Goal())


def test_threads_that_share_a_cache_get_less_scratch_each():
    x = y = image(112, 112, 16)
    for outputs, groups in (96, 1), (96, 96), (16, 1):
        y = int_conv(y, outputs, SAME_3X3 if groups > 1 else POINTWISE, groups=groups)
    core, graph = CORES["cortex-a53"], Graph({"x": x}, {"y": y})
    scratch = [make_schedule(graph, CpuBackend(core), Goal(threads)).scratch_bytes for threads in (1, 4)]
    assert 4 * scratch[1] <= 0.6 * core.l2_bytes and scratch[1] <= scratch[0]
