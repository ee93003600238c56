"""Drives a bundle's runner on a board through files, with a start for each call. runner/files.c has the protocol."""

import hashlib
import io
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from shlex import join
from typing import Any, Self

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import BoardError, CheckError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.length_rules import by_name
from armplan_compiler.ir.signature import pack_tensors, read_record
from armplan_runtime.manifest import RUNNER, WEIGHTS

from ..board.gpu import DeviceReporter
from ..board.health import Health
from ..listener import SILENT, Listener
from ..text import format_size
from ..transports.base import Transport
from .resident_runner import ResidentRunner
from .runner_failures import TIMED_OUT, LengthsRefused, failure_of
from .upload import Installation

ANSWER = re.compile(r'\{"open_ns".*\}$', re.MULTILINE)
REFUSAL = re.compile(r'\{"refused".*\}$', re.MULTILINE)
WITH_WARM_UP = 1.25
MAX_SECONDS = 1_000_000
MAX_BATCH_BYTES = 128 << 20
BATCH_SHARE = 4
"""A batch takes at most a quarter of the board's spare room. A console transfer briefly needs two copies."""

STATE_COPIES = 3
"""A state that outlasts the runner lies in two files, and passes through the runner's memory."""


@dataclass(frozen=True)
class BoardState:
    """A model's state between two starts of the runner."""

    file: str | None
    """On the board. Without one, the state has its first values, at these lengths."""

    lengths: Mapping[str, int]

    @property
    def options(self) -> list[str]:
        if self.file:
            return ["--load-state", self.file]
        return [f"--length={name}={value}" for name, value in self.lengths.items()]


@dataclass(frozen=True)
class Steps:
    outputs: list[dict[str, Array]]
    first_ns: int
    state: BoardState


