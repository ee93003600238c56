"""What a self-test found. It is meant for a public bug report, so nothing in it names a host, a user or a path."""

import re
from dataclasses import dataclass
from typing import Any

from ..board.gpu import OpenclDevice
from ..board.probe import System

SHARED_FACTS = (
    "model", "compatible", "kernel_machine", "kernel_release", "userland", "soft_float", "cpus", "features",
    "page_bytes", "libc", "memory_bytes",
)  # fmt: skip


@dataclass(frozen=True)
class TimedLayer:
    name: str
    kernel: str
    ms: float
    predicted_ms: float | None


@dataclass(frozen=True)
class Case:
    network: str
    precision: str
    backend: str
    threads: tuple[int, ...] = ()
    """The thread counts at which its results matched the reference."""

    kernels: tuple[str, ...] = ()
    layers: tuple[TimedLayer, ...] = ()
    """The costliest, on one thread."""

    predicted_cycles: int | None = None
    device: OpenclDevice | None = None
    error: str | None = None
    exit_status: int = 0


@dataclass(frozen=True)
class SelfTest:
    armplan: str
    board: str
    core: str
    emulated: bool
    system: dict[str, Any] | None
    cases: tuple[Case, ...]
    warnings: tuple[str, ...]
    """Why the times may not be the board's best."""

    exit_status: int
    file: str | None = None
    """The name of the saved copy, without its folder."""


def shared_facts(system: System) -> dict[str, Any]:
    return {name: getattr(system, name) for name in SHARED_FACTS}


def anonymous(message: str, *names: str) -> str:
    """Drops the names, every part of them (a user, a host, a port), and whatever looks like a path or an address."""
    for name in names:
        message = message.replace(name, "the board")
    message = re.sub(r"[^\s'\"]*[/@][^\s'\"]*|\b\d+(\.\d+){3}\b", "(removed)", message)
    for part in {part for name in names if "@" in name or " " not in name for part in re.split(r"[@:\[\]]", name)}:
        message = re.sub(rf"(?<![\w.]){re.escape(part)}\b", "(removed)", message) if part else message
    return message
