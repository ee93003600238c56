"""Sanitizers on the portable build, data that could lead an index astray, and proof that the guard pages bite."""

import mmap

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.bundle.makefile import makefile
from armplan_compiler.bundle.sources import gather_sources, write_files
from armplan_compiler.ir import builder, ops, reference
from armplan_compiler.ir.graph import FLOAT32, INT8, INT32, INT64, UINT8, Graph, Quantization, apply, constant
from support.fences import FENCES, FencedPlan
from support.gcc import make
from support.kernel_cases import SPECIAL_FLOATS, Cases
from support.oclgrind import run_watched
from support.opencl_drivers import on_host
from support.planning import make_opencl_plan, make_plan
from support.plans import run_in, write_data
from support.random_batches import Batch

ADDRESS = "-Og -fsanitize=address,undefined,float-cast-overflow"
THREAD = "-Og -fsanitize=thread"
AFTER_FIRST_CONSTANT = 2 * mmap.PAGESIZE


def wild_indices():
    """Every way that data becomes an index, each followed by a gather with it."""
    cases = Cases()
    floats = [*SPECIAL_FLOATS, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, -(2.0**63), 4.9, 5, -5, -6]
    x = cases.given([*cases.random.choice(floats, (7, 21)), *np.full((21, 3), [np.nan, np.inf, -np.inf]).T], FLOAT32)
    levels = apply(ops.Quantize(Quantization(0.5, 3)), x)
    boxes = cases.given(cases.random.choice(floats, (21, 4)), FLOAT32)
    indices = [builder.cast(cases.given(floats, FLOAT32), dtype) for dtype in (INT32, INT64, INT8, UINT8)]
    for dtype in INT32, INT64:
        limits = np.iinfo(dtype)
        indices.append(cases.given([limits.min, limits.min + 1, -6, -5, -1, 0, 4, 5, limits.max], dtype))
    indices.append(cases.given([2**32, 2**32 + 1, -(2**32), 2**31], INT64))
    for scores, smallest in (x, False), (x, True), (levels, False):
        indices += [
            apply(op, scores) for op in (ops.ArgMax(1, smallest), ops.TopK(1, smallest), ops.TopK(21, smallest))
        ]
    indices += [apply(ops.SelectDetections(limit, -np.inf, 0.5), boxes, x) for limit in (1, 30)]
    indices.append(apply(ops.Lookup(cases.array(256, INT8)), levels))
    for index in map(builder.widened, indices):
        cases.check(ops.Cast(INT64), index)
        cases.check(ops.Gather(0), cases.any((5, 3)), index)
        cases.check(ops.Gather(1), constant(cases.array((2, 5), INT8)), index)
    return Graph(cases.inputs, cases.outputs), cases.values


@pytest.mark.parametrize("core", ["portable", "cortex-a9", "cortex-a53"])
def test_no_data_leads_an_index_outside_its_tensor(core, tmp_path):
    graph, inputs = wild_indices()
    plan, expected = FencedPlan(graph, CORES[core], inputs, tmp_path), reference.run(graph, inputs)
    for fence in FENCES:
        np.testing.assert_equal(plan.run(*fence), expected)


def test_no_data_leads_an_index_outside_its_tensor_on_the_gpu():
    graph, inputs = wild_indices()
    np.testing.assert_equal(run_watched(graph, inputs), reference.run(graph, inputs))


@pytest.mark.slow
def test_sanitizers_find_nothing_in_the_opencl_runtime(tmp_path):
    """The driver's own leaks would drown the runtime's."""
    batch, core = Batch(range(10, 14)), CORES["portable"]
    plan = make_opencl_plan(batch.graph, core)
    sources = gather_sources(plan)
    write_files({**sources.files, "Makefile": makefile(sources, core)}, tmp_path)
    make(tmp_path, core, f"CFLAGS={ADDRESS} -fno-sanitize-recover=all", f"LDFLAGS={ADDRESS}", "runner")
    write_data(batch.graph, plan, batch.inputs, tmp_path)
    runner = [*on_host("oclgrind")(tmp_path), "ASAN_OPTIONS=detect_leaks=0", "./runner"]
    batch.assert_right(run_in(tmp_path, batch.graph, [*runner, "tune", "weights", 2, "inputs", "outputs", 20]))
    batch.assert_right(run_in(tmp_path, batch.graph, [*runner, "run", "weights", 2, "inputs", "outputs"]))


@pytest.mark.parametrize(
    ("sanitizers", "count"),
    [(THREAD, 8), *(pytest.param(flags, 400, marks=pytest.mark.slow) for flags in (ADDRESS, THREAD))],
    ids=["thread, quick", "address", "thread"],
)
def test_sanitizers_find_nothing(sanitizers, count, shrink_cache, tmp_path):
    shrink_cache("portable", 4000)
    core, batch, (wild, wild_inputs) = CORES["portable"], Batch(range(count)), wild_indices()
    graph = Graph(batch.graph.inputs | wild.inputs, batch.graph.outputs | wild.outputs)
    plan = make_plan(graph, core)
    sources = gather_sources(plan)
    write_files({**sources.files, "Makefile": makefile(sources, core)}, tmp_path)
    write_data(graph, plan, batch.inputs | wild_inputs, tmp_path)
    flags = f"{sanitizers} -g1 -fno-sanitize-recover=all"
    make(tmp_path, core, f"CFLAGS={flags}", f"LDFLAGS={flags}", "runner")
    for threads in 1, 4:
        batch.assert_right(run_in(tmp_path, graph, ["./runner", "run", "weights", threads, "inputs", "outputs"]))
    run_in(tmp_path, graph, ["./runner", "profile", "weights", 3, "inputs", 2, 60])


@pytest.mark.parametrize(
    ("stray_access", "side", "complaint"),
    [
        ("out[24] = 0", "end", "wrote outside its output"),
        ("out[-1] = 0", "end", "wrote outside its output"),
        ("*(uint8_t *)call->scratch = 0", "start", "wrote outside its scratch"),
        ("((volatile uint8_t *)source)[24 + AP_OVERREAD]", "end", "guard page"),
        ("((volatile uint8_t *)source)[-1]", "start", "guard page"),
        (f"((volatile uint8_t *)call->weights)[{AFTER_FIRST_CONSTANT}]", "end", "guard page"),
    ],
)
def test_fences_catch_one_stray_byte(stray_access, side, complaint, tmp_path):
    cases = Cases()
    for _ in range(2):
        cases.check(ops.Gather(0), cases.known((6,)), cases.any((6,), INT32))
    loop = b"for (int32_t left = call->end - call->begin, at ="
    edit = loop, f"(void)({stray_access});".encode() + loop
    plan = FencedPlan(Graph(cases.inputs, cases.outputs), CORES["portable"], cases.values, tmp_path, [edit])
    with pytest.raises(AssertionError, match=complaint):
        plan.run(1, side, "apart")
