from dataclasses import replace

import pytest

from armplan_boards import CORES
from armplan_compiler.schedule import costs
from support import fences, gcc, oclgrind


def pytest_addoption(parser):
    parser.addoption("--gcc", action="store_true", help="build the plans of kernel tests with the Makefile and GCC")
    parser.addoption("--oclgrind", action="store_true", help="run kernel tests on the GPU's kernels, in Oclgrind")
    parser.addoption("--fenced", action="store_true", help="run the plans of kernel tests between guard pages")
    parser.addoption("--require-ser2net", action="store_true", help="fail labgrid's tests without it, rather than skip")


@pytest.fixture(autouse=True)
def chosen_way_to_run(request, monkeypatch):
    if request.config.getoption("--gcc"):
        monkeypatch.setattr("support.plans.build_runner", gcc.build_runner)
    if request.config.getoption("--fenced"):
        monkeypatch.setattr("support.plans.run_on", fences.run_on)
    if request.config.getoption("--oclgrind"):
        monkeypatch.setattr("support.plans.run_on", lambda graph, _, inputs, *rest: oclgrind.run_watched(graph, inputs))


@pytest.fixture
def shrink_cache(monkeypatch):
    """Makes small tensors behave as large ones: chained, in short bands, and shared among threads."""

    def shrink(core_name, l2_bytes):
        core = CORES[core_name]
        monkeypatch.setitem(CORES, core_name, replace(core, l2_bytes=l2_bytes))
        dearer, usual = 100 / core.rates.cycles_per_missed_byte, costs.CostModel.miss_cycles
        monkeypatch.setattr(costs.CostModel, "miss_cycles", lambda *arguments: dearer * usual(*arguments))
        monkeypatch.setattr(costs.CostModel, "threads_penalty", lambda *arguments: 0)
        for name, value in {"CYCLES_PER_THREAD": 1, "BARRIER_CYCLES": 10**9}.items():
            monkeypatch.setattr(costs, name, value)

    return shrink
