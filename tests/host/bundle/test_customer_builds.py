"""Bundles rebuilt with Debian's GCC. `pytest --gcc` runs the kernels' own tests that way too."""

import re
import subprocess

import numpy as np
import pytest

from armplan_boards import CORES, load_board
from armplan_compiler.backends.source_paths import PACKAGE
from armplan_compiler.bundle.makefile import cpu_flags
from armplan_compiler.ir import builder, reference
from armplan_compiler.ir.graph import Graph, placeholder
from support.convolutions import int_conv, window
from support.gcc import STRICT, gcc, make
from support.planning import make_bundle
from support.plans import emulator

SHAPE = (1, 9, 9, 16)
NAMES = ("cat", "dog")
TWO_PLANS = """
#include <stdio.h>

#include "cat.h"
#include "dog.h"

static int pass_through(const ap_plan *plan, ap_model *model) {
    if (!fread(ap_input(model, 0), ap_input_tensor(plan, 0)->bytes, 1, stdin)) return 0;
    ap_run(model);
    return fwrite(ap_output(model, 0), ap_output_tensor(plan, 0)->bytes, 1, stdout) == 1;
}

int main(void) {
    ap_model *cat, *dog;
    if (ap_open(&cat_plan, "dog/weights.bin", 1, &cat) != AP_WRONG_WEIGHTS) return 1;
    if (ap_open(&cat_plan, "cat/weights.bin", 2, &cat) || ap_open(&dog_plan, "dog/weights.bin", 2, &dog)) return 2;
    return !(pass_through(&cat_plan, cat) && pass_through(&dog_plan, dog));
}
"""
EVERY_RUN = ("cortex-a9", "cortex-a76")
ALL_CORES = [name if name in EVERY_RUN else pytest.param(name, marks=pytest.mark.slow) for name in CORES]


@pytest.mark.parametrize("core", ALL_CORES)
def test_every_c_file_builds_with_no_warning(core, tmp_path):
    native = PACKAGE / "native"
    flags = [*cpu_flags(CORES[core]).split(), *STRICT, f"-I{native}/runtime", f"-I{native}/kernels"]
    sources = list(native.glob("*/*.c"))
    done = subprocess.run([gcc(CORES[core]), *flags, "-S", *sources], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(list(tmp_path.iterdir())) == len(sources) > 20


def test_gcc_puts_floats_on_neon_and_takes_large_inode_numbers_on_armv7(tmp_path):
    x, board = placeholder("x", SHAPE), load_board("zynq")
    graph = Graph({"x": x}, {"y": builder.unary("silu", builder.mul(x, x))})
    folder = make_bundle(graph, board, tmp_path).folder
    objects = [f"build/armplan_runtime/native/{name}.c.o" for name in ("kernels/arithmetic", "kernels/activation")]
    objects.append("build/armplan_runtime/native/runtime/model.c.o")
    make(folder, board.core, *objects)
    *kernels, model = (
        subprocess.check_output(["arm-linux-gnueabihf-objdump", "-dr", name], cwd=folder, text=True) for name in objects
    )
    for text in kernels:
        assert re.search(r"vmul\.f32\tq", text) and not re.search(r"v(mul|add|mla)\.f32\ts", text)
    assert "fstat64" in model and b"stat64" in (folder / "libplan.so").read_bytes()


def one_layer(seed, size):
    x = placeholder("x", SHAPE, np.int8)
    return Graph({"x": x}, {"y": int_conv(np.random.default_rng(seed), x, 16, window(size), groups=16)})


@pytest.mark.parametrize("board", ["zynq", "rpi4"])
def test_two_plans_link_into_one_program(board, tmp_path):
    core, graphs = load_board(board).core, {"cat": one_layer(0, 3), "dog": one_layer(1, 5)}
    for name, graph in graphs.items():
        make(make_bundle(graph, load_board(board), tmp_path / name).folder, core, f"NAME={name}")
    (tmp_path / "main.c").write_text(TWO_PLANS)
    folders = ["-Icat/armplan_runtime/native/runtime", *(f"-{flag}{name}/build" for name in NAMES for flag in "IL")]
    link = [gcc(core), *STRICT, "-static", *folders, "main.c", "-lcat", "-ldog", "-lm", "-lpthread"]
    subprocess.run(link, cwd=tmp_path, check=True)
    x = np.random.default_rng(2).integers(-128, 128, SHAPE, np.int8)
    output = subprocess.check_output([*emulator(core), "./a.out"], cwd=tmp_path, input=2 * x.tobytes())
    assert output == b"".join(reference.run(graph, {"x": x})["y"].tobytes() for graph in graphs.values())
    exported = subprocess.check_output(["nm", "-g", "--defined-only", "-j", "cat/build/cat_plan.o"], cwd=tmp_path)
    assert exported.split() == [b"cat_plan"]


def test_make_rebuilds_only_when_the_flags_change(tmp_path):
    board, graph = load_board("zynq"), one_layer(0, 3)
    folder = make_bundle(graph, board, tmp_path).folder
    assert "plan.c" in make(folder, board.core)
    assert "plan.c" not in make(folder, board.core)
    assert "plan.c" in make(folder, board.core, "CFLAGS=-O1", "LDFLAGS=-static", "runner")
    x = np.random.default_rng(2).integers(-128, 128, SHAPE, np.int8)
    x.tofile(folder / "x")
    subprocess.run([*emulator(board.core), "./runner", "run", "weights.bin", "1", "x", "y"], cwd=folder, check=True)
    assert (folder / "y").read_bytes() == reference.run(graph, {"x": x})["y"].tobytes()
