import json
import re
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from armplan_boards import CORES, load_board
from armplan_compiler.bundle.check import Stages, prepare_check
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.bundle.sources import gather_sources
from armplan_compiler.bundle.toolchain import build_runner
from armplan_compiler.bundle.write import write_bundle
from armplan_compiler.errors import ModelError, UsageError
from armplan_compiler.ir.graph import FLOAT32, Quantization
from armplan_compiler.ir.signature import Tensor
from armplan_runtime import Model
from support.bundles import SHAPE, assert_right, sample, small_network
from support.folders import contents
from support.planning import make_bundle, make_plan
from support.plans import CORE_NAMES, run_plan

LOCAL = load_board("local")
DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture
def folder(tmp_path):
    return make_bundle(small_network(), LOCAL, tmp_path / "my bundle's $folder").folder


def test_a_bundle_describes_itself(tmp_path):
    graph = replace(small_network(), quantization={"image": Quantization(0.5, -3)})
    bundle = make_bundle(graph, load_board("zynq"), tmp_path / "new/bundle", prepare_check(Stages(graph), sample()))
    assert (bundle.board, bundle.core.name, bundle.threads, bundle.macs) == ("zynq", "cortex-a9", 2, graph.macs)
    assert bundle.inputs == (Tensor("image", SHAPE, FLOAT32, Quantization(0.5, -3)),)
    assert bundle.outputs == (Tensor("features", SHAPE, FLOAT32),)
    assert bundle.layers == make_plan(graph, load_board("zynq").core).layers
    assert set(bundle.files) == set(contents(bundle.folder))
    assert {"plan.c", "plan.h", "weights.bin", "Makefile", "check.npz", "armplan_runtime/model.py"} < set(bundle.files)


def test_a_cold_cache_shared_by_two_compiles_gives_the_same_bytes(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("armplan_compiler.bundle.toolchain.cache_folder", lambda: tmp_path / "cache")
    with ThreadPoolExecutor() as pool:
        bundles = list(pool.map(lambda name: make_bundle(small_network(), LOCAL, tmp_path / name), "ab"))
    assert contents(bundles[0].folder) == contents(bundles[1].folder) == contents(folder)


def test_a_changed_header_is_compiled_again(tmp_path):
    sources = gather_sources(make_plan(small_network(), LOCAL.core))
    build_runner(sources, LOCAL.core, tmp_path / "runner")
    header = "armplan_runtime/native/runtime/cpus.h"
    with pytest.raises(ModelError, match="seen"):
        build_runner(
            replace(sources, files={**sources.files, header: b"#error seen\n"}), LOCAL.core, tmp_path / "runner"
        )


def test_recompiling_replaces_the_plan_and_keeps_the_users_files(folder):
    (folder / "main.c").write_text("mine")
    old, graph = Model(folder), small_network(seed=1)
    make_bundle(graph, LOCAL, folder)
    assert (folder / "main.c").read_text() == "mine"
    assert list(folder.parent.iterdir()) == [folder]
    assert_right(Model(folder).run(sample())["features"], graph, sample())
    assert_right(old.run(sample())["features"], small_network(), sample())


def test_a_failed_compile_leaves_the_bundle_as_it_was(folder, monkeypatch):
    before = contents(folder)
    plan = make_plan(small_network(), LOCAL.core)
    broken = replace(plan, sources={"plan.c": "#error broken\n"})
    with pytest.raises(ModelError, match="broken"):
        write_bundle(small_network(), broken, LOCAL, folder, check=None)
    assert contents(folder) == before
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("name, text", [("thesis.tex", "words"), ("plan.json", '{"files": []}'), ("plan.json", "[]")])
def test_what_is_not_a_bundle_is_left_alone(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    for place in tmp_path, tmp_path / name:
        with pytest.raises(UsageError, match="is not a bundle"):
            make_bundle(small_network(), LOCAL, place)
    with pytest.raises(UsageError, match="cannot write"):
        make_bundle(small_network(), LOCAL, tmp_path / name / "inside")
    assert contents(tmp_path) == {name: text.encode()}


def test_the_working_folder_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="working in"):
        make_bundle(small_network(), LOCAL, ".")


def test_damaged_bundles_are_refused(folder):
    manifest = json.loads((folder / "plan.json").read_text())
    (folder / "weights.bin").unlink()
    for text, message in (
        (json.dumps(manifest), "has lost weights.bin"),
        (json.dumps(manifest | {"version": 99}), "version 99"),
        (json.dumps(manifest | {"inputs": [{}]}), "damaged"),
        (json.dumps(manifest)[:100], "damaged"),
    ):
        (folder / "plan.json").write_text(text)
        with pytest.raises(UsageError, match=message):
            Bundle.open(folder)


@pytest.mark.skipif(not (shutil.which("make") and shutil.which("cc")), reason="needs make and a C compiler")
def test_the_manuals_c_program_links_with_what_make_builds(folder):
    program = re.search(r"```c\n(.*?)```", (DOCS / "c.md").read_text(), re.DOTALL)[1]
    (folder / "main.c").write_text(program)
    (folder / "libplan.so").unlink()
    subprocess.run(["make", "-s", "CFLAGS=-O1 -Wall -Wextra -Werror"], cwd=folder, check=True)
    link = ["cc", "-I.", "-Iarmplan_runtime/native/runtime", "main.c", "build/libplan.a", "-lm", "-lpthread"]
    subprocess.run(link, cwd=folder, check=True)
    output = subprocess.check_output(["./a.out"], cwd=folder, input=sample()["image"].tobytes())
    assert_right(np.frombuffer(output, FLOAT32).reshape(SHAPE), small_network(), sample())
    assert Model(folder).run(sample())["features"].tobytes() == output


def program_headers(path):
    """Each segment's type and alignment."""
    elf = path.read_bytes()
    header, segment = ("<32xQ14xHH", "<I44xQ") if elf[4] == 2 else ("<28xI10xHH", "<I24xI")
    start, size, count = struct.unpack_from(header, elf)
    return [struct.unpack_from(segment, elf, start + index * size) for index in range(count)]


@pytest.mark.parametrize("board", ["zynq", "rpi5"])
def test_binaries_suit_old_systems_and_large_pages(tmp_path, board):
    load, interpreter = 1, 3
    bundle = make_bundle(small_network(), load_board(board), tmp_path / "bundle")
    library = bundle.folder / "libplan.so"
    for binary in bundle.runner, library:
        assert {alignment for kind, alignment in program_headers(binary) if kind == load} == {65536}
        assert interpreter not in dict(program_headers(binary))
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", library.read_bytes()))) <= 17


@pytest.mark.parametrize("core", sorted(CORES.keys() - set(CORE_NAMES)))
def test_the_less_common_cores_build_and_run(core):
    assert_right(run_plan(small_network(), core, sample(), threads=2)["features"], small_network(), sample())
