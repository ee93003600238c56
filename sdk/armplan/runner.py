"""Drives a bundle's runner on a board. Its protocol is at the top of runner.c."""

import json
import signal
from collections.abc import Mapping, Sequence
from copy import copy
from shlex import join
from typing import Any, Self

from armplan_compiler.bundle import Bundle, pack_tensors, unpack_tensors
from armplan_compiler.errors import BoardError
from armplan_compiler.graph import Array
from armplan_runtime.manifest import RUNNER, WEIGHTS

from .installation import Installation
from .measuring.health import Health
from .transports.base import Completed, Transport

CANNOT_EXECUTE = 126
SIGNALLED = 128
WITH_WARM_UP = 1.25
OTHER_BOARDS = "Choose the --board that matches it; `sdk boards` lists them. zynq is ARMv7 and zynqmp is AArch64."


class Runner:
    def __init__(
        self, transport: Transport, bundle: Bundle, installation: Installation, threads: int, seconds: float
    ) -> None:
        self._transport = transport
        self._bundle = bundle
        self._installation = installation
        self._threads = threads
        self._seconds = seconds
        self._inputs_file = f"{installation.work}/inputs"

    def give(self, inputs: Mapping[str, Array]) -> None:
        self._transport.send(self._inputs_file, pack_tensors(self._bundle.inputs, inputs))

    def run(self) -> tuple[dict[str, Array], int]:
        """The outputs, and the nanoseconds that the run took."""
        file = f"{self._installation.work}/outputs"
        first_ns = self._call("run", [file], self._seconds)["first_ns"]
        data, size = self._transport.fetch(file), sum(tensor.nbytes for tensor in self._bundle.outputs)
        if len(data) != size:
            raise BoardError(f"{self._transport.name} gave {len(data)} bytes of outputs, not {size}. Try again.")
        return unpack_tensors(self._bundle.outputs, data), first_ns

    def repeat(self, mode: str, runs: int, seconds: float, warmups: int = 0) -> dict[str, Any]:
        times = self._call(mode, [str(runs), str(seconds), str(warmups)], self._seconds + seconds * WITH_WARM_UP)
        return times | {"peak_bytes": 0} if self._transport.emulator else times  # that would be QEMU's memory

    def with_threads(self, threads: int) -> Self:
        runner = copy(self)
        runner._threads = threads
        return runner

    def health(self) -> Health:
        return Health() if self._transport.emulator else Health.read(self._transport)

    def _call(self, mode: str, arguments: Sequence[str], seconds: float) -> dict[str, Any]:
        folder = self._installation.folder
        program = [*self._transport.emulator, f"{folder}/{RUNNER}"]
        words = [*program, mode, f"{folder}/{WEIGHTS}", str(self._threads), self._inputs_file, *arguments]
        done = self._transport.execute(join(words), seconds)
        if done.status:
            raise BoardError(f"the plan failed on {self._transport.name}: {_explain(done)}")
        try:
            return dict(json.loads(done.output))
        except ValueError:
            raise BoardError(f"the runner on {self._transport.name} gave no times, but {done.output!r}") from None


def _explain(done: Completed) -> str:
    said = done.errors.strip()
    if done.status == SIGNALLED + signal.SIGILL:
        return f"its CPU lacks instructions that the plan uses (illegal instruction). {OTHER_BOARDS}"
    if done.status == SIGNALLED + signal.SIGKILL:
        return "it was killed, most likely for lack of memory. Free some, or try --threads 1."
    if done.status == CANNOT_EXECUTE and "denied" in said:
        return f"{said}\nPrograms may not start from that folder. Use one that is not mounted noexec."
    if done.status == CANNOT_EXECUTE or "syntax error" in said.lower():
        return f"its kernel cannot start programs of this architecture. {OTHER_BOARDS}"
    if done.status > SIGNALLED:
        return f"it was ended by signal {done.status - SIGNALLED}. If --emulate does the same, report it as a bug."
    return said or f"exit status {done.status}"