class Runner:
    def __init__(
        self,
        transport: Transport,
        bundle: Bundle,
        installation: Installation,
        threads: int,
        seconds: float,
        listener: Listener = SILENT,
        spare_bytes: int | None = None,
    ) -> None:
        """`spare_bytes` is the board's room for data files, and is None on this machine."""
        self._transport = transport
        self._bundle = bundle
        self._installation = installation
        self._threads = threads
        self._seconds = seconds
        self._inputs_file, self._outputs_file = f"{installation.work}/inputs", f"{installation.work}/outputs"
        self._state_files = f"{installation.work}/state", f"{installation.work}/other-state"
        self._sent: bytes | None = None
        self.first_state = BoardState(None, by_name(bundle.rules.first_state))
        self._listener = listener
        self._input_bytes = sum(tensor.nbytes for tensor in bundle.inputs)
        self._output_bytes = sum(tensor.nbytes for tensor in bundle.outputs)
        self.device_reporter = DeviceReporter(bundle, listener)
        self._spare_bytes, self._saving_bytes = spare_bytes, STATE_COPIES * sum(x.nbytes for x in bundle.state)
        batch_bytes = MAX_BATCH_BYTES
        if spare_bytes is not None:
            # If the state cannot be saved at all, a sequence that fits in one batch can still run.
            reserved = self._saving_bytes if self._saving_bytes <= spare_bytes else 0
            batch_bytes = min(batch_bytes, (spare_bytes - reserved) // BATCH_SHARE)
        self.batch_size = max(batch_bytes // max(self._input_bytes + self._output_bytes, 1), 1)
        """The most samples that the board has room for at once."""

    def send_inputs(self, *records: Mapping[str, Array]) -> None:
        data = b"".join(pack_tensors(self._bundle.inputs, record) for record in records)
        if (digest := hashlib.sha256(data).digest()) != self._sent:
            self._sent = None
            self._transport.send(self._inputs_file, data)
            self._sent = digest

    def run_sequence(self, records: Sequence[Mapping[str, Array]], start: BoardState | None = None) -> Steps:
        """Carries the state from each record to the next. It is kept on the board only if there is a `start`."""
        size = self.batch_size if len(records) == 1 or self._can_run_sequences() else 1
        state, saved = start or self.first_state, None
        if self._bundle.state and (start or len(records) > size):
            self._require_room_for_state()
            # The state goes to the other of two files, so that a call that fails at any point changes nothing.
            saved = next(file for file in self._state_files if file != state.file)
        parts = []
        for first in range(0, len(records), size):
            try:
                parts.append(self._run_in_one_start(records[first : first + size], state.options, saved))
            except LengthsRefused as refusal:
                refusal.runs += first
                raise
            state = parts[-1].state
        return Steps([outputs for part in parts for outputs in part.outputs], parts[0].first_ns, state)

    def run_each(self, samples: Sequence[Mapping[str, Array]]) -> list[dict[str, Array]]:
        """Runs every sample from the first state."""
        if self._can_run_sequences():
            return self._run_in_one_start(samples, ["--reset"] * bool(self._bundle.state), None).outputs
        return [self.run_sequence([sample]).outputs[0] for sample in samples]

    def _require_room_for_state(self) -> None:
        if self._spare_bytes is not None and self._saving_bytes > self._spare_bytes:
            raise BoardError(
                f"keeping the state between calls needs {format_size(self._saving_bytes)} beside the model, but "
                f"{self._transport.name} has {format_size(max(self._spare_bytes, 0))} of memory or disk to spare. "
                "Free some, narrow the state's --dim, or deploy the model and call it on the board."
            )

    def _can_run_sequences(self) -> bool:
        if "sequence" not in self._bundle.runner_modes:
            self._listener.notice("this bundle's runner must start once for each sample. Compile it again for speed.")
            return False
        return bool(self._input_bytes)  # Empty records cannot be counted in a file.

    def _run_in_one_start(
        self, records: Sequence[Mapping[str, Array]], options: Sequence[str], saved: str | None
    ) -> Steps:
        """The runner holds each inference to the time limit, and writes the state to `saved`."""
        self.send_inputs(*records)
        options = [*options, "--save-state", saved] if saved else options
        if len(records) == 1:
            times = self._call("run", [self._outputs_file], self._seconds, options)
        else:
            total_seconds = min(self._seconds * (len(records) + 1), MAX_SECONDS)
            times = self._call("sequence", [self._outputs_file, str(math.ceil(self._seconds))], total_seconds, options)
        state = BoardState(saved, {name: times["lengths"][name] for name in self.first_state.lengths})
        return Steps(self._output_records(len(records)), times["first_ns"], state)

    def tune(self, seconds: float, accept: Callable[[dict[str, Array]], object]) -> dict[str, Any]:
        """Stores the fastest settings, unless `accept` raises on their outputs. Returns the device's description."""
        device = dict(self._call("tune", [self._outputs_file, str(seconds)], self._seconds + seconds)["device"])
        stored, pending = device["tuning_path"], f"{device['tuning_path']}.new"
        try:
            accept(self._outputs())
        except CheckError:
            self._transport.check_output("discard the tuning", join(["rm", "-f", "--", pending]))
            raise
        self._transport.check_output("store the tuning", join(["mv", "-f", "--", pending, stored]))
        return device

    def repeat(self, mode: str, state: BoardState, runs: int, seconds: float, warmups: int = 0) -> dict[str, Any]:
        arguments = [str(runs), str(seconds), str(warmups)]
        times = self._call(mode, arguments, self._seconds + seconds * WITH_WARM_UP, state.options)
        return times | {"peak_bytes": 0} if self._transport.emulator else times  # that would be QEMU's memory

    def resident(self) -> ResidentRunner | None:
        """None over a console, and for a bundle whose runner cannot serve."""
        if not (self._transport.has_processes and "serve" in self._bundle.runner_modes):
            return None
        command = self._command("serve", [str(math.ceil(self._seconds))])
        return ResidentRunner(self._transport, self._bundle, command, self._seconds, self.device_reporter)

    def with_threads(self, threads: int) -> Self:
        runner = copy(self)
        runner._threads = threads
        return runner

    def health(self) -> Health:
        return Health() if self._transport.emulator else Health.read(self._transport)

    def _outputs(self) -> dict[str, Array]:
        return self._output_records(1)[0]

    def _output_records(self, count: int) -> list[dict[str, Array]]:
        data = self._transport.fetch(self._outputs_file)
        stream = io.BytesIO(data)
        with suppress(ValueError):
            records = [read_record(self._bundle.outputs, stream) for _ in range(count)]
            if not stream.read():
                return records
        size = count * self._output_bytes
        raise BoardError(f"{self._transport.name} gave {len(data)} bytes of outputs, not {size}. Try again.")

    def _command(self, mode: str, arguments: Sequence[str], options: Sequence[str] = ()) -> str:
        folder = self._installation.folder
        program = [*self._transport.emulator, f"{folder}/{RUNNER}", *options]
        return join([*program, mode, f"{folder}/{WEIGHTS}", str(self._threads), *arguments])

    def _call(self, mode: str, arguments: Sequence[str], seconds: float, options: Sequence[str] = ()) -> dict[str, Any]:
        done = self._transport.execute(self._command(mode, [self._inputs_file, *arguments], options), seconds)
        if mode == "sequence" and done.status == TIMED_OUT:
            raise self._transport.timeout_error(self._seconds)
        if done.status and (found := REFUSAL.search(done.output)):
            refusal, said = json.loads(found[0]), done.errors.strip().splitlines()[-1]
            raise LengthsRefused(said, refusal["refused"], refusal["runs"])
        if done.status:
            raise failure_of(done, self._bundle, self._transport)
        # Some GPU drivers print lines of their own.
        if not (answer := ANSWER.search(done.output)):
            raise BoardError(f"the runner on {self._transport.name} gave no times, but {done.output!r}")
        times = dict(json.loads(answer[0]))
        if "device" in times:
            self.device_reporter.update(times["device"])
        return times
