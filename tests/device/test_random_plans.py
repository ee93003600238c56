"""Random graphs give the reference's results through the passes and a plan, on threads and between guard pages."""

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.ir import ops, reference
from armplan_compiler.ir.ops.elementwise import BINARY, UNARY
from armplan_compiler.ir.ops.reduction import REDUCTIONS
from support.fences import FENCES, FencedPlan
from support.plans import CORE_NAMES
from support.random_batches import Batch
from support.random_graphs import KINDS, random_graph, seeds_of

QUICK, THOROUGH, BATCH = 8, 2000, 40


def check(seeds, core_name, folder, threads):
    batch = Batch(seeds)
    plan = FencedPlan(batch.graph, CORES[core_name], batch.inputs, folder)
    for count in threads:
        batch.assert_right(plan.run_unfenced(count), f"{count} threads")
    for fence in FENCES:
        batch.assert_right(plan.run(*fence), f"fenced as {fence}")


@pytest.mark.parametrize(("index", "core"), list(enumerate(CORE_NAMES)))
def test_a_few_graphs(index, core, shrink_cache, tmp_path):
    if index % 2:
        shrink_cache(core, 8000)
    check(range(index * QUICK, (index + 1) * QUICK), core, tmp_path, threads=[1 + index % 4])


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, THOROUGH, BATCH))
def test_many_graphs(first, shrink_cache, tmp_path):
    turn, index = divmod(first // BATCH, len(CORE_NAMES))
    if turn % 2:
        shrink_cache(CORE_NAMES[index], [256, 4000, 16_000][turn % 3])
    check(range(first, first + BATCH), CORE_NAMES[index], tmp_path, threads=(1, 2, 3, 4))


@pytest.mark.slow
def test_half_precision_uses_nothing_outside_its_operands(tmp_path):
    batch = Batch(range(THOROUGH, THOROUGH + 120))
    plan = FencedPlan(batch.graph, CORES["cortex-a76"], batch.inputs, tmp_path, half_precision=True)
    np.testing.assert_equal(plan.run(1, "end", "apart"), plan.run_unfenced(1))
    np.testing.assert_equal(plan.run(3, "start", "apart"), plan.run(3, "end", "together"))


def test_the_graphs_hold_every_operator():
    seeds = [*range(80), *seeds_of("tensors", 100)]
    operators = [node.op for seed in seeds for node in random_graph(seed)[0].nodes]
    without_kernels = {"Window", "Loop", "LoopResult"}  # Loops are drawn in test_differential.py.
    assert {type(op).__name__ for op in operators} >= set(ops.__all__) - without_kernels
    assert {op.kind for op in operators} >= {*UNARY, *BINARY, *(f"reduce_{name}" for name in REDUCTIONS)}


def test_the_judge_notices_small_errors():
    batch = Batch(range(3 * len(KINDS)))
    results = reference.run(batch.graph, batch.inputs)
    batch.assert_right(results)
    spoiled = {
        name: x * np.float32(1.002) if x.dtype.kind == "f" else x ^ np.ones_like(x) for name, x in results.items()
    }
    noticed = {fault.partition(":")[0] for fault in batch.faults(spoiled)}
    assert len(noticed) > 0.8 * len(results)
