"""The Cortex-A53's errata 835769 and 843419, in what armplan links and in what its Makefile builds."""

import subprocess

import pytest

from armplan_boards import CORES, load_board
from armplan_compiler.bundle import toolchain
from armplan_compiler.bundle.errata import sites_of_835769, sites_of_843419
from armplan_compiler.bundle.sources import gather_sources
from support.bundles import small_network
from support.gcc import gcc
from support.planning import make_bundle, make_plan

A53 = CORES["cortex-a53"]
BOTH_ERRATA = """
    .text; .balign 4096; .globl _start
    _start: .skip 4096 - 8
    adrp x0, far; str x2, [x3]; add x5, x5, 1; ldr x1, [x0, :lo12:far]
    ldr x4, [x3]; madd x6, x7, x8, x6
    .bss; .balign 8; .skip 0x200000; far: .skip 8
"""


@pytest.mark.parametrize("fixed", [False, True])
def test_the_scans_find_what_the_gnu_linker_fixes(fixed, tmp_path):
    (tmp_path / "both.s").write_text(BOTH_ERRATA)
    flags = ["-Wl,--fix-cortex-a53-843419,--fix-cortex-a53-835769"] if fixed else ["-mno-fix-cortex-a53-843419"]
    command = [gcc(A53), "-nostdlib", "-static", "-mno-fix-cortex-a53-835769", *flags, "both.s", "-o", "both"]
    subprocess.run(command, cwd=tmp_path, check=True)
    program = (tmp_path / "both").read_bytes()
    assert (len(sites_of_843419(program)), len(sites_of_835769(program))) == ((0, 0) if fixed else (1, 1))


def test_a_bundle_has_neither(tmp_path):
    folder = make_bundle(small_network(), load_board("zynqmp"), tmp_path).folder
    for name in "runner", "libplan.so":
        program = (folder / name).read_bytes()
        assert not sites_of_835769(program) and not sites_of_843419(program)
    assert all(f"fix-cortex-a53-{number}" in (folder / "Makefile").read_text() for number in (835769, 843419))


def test_code_at_a_bad_address_is_moved(tmp_path, monkeypatch):
    entries = []

    def first_is_bad(program):
        entries.append(int.from_bytes(program[24:32], "little"))
        return len(entries) == 1

    monkeypatch.setattr(toolchain, "sites_of_843419", first_is_bad)
    toolchain.build_runner(gather_sources(make_plan(small_network(), A53)), A53, tmp_path / "runner")
    assert len(entries) == 2 and (entries[1] - entries[0]) % 4096 == 64
