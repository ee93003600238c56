"""Drives a runner that stays on the board between calls, with the model open. runner/serve.c has the protocol."""

import io
import json
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from threading import Thread
from typing import Any

from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import BoardError
from armplan_compiler.ir.graph import Array
from armplan_compiler.ir.length_rules import by_name
from armplan_compiler.ir.signature import pack_tensors, read_record

from ..board.gpu import DeviceReporter
from ..transports.base import Process, Transport
from .runner_failures import TIMED_OUT, LengthsRefused, failure_of

Record = dict[str, Array]

MAX_BATCH_BYTES = 32 << 20
"""A batch waits in this machine's memory. The board holds one record of it at a time."""


class Request(IntEnum):
    RUN_IN_TURN = 0
    RUN_INDEPENDENTLY = 1
    PROFILE_IN_TURN = 2
    RESET = 3


class ResidentRunner:
    """The runner starts at the first call, and again after any call that did not finish."""

    def __init__(
        self, transport: Transport, bundle: Bundle, command: str, seconds: float, device_reporter: DeviceReporter
    ) -> None:
        self._transport, self._bundle, self._command = transport, bundle, command
        self._seconds, self._device_reporter = seconds, device_reporter
        self._process: Process | None = None
        self._received = bytearray()
        self._has_lost_state = False
        self.state_lengths = by_name(bundle.rules.first_state)
        record_bytes = sum(tensor.nbytes for tensor in (*bundle.inputs, *bundle.outputs))
        self.batch_size = max(MAX_BATCH_BYTES // max(record_bytes, 1), 1)

    def run(self, records: Sequence[Record], independent: bool) -> tuple[list[Record], LengthsRefused | None]:
        answers, refusal = self._ask(Request.RUN_INDEPENDENTLY if independent else Request.RUN_IN_TURN, records)
        return [answer["outputs"] for answer in answers], refusal

    def profile(self, record: Record) -> list[int]:
        answers, refusal = self._ask(Request.PROFILE_IN_TURN, [record])
        if refusal:
            raise refusal
        return list(answers[0]["layers_ns"])

    def reset(self) -> None:
        if self._process:
            self._ask(Request.RESET, [])
        self._has_lost_state = False
        self.state_lengths = by_name(self._bundle.rules.first_state)

    def close(self) -> None:
        if self._process:
            with suppress(BoardError):  # A lost connection has its own message.
                self._process.finish()
            self._abandon()

    def _ask(self, request: Request, records: Sequence[Record]) -> tuple[list[dict[str, Any]], LengthsRefused | None]:
        moves_state = request != Request.RUN_INDEPENDENTLY
        if self._has_lost_state and moves_state and records:
            raise BoardError(
                f"an earlier call did not finish, so the model's state on {self._transport.name} is lost. "
                "Call reset() to start again from the first state."
            )
        process = self._process = self._process or self._transport.start(self._command)
        # The runner answers while later records are still on their way, and would stall if nothing read it.
        sender = Thread(target=process.write, args=[self._encoded(request, records)], daemon=True)
        try:
            sender.start()
            answers, refusal = self._receive_answers(process, len(records))
            sender.join(self._seconds)
            if sender.is_alive():
                raise self._transport.timeout_error(self._seconds)
        except BaseException:  # After Ctrl-C too, the next answer would be taken for that of the next call.
            self._abandon()
            raise
        if answers and moves_state:
            self.state_lengths = {name: answers[-1]["lengths"][name] for name in self.state_lengths}
        return answers, refusal

    def _encoded(self, request: Request, records: Sequence[Mapping[str, Array]]) -> bytes:
        parts = [struct.pack("<II", request, len(records))]
        for record in records:
            packed = pack_tensors(self._bundle.inputs, record)
            parts += struct.pack("<I", len(packed)), packed
        return b"".join(parts)

    def _receive_answers(self, process: Process, count: int) -> tuple[list[dict[str, Any]], LengthsRefused | None]:
        answers: list[dict[str, Any]] = []
        while len(answers) < count:
            answer = self._receive_answer(process)
            if "refused" in answer:
                return answers, LengthsRefused(answer["message"], answer["refused"], len(answers))
            if "device" in answer:
                self._device_reporter.update(answer["device"])
            answers.append(answer)
        return answers, None

    def _receive_answer(self, process: Process) -> dict[str, Any]:
        while (end := self._received.find(b"\n")) < 0:
            self._receive_more(process)
        line = self._receive(process, end + 1).decode(errors="replace")
        try:
            answer = dict(json.loads(line))
            record = io.BytesIO(self._receive(process, answer["bytes"]))
            return answer if "refused" in answer else answer | {"outputs": read_record(self._bundle.outputs, record)}
        except (ValueError, TypeError, KeyError):
            raise BoardError(f"the runner on {self._transport.name} gave no outputs, but {line!r:.200}") from None

    def _receive(self, process: Process, size: int) -> bytearray:
        while len(self._received) < size:
            self._receive_more(process)
        data = self._received[:size]
        del self._received[:size]
        return data

    def _receive_more(self, process: Process) -> None:
        if not (data := process.read(self._seconds)):
            done = process.finish()
            if done.status == TIMED_OUT:
                raise self._transport.timeout_error(self._seconds)
            raise failure_of(done, self._bundle, self._transport)
        self._received += data

    def _abandon(self) -> None:
        process, self._process = self._process, None
        self._received.clear()
        self._has_lost_state = bool(self._bundle.state)
        if process:
            process.close()
