"""Chooses the board profile and the core that suit a probed system."""

import platform
from dataclasses import dataclass, replace

from armplan_boards import CORES, Board, Core, known_boards
from armplan_boards.board import MAX_THREADS
from armplan_boards.cores import ARMV7VE_FEATURES, FALLBACK_CORES
from armplan_compiler.errors import BoardError

from ..listener import Listener
from .probe import System

ARM = ("armv7", "aarch64")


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
                if name in board.compatible and not _incompatibility(board.core, system):
                    return _with_present_cores(board, system)
        return _unlisted(system)
    raise BoardError(f"{system.target} is {system.userland}, not an ARM board. Check the address.")


def board_to_build(requested: Board | None, system: System, listener: Listener) -> Board:
    """Returns `requested` if it suits the system, and otherwise the board that was identified."""
    if requested is not None and requested.core.architecture == "native":
        check_runs(requested.core, system, listener)
        return requested
    problem = requested and _incompatibility(requested.core, system)
    if requested is not None and not problem and requested not in known_boards():
        return requested  # the user's own profile
    found = identify(system)
    if requested is None:
        listener.notice(f"{system.target} is {_describe(found)}")
    elif not problem and (requested.core.name == found.core.name or not system.cpus):
        return _with_present_cores(requested, system)
    else:
        reason = problem or f"its cores are not {requested.core.name}"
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
    if missing := _missing_features(core, system):
        raise BoardError(
            f"the CPU of {system.target} lacks instructions that a plan for {core.name} uses ({missing}). {advice}"
        )
    if built_for != system.userland:
        listener.notice(
            f"programs on {system.target} are {system.userland} and cannot load a {built_for} plan. {advice}"
        )


def core_name(part: int | None) -> str:
    unknown = "unknown core" if part is None else f"part {part:#x}"
    return next((core.name for core in CORES.values() if part is not None and core.part == part), unknown)


def _incompatibility(core: Core, system: System) -> str | None:
    if core.architecture != system.userland:
        return f"the userland of {system.target} is {system.userland}"
    missing = _missing_features(core, system)
    return f"the CPU of {system.target} lacks {missing}" if missing else None


def _missing_features(core: Core, system: System) -> str:
    """Where the board lists no features, the runner makes its own check."""
    present = set(system.features)
    if "asimd" in present:  # a 64-bit kernel lists these names to 32-bit programs too
        present.update(ARMV7VE_FEATURES)
    if {"neon", "crc32"} <= present:  # and Raspberry Pi's does the reverse
        present.add("asimd")
    return ", ".join(feature for feature in core.features if present and feature not in present)


def _unlisted(system: System) -> Board:
    counts = {_core_for(cpus.part, system.userland): cpus.count for cpus in system.cpus}
    everywhere = sum(cpus.count for cpus in system.cpus) or 1
    known = [(name, counts[name]) for name in reversed(CORES) if name in counts]
    guesses = [(name, everywhere) for name in FALLBACK_CORES if system.features or name in ("cortex-a53", "cortex-a9")]
    for name, threads in known + guesses:
        if not _incompatibility(CORES[name], system):
            return Board(name, system.model or "an unlisted board", CORES[name], min(threads, MAX_THREADS))
    raise BoardError(
        f"the CPU of {system.target} has no NEON, which every plan uses. The Raspberry Pi 1 and first Zero lack it."
    )


def _core_for(part: int | None, userland: str) -> str:
    name = core_name(part)
    if userland == "armv7" and name in CORES:
        return CORES[name].in_32_bit_mode or name
    return name


def _with_present_cores(board: Board, system: System) -> Board:
    """Some Zynq-7000 have one core, and some UltraScale+ two."""
    return replace(board, threads=min(board.threads, sum(cpus.count for cpus in system.cpus) or board.threads))


def _describe(board: Board) -> str:
    return f"{board.name} ({board.description}, {board.core.architecture})"
