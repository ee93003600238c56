import json
from dataclasses import replace
from pathlib import Path

import pytest

import armplan
import armplan_runtime
from armplan.api import self_testing
from armplan.selftests.networks import NETWORKS
from armplan.selftests.report import anonymous
from armplan_boards import CORES, load_board
from armplan_compiler.bundle import write
from armplan_compiler.codegen.generate import generate_plan
from armplan_compiler.pipeline import backend_for, goal_for
from armplan_compiler.schedule.planner import make_schedule
from support.opencl_drivers import offering
from support.sdk_command import sdk
from support.ssh_board import USER, ssh_board

ARM_CORES = [name for name, core in CORES.items() if core.architecture != "native"]


def plans(name, folder):
    board = load_board(name)
    for variant in self_testing.variants(board, "cpu"):
        source, _ = self_testing.prepared(*variant, folder)
        backend, goal = backend_for(board, source.options), goal_for(board, source.options)
        yield generate_plan(make_schedule(source.optimized.graph, backend, goal))


def test_the_networks_use_every_kernel_file(home):
    everything = {file.name for file in (Path(armplan_runtime.__file__).parent / "native/kernels").glob("*.c")}
    used = {file for board in ("rpi5", "local") for plan in plans(board, home) for file in plan.kernels}
    assert everything - used == {"detection.c"}  # Only TFLite's detection operator decodes its anchors there.


def test_it_takes_a_pi_3_seconds_by_the_estimate(home):
    repeats = self_testing.REPEATS
    runs = 3 + repeats.warmups + repeats.runs
    assert sum(plan.predicted_cycles for plan in plans("rpi3", home)) * runs / load_board("rpi3").mhz / 1e6 < 5


def test_on_a_board_and_with_a_fault_in_a_kernel(home, monkeypatch):
    gather = write.gather_sources

    def spoiled(plan):
        sources = gather(plan)
        files = {
            name: text.replace(b"sqrtf", b"cbrtf") if name.endswith("/float_math.c") else text
            for name, text in sources.files.items()
        }
        return replace(sources, files=files)

    with ssh_board(home / "board") as board:
        target = ("--board", board.name, *board.login, "--backend", "cpu")
        assert "7 of 7 cases passed" in sdk("selftest", *target).stdout
        passed = json.loads((home / "selftest.json").read_text())
        assert all(case["threads"][0] == 1 and case["layers"][0]["ms"] > 0 for case in passed["cases"])
        if board.name == "zynq":
            assert all(case["threads"] == [1, 2] and case["layers"][0]["predicted_ms"] for case in passed["cases"])

        monkeypatch.setattr(write, "gather_sources", spoiled)
        monkeypatch.setattr(self_testing, "NETWORKS", (NETWORKS[-1], replace(NETWORKS[1], precisions=["int8"])))
        assert "1 of 2 cases passed" in sdk("selftest", *target, "--save", "failed.json", status=5).stdout
        assert not (board.home / "armplan").exists()
    saved = (home / "failed.json").read_text()
    assert [case["network"] for case in json.loads(saved)["cases"] if case["error"]] == ["tensors"]
    assert not any(secret in saved for secret in ("127.0.0.1", f"{USER}@", f":{board.port}", str(home)))


def test_messages_lose_what_identifies_a_board():
    message = "the plan failed on pi@cam.example.org:22: /home/pi/armplan/runner: cam.example.org (10.1.2.3) as pi"
    assert (
        anonymous(message, "pi@cam.example.org:22")
        == "the plan failed on the board: (removed) (removed) ((removed)) as (removed)"
    )


@pytest.mark.slow
@pytest.mark.parametrize("core", ARM_CORES)
def test_on_each_emulated_core(core):
    report = armplan.selftest(core, armplan.Target(emulate=True), threads=3)
    assert [(case.error, case.threads) for case in report.cases] == [(None, (1, 3))] * (7 + CORES[core].fp16)


@pytest.mark.slow
def test_on_an_opencl_device(home, monkeypatch):
    for name, value in offering("pocl", home).items():
        monkeypatch.setenv(name, value)
    report = armplan.selftest("local", backend="opencl")
    assert [case.error for case in report.cases] == [None] * sum(len(network.precisions) for network in NETWORKS)
    assert "not a GPU" in report.warnings[-1]
