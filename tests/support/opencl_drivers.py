"""Stand-ins for a Mali's driver, and plans run on them."""

import os
import platform
import subprocess
import tempfile
from pathlib import Path

import pytest

from armplan_boards import CORES
from armplan_compiler.bundle.sources import gather_sources
from armplan_compiler.bundle.toolchain import build_runner
from support.arm_root import arm_root
from support.planning import make_opencl_plan
from support.plans import run_in, write_data

OCLGRIND = "usr/lib/oclgrind/liboclgrind-rt-icd.so"
POCL = Path("/etc/OpenCL/vendors/pocl.icd")
THIS_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine())

ENTER_ROOT = """
    set -e; root=$1; shift
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    grep '^:' /usr/lib/binfmt.d/qemu-aarch64.conf > /proc/sys/fs/binfmt_misc/register
    for folder in dev proc sys; do mkdir -p "$root/$folder"; mount --rbind /$folder "$root/$folder"; done
    mount --bind . "$root/tmp"
    exec unshare --root="$root" --wd=/tmp "$@"
"""


def offering(driver, folder, root=Path("/")):
    """The environment in which the loader finds only "oclgrind", "pocl" or nothing. Skips if that is not installed."""
    vendors = folder / "vendors"
    vendors.mkdir(exist_ok=True)
    if driver:
        needed = {"oclgrind": root / OCLGRIND, "pocl": POCL}[driver]
        if not needed.exists():
            pytest.skip(f"{driver} is not installed")
        (vendors / "only.icd").write_text(POCL.read_text() if driver == "pocl" else f"{needed}\n")
    # A 32-bit loader under QEMU cannot list a folder of a 64-bit file system.
    listing = vendors if root == Path("/") else vendors / "only.icd"
    # PoCL would compile each kernel a second time, for its work groups' size.
    return {"OCL_ICD_VENDORS": str(listing), "POCL_WORK_GROUP_SPECIALIZATION": "0"}


def on_host(driver):
    return lambda folder: ["env", *map("=".join, offering(driver, folder).items()), f"XDG_CACHE_HOME={folder}"]


def on_rusticl(architecture=THIS_ARCHITECTURE, core=None, fp16=True):
    """Mesa finds its kernel library only from its own root, so the program runs in that."""
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("needs user namespaces")
    root = arm_root(architecture, "mesa-opencl-icd", "trixie")
    settings = ["HOME=/tmp", "RUSTICL_ENABLE=llvmpipe", "RUSTICL_DEVICE_TYPE=gpu", f"PATH={os.environ['PATH']}"]
    settings += ["RUSTICL_FEATURES=fp16"] * fp16 + [f"QEMU_CPU={core}"] * bool(core)
    return lambda folder: ["env", "-i", *settings, "unshare", "-Urm", "sh", "-c", ENTER_ROOT, "sh", root]


def run_opencl_plan(graph, inputs, driver, threads=1, half_precision=False):
    """`driver` is from `on_host` or `on_rusticl`. The graph is planned as it is, with no passes."""
    core = CORES["portable"]
    plan = make_opencl_plan(graph, core, half_precision)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prefix = driver(folder)
        build_runner(gather_sources(plan), core, folder / "runner")
        write_data(graph, plan, inputs, folder)
        return run_in(folder, graph, [*prefix, "./runner", "run", "weights", threads, "inputs", "outputs"])
