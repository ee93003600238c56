"""Builds a graph's plan for a core and runs it, under QEMU as that core."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from armplan_boards import CORES
from armplan_compiler.bundle.sources import gather_sources
from armplan_compiler.bundle.toolchain import build_runner
from armplan_compiler.ir.signature import pack_tensors, read_record, tensors_of, unpack_tensors
from armplan_compiler.ir.sizes import varies
from support.planning import make_plan

CORE_NAMES = ["portable", "cortex-a9", "cortex-a53", "cortex-a72", "cortex-a76"]


def emulator(core):
    """The words that go before a program built for this core. Skips the test if QEMU is missing."""
    if core.architecture == "native":
        return []
    qemu = {"armv7": "qemu-arm", "aarch64": "qemu-aarch64"}[core.architecture]
    if not shutil.which(qemu):
        pytest.skip(f"{qemu} is not installed")
    return [qemu, "-cpu", core.qemu_cpu]


def run_plan(graph, core_name, inputs, threads=1, half_precision=False):
    """The graph is planned as it is, with no passes."""
    with tempfile.TemporaryDirectory() as scratch:
        return run_on(graph, CORES[core_name], inputs, threads, Path(scratch), half_precision)


def run_on(graph, core, inputs, threads, folder, half_precision=False):
    prefix, plan = emulator(core), make_plan(graph, core, half_precision)
    build_runner(gather_sources(plan), core, folder / "runner")
    write_data(graph, plan, inputs, folder)
    return run_in(folder, graph, [*prefix, "./runner", "run", "weights", threads, "inputs", "outputs"])


def run_sequence(graph, core_name, steps, threads=1, half_precision=False):
    """The outputs of each of the runs, which one start of the runner makes."""
    core, inputs, outputs = CORES[core_name], tensors_of(graph, graph.inputs), tensors_of(graph, graph.outputs)
    prefix, plan = emulator(core), make_plan(graph, core, half_precision)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        build_runner(gather_sources(plan), core, folder / "runner")
        (folder / "weights").write_bytes(plan.weights)
        (folder / "inputs").write_bytes(b"".join(pack_tensors(inputs, step) for step in steps))
        run_command(folder, [*prefix, "./runner", "sequence", "weights", threads, "inputs", "outputs"])
        with (folder / "outputs").open("rb") as records:
            return [read_record(outputs, records) for _ in steps]


def write_data(graph, plan, inputs, folder):
    arrays = {name: np.asarray(inputs[name]) for name in graph.inputs}
    assert all(varies(*node.shape) or arrays[name].shape == node.shape for name, node in graph.inputs.items())
    (folder / "weights").write_bytes(plan.weights)
    (folder / "inputs").write_bytes(pack_tensors(tensors_of(graph, graph.inputs), arrays))


def run_in(folder, graph, command):
    """The outputs that the command writes."""
    run_command(folder, command)
    return unpack_tensors(tensors_of(graph, graph.outputs), (folder / "outputs").read_bytes())


def run_command(folder, command):
    words = list(map(str, command))
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{' '.join(words)} ended with status {done.returncode}: {done.stderr}"
