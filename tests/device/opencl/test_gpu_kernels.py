"""Each GPU kernel alone in Oclgrind: right results, no race, and no access outside its operands."""

import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

from armplan_compiler.backends.opencl import launch
from armplan_compiler.backends.source_paths import PACKAGE
from armplan_compiler.ir import ops
from armplan_compiler.ir.graph import INT8
from support import gpu_cases
from support.gpu_cases import CONVOLUTIONS, FAMILIES, UINT8_WEIGHTS
from support.kernel_cases import Cases
from support.oclgrind import launches_of, run_watched, watched_queue
from support.random_batches import Batch

KERNELS = PACKAGE / "native/opencl/kernels"
CLANG = next(Path("/usr/bin").glob("clang-[0-9]*"), None)
DOT_PRODUCTS = {
    "arm_dot": """
        #define HAS_DOT 1
        #define arm_dot(a, b) ((a).x * (b).x + (a).y * (b).y + (a).z * (b).z + (a).w * (b).w)
    """,
    "arm_dot_acc": """
        #define HAS_DOT_ACCUMULATE 1
        #define arm_dot_acc(a, b, sum) ((sum) + (a).x * (b).x + (a).y * (b).y + (a).z * (b).z + (a).w * (b).w)
    """,
}
"""No driver here has Arm's extensions, so these stand in for them, as their specification defines them."""


@pytest.fixture(autouse=True)
def full_blocks(monkeypatch):
    """Small tensors get the blockings that large ones do."""
    monkeypatch.setattr(launch, "ENOUGH_WORK_ITEMS", 1)


@pytest.mark.parametrize("family", FAMILIES)
def test_awkward_shapes(family):
    FAMILIES[family]().run_with(run_watched)


def test_every_blocking_gives_the_same_bytes():
    gpu_cases.convolutions(INT8, CONVOLUTIONS[::4]).run_with(partial(run_watched, every_blocking=True))


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_awkward_shapes_with_every_blocking(family):
    FAMILIES[family]().run_with(partial(run_watched, every_blocking=True))


def test_the_shapes_reach_every_kernel():
    used = {file for make in FAMILIES.values() for one in launches_of(make().graph) for file in one.files}
    assert used | {"common"} == {path.stem for path in KERNELS.iterdir()}


def test_half_storage():
    graph, inputs = gpu_cases.half_network()
    gpu_cases.assert_close_in_half(run_watched(graph, inputs, half_precision=True), graph, inputs)


@pytest.mark.parametrize("function", DOT_PRODUCTS)
def test_dot_products_give_the_same_bytes(function):
    prelude = f'#pragma clang diagnostic ignored "-Wignored-pragmas"\n{DOT_PRODUCTS[function]}'
    cases = gpu_cases.convolutions(INT8, CONVOLUTIONS[2:4], limits=UINT8_WEIGHTS)
    cases.run_with(partial(run_watched, prelude=prelude))


@pytest.mark.skipif(not CLANG, reason="needs the Clang that comes with PoCL")
@pytest.mark.parametrize(("flag", "function"), [("HAS_DOT", "arm_dot"), ("HAS_DOT_ACCUMULATE", "arm_dot_acc")])
def test_dot_products_fit_clangs_declarations(flag, function, tmp_path):
    (one, *_) = launches_of(gpu_cases.convolutions(INT8, CONVOLUTIONS[:1]).graph)
    (tmp_path / "conv.cl").write_text("".join(text.content for text in one.sources))
    extensions = [f"-Dcl_arm_integer_dot_product{kind}_int8" for kind in ("", "_accumulate")]
    options = ["-target", "spir64", "-cl-std=CL1.2", *extensions, "-DPIXELS=4", "-DVECTORS=2", f"-D{flag}"]
    code = subprocess.check_output([CLANG, *options, "-S", "-emit-llvm", "-o", "-", "conv.cl"], cwd=tmp_path, text=True)
    assert f"{function}Dv4_cS_" in code


def test_the_int8_softmax_divides_as_ieee_does():
    function = (KERNELS / "int_softmax.cl").read_text().partition("static inline uint4")[0]
    divide = (
        "kernel void divide(global float2 *x) { x += get_global_id(0); x->x = correctly_rounded_quotient(x->x, x->y); }"
    )
    pairs = np.exp(np.random.default_rng(0).uniform(0, 30, (3000, 2))).astype(np.float32)
    results = np.empty_like(pairs)
    with watched_queue() as (queue, _):
        buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=pairs)
        cl.Program(queue.context, function + divide).build(cache_dir=False).divide(queue, [len(pairs)], None, buffer)
        cl.enqueue_copy(queue, results, buffer)
    np.testing.assert_array_equal(results[:, 0], pairs[:, 0] / pairs[:, 1])


def test_a_stray_access_is_noticed():
    cases = Cases()
    cases.check(ops.Clip(0), cases.any((7,)))
    with pytest.raises(AssertionError, match=r"Invalid (read|write)"):
        cases.run_with(partial(run_watched, prelude="#undef min\n#define min max\n"))


def test_a_missing_barrier_is_noticed():
    cases = Cases()
    cases.check(ops.Softmax(0), cases.any((600,)))
    with pytest.raises(AssertionError, match="data race"):
        cases.run_with(partial(run_watched, prelude="#define barrier(flags)\n"))


@pytest.mark.parametrize("seeds", [range(2, 6), pytest.param(range(6, 306), marks=pytest.mark.slow)], ids=str)
def test_random_graphs(seeds):
    for seed in seeds:
        batch = Batch([seed])
        batch.assert_right(run_watched(batch.graph, batch.inputs))
