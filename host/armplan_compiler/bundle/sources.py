"""Gathers the C that one plan is built from: its generated files, the runtime, and the kernels that it calls."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from armplan_boards import Core

from ..backends.source_paths import KERNELS, OPENCL, PACKAGE, RUNNER_FOLDER, RUNTIME
from ..codegen.plan import Plan

INCLUDE_FOLDERS = (".", RUNTIME, KERNELS)

SYSTEM_UNITS = tuple(f"{RUNTIME}/{name}.c" for name in ("model", "meaning", "lengths", "pool", "cpus"))
"""These use the C library's types, so they are compiled once for each C library."""

OPENCL_UNITS = tuple(
    f"{OPENCL}/{name}.c" for name in ("opencl", "session", "driver", "cache", "program", "launch", "tuning")
)
RUNNER_UNIT = f"{RUNNER_FOLDER}/main.c"
"""Tests and benchmarks put their own programs in its place."""

RUNNER_UNITS = tuple(f"{RUNNER_FOLDER}/{path.name}" for path in sorted(PACKAGE.glob("native/runner/*.c")))
SCHEDULE_UNIT = f"{RUNTIME}/schedule.c"

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*"([^"]+)"', re.MULTILINE)


@dataclass(frozen=True)
class Sources:
    files: Mapping[str, bytes]
    """The contents of the files, by their paths in a bundle."""

    plan_units: tuple[str, ...]
    """The translation units that are specific to this plan."""

    loads_driver: bool = False
    """True if the plan loads a GPU driver at run time, which a statically linked program cannot do."""

    def read_by(self, unit: str) -> dict[str, bytes]:
        """Returns a file and all the files that it includes."""
        return _with_includes([unit], self.files)


def gather_sources(plan: Plan) -> Sources:
    generated = {name: text.encode() for name, text in plan.sources.items()}
    native = {
        path.relative_to(PACKAGE.parent).as_posix(): path.read_bytes() for path in PACKAGE.glob("native/*/*.[ch]")
    }
    loads_driver = plan.backend == "opencl"
    units = (
        *(name for name in generated if not name.endswith(".h")),
        *(f"{KERNELS}/{name}" for name in sorted(plan.kernels)),
        *(OPENCL_UNITS if loads_driver else ()),
        SCHEDULE_UNIT,
    )
    files = _with_includes([*generated, *units, *SYSTEM_UNITS, *RUNNER_UNITS], native | generated)
    return Sources(files, units, loads_driver)


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _with_includes(roots: Iterable[str], available: Mapping[str, bytes]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    pending = list(roots)
    while pending:
        if (path := pending.pop()) in found:
            continue
        found[path] = available[path]
        for name in _INCLUDE.findall(found[path]):
            folders = (PurePosixPath(path).parent, *INCLUDE_FOLDERS)
            places = (posixpath.normpath(f"{folder}/{name.decode()}") for folder in folders)
            pending += [place for place in places if place in available][:1]
    return dict(sorted(found.items()))


def core_macros(core: Core) -> list[str]:
    """AP_OUT_OF_ORDER changes only the kernels' speed. Without 64-bit offsets, stat fails on large inode numbers."""
    return ["-DAP_OUT_OF_ORDER"] * core.out_of_order + ["-D_FILE_OFFSET_BITS=64"] * (core.architecture == "armv7")
