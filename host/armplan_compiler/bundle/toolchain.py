"""Cross-compiles with the Clang inside the ziglang package, and caches all that it builds by content."""

import hashlib
import importlib.metadata
import importlib.util
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from armplan_boards import Core

from ..errors import ModelError, UsageError
from ..progress import Progress, silent
from .build_cache import BuildCache
from .errata import sites_of_843419
from .sources import INCLUDE_FOLDERS, RUNNER_UNITS, SYSTEM_UNITS, Sources, core_macros, write_files

_COMPILE_FLAGS = (
    *("-c", "-O2", "-g0", "-fPIC", "-fno-math-errno", "-ffunction-sections", "-fdata-sections"),
    *("-fno-stack-protector", "-fomit-frame-pointer", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables"),
    *(f"-I{folder}" for folder in INCLUDE_FOLDERS),
)
_ELF_FLAGS = ("-Wl,--gc-sections", "-Wl,-z,max-page-size=65536")
# A library binds to its own symbols, so that one process can load the libraries of several plans.
_ELF_LIBRARY_FLAGS = ("-Wl,-Bsymbolic", "-Wl,-z,defs", "-Wl,-z,noexecstack")
_LIBRARIES = ("-lm", "-lpthread", "-ldl")
_FIX_835769 = "+fix_cortex_a53_835769"
_PADDINGS = range(0, 4096, 64)


@dataclass(frozen=True)
class _Platform:
    library_target: str
    runner_target: str
    link_cpu: str
    """Zig builds its C library anew for each CPU that it links for, so each architecture always links for one CPU."""

    runner_flags: tuple[str, ...] = ("-static", *_ELF_FLAGS)
    library_flags: tuple[str, ...] = ("-shared", *_ELF_FLAGS, *_ELF_LIBRARY_FLAGS)


def _this_machine() -> _Platform:
    target = f"{platform.machine()}-linux-gnu.2.17"
    return _Platform(target, target, "baseline", _ELF_FLAGS)


_PLATFORMS = {
    "armv7": _Platform(
        "arm-linux-gnueabihf.2.17",
        "arm-linux-musleabihf",
        "cortex_a9",
        ("-static", *_ELF_FLAGS, "-Wl,--entry=ap_entry"),
    ),
    "aarch64": _Platform("aarch64-linux-gnu.2.17", "aarch64-linux-musl", f"cortex_a53-aes-sha2{_FIX_835769}"),
    "native": _this_machine(),
}
_FREESTANDING_TARGETS = {
    "armv7": ("thumb-linux-musleabi", "cortex_a9-neon"),
    "aarch64": ("aarch64-linux-musl", f"generic{_FIX_835769}"),
    "x86_64": ("x86_64-linux-musl", "baseline"),
}
_FREESTANDING_FLAGS = (
    *("-Oz", "-g0", "-fno-builtin", "-fno-pic", "-fno-stack-protector", "-fomit-frame-pointer"),
    *("-fno-unwind-tables", "-fno-asynchronous-unwind-tables"),
)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "armplan"


def build_runner(sources: Sources, core: Core, destination: Path, progress: Progress = silent) -> None:
    """Builds the runner. For a board it is statically linked, unless it has to load a GPU's driver."""
    system = _PLATFORMS[core.architecture]
    if sources.loads_driver and "-static" in system.runner_flags:
        system = replace(system, runner_target=system.library_target, runner_flags=_ELF_FLAGS)
    with _builds().in_use():
        objects = _compile(sources, core, system.runner_target, (*SYSTEM_UNITS, *RUNNER_UNITS))
        shutil.copy(_link(objects, core, system.runner_target, system.runner_flags, progress), destination)


def build_library(sources: Sources, core: Core, destination: Path, progress: Progress = silent) -> None:
    """Builds a shared library for glibc 2.17 and later."""
    system = _PLATFORMS[core.architecture]
    with _builds().in_use():
        objects = _compile(sources, core, system.library_target, SYSTEM_UNITS)
        shutil.copy(_link(objects, core, system.library_target, system.library_flags, progress), destination)


def build_freestanding(source: Path, architecture: str) -> bytes:
    """Builds one C file into the smallest possible program, with Linux's headers and no C library."""
    target, cpu = _FREESTANDING_TARGETS[architecture]
    options = ["-target", target, f"-mcpu={cpu}", *_FREESTANDING_FLAGS]
    with _builds().in_use():
        unit = _cached([*options, "-c", source.name], {source.name: source.read_bytes()}, ".o")
        return _cached([*options, "-nostdlib", "-static", "-s", "-Wl,--gc-sections", str(unit)], {}, "").read_bytes()


def _compile(sources: Sources, core: Core, target: str, system_units: Sequence[str]) -> list[Path]:
    """The plan's own objects suit any C library, so the runner and the library share them."""
    shared_target = _PLATFORMS[core.architecture].library_target
    targets = dict.fromkeys(sources.plan_units, shared_target) | dict.fromkeys(system_units, target)
    features = _native_features() if core.architecture == "native" else ""

    cpu = core.zig_cpu + _FIX_835769 * core.may_meet_a53

    def compile_unit(unit: str) -> Path:
        arguments = ["-target", targets[unit], f"-mcpu={cpu}", *core_macros(core), *_COMPILE_FLAGS, unit]
        return _cached(arguments, sources.read_by(unit), ".o", features)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(compile_unit, targets))


