"""Builds as a customer would: with a bundle's Makefile and Debian's GCC, with warnings as errors."""

import shutil
import subprocess

import pytest

from armplan_compiler.bundle.makefile import makefile
from armplan_compiler.bundle.sources import write_files

COMPILERS = {"armv7": "arm-linux-gnueabihf-gcc", "aarch64": "aarch64-linux-gnu-gcc", "native": "gcc"}
STRICT = ["-O2", "-Wall", "-Wextra", "-Werror"]


def gcc(core):
    """Skips the test if it is missing."""
    compiler = COMPILERS[core.architecture]
    if not (shutil.which(compiler) and shutil.which("make")):
        pytest.skip(f"needs make and {compiler}")
    return compiler


def make(folder, core, *words):
    """The commands that it ran."""
    command = ["make", f"CC={gcc(core)}", f"CFLAGS={' '.join(STRICT)}", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def build_runner(sources, core, destination):
    """Stands in for the toolchain's function of this name."""
    write_files({**sources.files, "Makefile": makefile(sources, core)}, destination.parent)
    make(destination.parent, core, "LDFLAGS=-static", destination.name)
