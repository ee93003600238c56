"""Which code suits a system that was probed."""

import platform
from dataclasses import dataclass, replace

from armplan_boards import CORES, Board, Core, known_boards
from armplan_boards.board import MAX_THREADS
from armplan_compiler.errors import BoardError

from ..listener import Listener
from .probe import System

ARM = ("armv7", "aarch64")

_ARMV7VE = ("neon", "vfpv4", "idiva")
_ARMV8_2 = ("asimd", "atomics", "asimdrdm", "asimdhp", "asimddp")
NEEDS = {
    "cortex-a9": ("neon",),
    "cortex-a7": _ARMV7VE,
    "cortex-a15": _ARMV7VE,
    "cortex-a53-32bit": (*_ARMV7VE, "crc32"),
    "cortex-a72-32bit": (*_ARMV7VE, "crc32"),
    "cortex-a53": ("asimd",),
    "cortex-a72": ("asimd",),
    "cortex-a73": ("asimd",),
    "cortex-a55": _ARMV8_2,
    "cortex-a76": _ARMV8_2,
}
"""The Features of /proc/cpuinfo that each core's code uses. The cores of an architecture go from slow to fast."""

IN_32_BIT_MODE = {"cortex-a55": "cortex-a53-32bit", "cortex-a73": "cortex-a72-32bit", "cortex-a76": "cortex-a72-32bit"}
BY_FEATURES = ("cortex-a76", "cortex-a53", "cortex-a53-32bit", "cortex-a9")
"""For cores that armplan does not know."""


@dataclass(frozen=True)
class Findings:
    system: System
    board: Board | None
    """What `--board auto` builds for."""

    obstacle: str | None
    """Why no plan can run there."""


def identify(system: System) -> Board:
    """The known board that this is, or else a profile made from its fastest cores."""
    if system.userland in ARM:
        for name in system.compatible:  # from the most specific
            for board in known_boards():
                if name in board.compatible and not _obstacle(board.core, system):
                    return _with_present_cores(board, system)
        return _unlisted(system)
    raise BoardError(f"{system.target} is {system.userland}, not an ARM board. Check the address.")


def board_to_build(requested: Board | None, system: System, listener: Listener) -> Board:
    """`requested` where it suits the system; otherwise, and for None, what was found."""
    if requested is not None and requested.core.architecture == "native":
        check_runs(requested.core, system, listener)
        return requested
    obstacle = requested and _obstacle(requested.core, system)
    if requested is not None and not obstacle and requested not in known_boards():
        return requested  # the user's own profile
    found = identify(system)
    if requested is None:
        listener.notice(f"{system.target} is {_describe(found)}")
    elif not obstacle and (requested.core.name == found.core.name or not system.cpus):
        return _with_present_cores(requested, system)
    else:
        reason = obstacle or f"its cores are not {requested.core.name}"
        listener.notice(f"building for {_describe(found)}, not for {requested.name}, since {reason}")
    return found


def with_found_gpu(board: Board, system: System) -> Board:
    """Where the profile cannot be sure that there is no GPU, the runner is left to look for one."""
    may_have_one = system.opencl or board.name not in (known.name for known in known_boards())
    return replace(board, gpu="unknown") if may_have_one and not board.gpu else board


def check_runs(core: Core, system: System, listener: Listener) -> None:
    """For code that is already built. A CPU plan's runner is static, so it needs only the kernel and the CPU."""
    built_for = platform.machine() if core.architecture == "native" else core.architecture
    kernels = {"armv7": ("armv", "aarch64"), "aarch64": ("aarch64", "armv8")}.get(built_for, (built_for,))
    advice = "Compile the model again, or deploy the model itself with --board auto."
    if not system.kernel_machine.startswith(kernels):
        raise BoardError(f"the plan is for {built_for}, but {system.target} is {system.kernel_machine}. {advice}")
    if lacking := _lacking(core, system):
        raise BoardError(
            f"the CPU of {system.target} lacks instructions that a plan for {core.name} uses ({lacking}). {advice}"
        )
    if built_for != system.userland:
        listener.notice(
            f"programs on {system.target} are {system.userland} and cannot load a {built_for} plan. {advice}"
        )


def core_name(part: int | None) -> str:
    unknown = "unknown core" if part is None else f"part {part:#x}"
    return next((core.name for core in CORES.values() if part is not None and core.part == part), unknown)


def _obstacle(core: Core, system: System) -> str | None:
    if core.architecture != system.userland:
        return f"the userland of {system.target} is {system.userland}"
    lacking = _lacking(core, system)
    return f"the CPU of {system.target} lacks {lacking}" if lacking else None


def _lacking(core: Core, system: System) -> str:
    """Where the features are not told, the runner makes its own check."""
    present = set(system.features)
    if "asimd" in present:  # a 64-bit kernel lists these names to 32-bit programs too
        present.update(_ARMV7VE)
    if {"neon", "crc32"} <= present:  # and Raspberry Pi's does the reverse
        present.add("asimd")
    return ", ".join(feature for feature in NEEDS.get(core.name, ()) if present and feature not in present)


def _unlisted(system: System) -> Board:
    counts = {_core_for(cpus.part, system.userland): cpus.count for cpus in system.cpus}
    everywhere = sum(cpus.count for cpus in system.cpus) or 1
    known = [(name, counts[name]) for name in reversed(NEEDS) if name in counts]
    guesses = [(name, everywhere) for name in BY_FEATURES if system.features or name in ("cortex-a53", "cortex-a9")]
    for name, threads in known + guesses:
        if not _obstacle(CORES[name], system):
            return Board(name, system.model or "an unlisted board", CORES[name], min(threads, MAX_THREADS))
    raise BoardError(
        f"the CPU of {system.target} has no NEON, which every plan uses. Raspberry Pi 1 and the first Zero are such."
    )


def _core_for(part: int | None, userland: str) -> str:
    name = core_name(part)
    if userland == "armv7" and name in CORES and CORES[name].architecture == "aarch64":
        return IN_32_BIT_MODE.get(name, f"{name}-32bit")
    return name


def _with_present_cores(board: Board, system: System) -> Board:
    """Some Zynq-7000 have one core, and some UltraScale+ two."""
    return replace(board, threads=min(board.threads, sum(cpus.count for cpus in system.cpus) or board.threads))


def _describe(board: Board) -> str:
    return f"{board.name} ({board.description}, {board.core.architecture})"