def _link(objects: Sequence[Path], core: Core, target: str, flags: Sequence[str], progress: Progress) -> Path:
    """Zig's linker cannot fix the A53's erratum 843419, which depends on addresses. So padding moves the code."""
    linked_before = cache_folder() / f"linked-{target}"
    if not linked_before.exists():
        progress(f"Building the C library for {target}, once; this can take a few minutes")
    arguments = ["-target", target, f"-mcpu={_PLATFORMS[core.architecture].link_cpu}", "-O2", "-s", *flags]
    for size in _PADDINGS:
        padding = [_padding(target, size)] if size else []
        linked = _cached([*arguments, *map(str, (*padding, *objects)), *_LIBRARIES], {}, "")
        linked_before.touch()
        if not (core.may_meet_a53 and sites_of_843419(linked.read_bytes())):
            return linked
    raise ModelError("no placement of the plan's code avoids the Cortex-A53's erratum 843419. Please report it.")


def _padding(target: str, size: int) -> Path:
    """The code follows the read-only data, so this moves all of it, the C library's too."""
    source = f'.section .rodata.padding,"aR"\n.skip {size}\n.section .note.GNU-stack,"",%progbits\n'
    return _cached(["-target", target, "-c", "padding.s"], {"padding.s": source.encode()}, ".o")


def _cached(arguments: Sequence[str], files: Mapping[str, bytes], suffix: str, context: str = "") -> Path:
    """Returns the compiler's output for these files and arguments, from the cache if it is there."""

    def make(scratch: Path) -> Path:
        write_files(files, scratch)
        _zig_cc([*arguments, "-o", f"product{suffix}"], scratch)
        return scratch / f"product{suffix}"

    key = hashlib.sha256(repr((_zig_version(), context, arguments, files)).encode()).hexdigest()[:32]
    return _builds().product(f"{key}{suffix}", make)


def _builds() -> BuildCache:
    return BuildCache(cache_folder() / "builds")


def _zig_cc(arguments: Sequence[str], folder: Path) -> str:
    # Zig's own record of each compile would only repeat ours, and grow without bound.
    environment = os.environ | {"ZIG_LOCAL_CACHE_DIR": str(folder / "zig-cache")}
    command = [str(_zig()), "cc", *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise ModelError(
            "the C compiler failed. Unless it says that this machine ran out of something, "
            f"that is a fault in armplan: please report it.\n{done.stderr.strip()[:4000]}"
        )
    return done.stdout


@cache
def _zig() -> Path:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        raise UsageError("the ziglang package, which holds the C compiler, is missing. Install armplan again with pip.")
    return Path(package.origin).with_name("zig")


@cache
def _zig_version() -> str:
    return importlib.metadata.version(_zig().parent.name)


@cache
def _native_features() -> str:
    """The host CPU's features are part of the cache key, since machines with different CPUs may share a home folder."""
    target = _PLATFORMS["native"].library_target
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "empty.c").touch()
        return _zig_cc(["-target", target, "-mcpu=native", "-dM", "-E", "empty.c"], Path(scratch))
