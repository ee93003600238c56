"""Debian roots for ARM, with Python, NumPy, cffi, BusyBox and Dropbear. Each is built once, and cached."""

import fcntl
import os
import shutil
import subprocess

import pytest

from armplan_compiler.bundle.toolchain import cache_folder

PACKAGES = "python3,python3-numpy,python3-cffi,busybox-static,dropbear-bin,dash,coreutils,base-files,libc-bin"
TRIPLES = {"arm64": "aarch64-linux-gnu", "armhf": "arm-linux-gnueabihf", "amd64": "x86_64-linux-gnu"}


def arm_root(architecture, only=None, suite="bookworm"):
    """The root for a Debian architecture, or one with `only` a package. Tests share it: copy it before changing it."""
    root = cache_folder() / "test-roots" / (f"{architecture}-{only}" if only else architecture)
    root.parent.mkdir(parents=True, exist_ok=True)
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            _build(architecture, only or PACKAGES, suite, root)
    return root


def _build(architecture, packages, suite, root):
    if not shutil.which("mmdebstrap"):
        pytest.skip("mmdebstrap is not installed")
    partial = root.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    mode = [] if os.geteuid() == 0 else ["--mode=chrootless"]
    options = ["--variant=extract", f"--architectures={architecture}", f"--include={packages}", *mode]
    done = subprocess.run(["mmdebstrap", *options, suite, partial], capture_output=True, text=True)
    assert done.returncode == 0, f"mmdebstrap could not build the {architecture} root:\n{done.stderr[-2000:]}"
    # The packages' install scripts, which do not run, would have made these links.
    for name in "blas", "lapack":
        (partial / "usr/lib" / TRIPLES[architecture] / f"lib{name}.so.3").symlink_to(f"{name}/lib{name}.so.3")
    for name in "lib", "lib64":
        if not (partial / name).exists():
            (partial / name).symlink_to(f"usr/{name}")
    partial.rename(root)
