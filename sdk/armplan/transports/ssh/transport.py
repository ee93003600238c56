"""A board over SSH, using only remote commands: Dropbear often has no SFTP."""

import select
import shlex
import time
from contextlib import ExitStack
from dataclasses import dataclass
from threading import Timer

import paramiko

from armplan_compiler.errors import BoardError

from ...listener import Listener
from ..base import COMMAND_SECONDS, Completed, Transport
from .config import Endpoint
from .login import EXPIRED, expired_password
from .route import connect

START = b"armplan-output-starts\n"
"""Sets a command's output apart from whatever the login scripts print."""

CONNECT_SECONDS = 15.0
ANSWER_SECONDS = 30.0
"""The time that the server has to start a command, after the login."""

CHUNK_BYTES = 1 << 16
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class _Reply:
    status: int
    output: bytes
    errors: str


class SshTransport(Transport):
    def __init__(self, endpoint: Endpoint, timeout: float, listener: Listener) -> None:
        self.name = str(endpoint)
        self._answer_seconds = min(timeout, ANSWER_SECONDS)
        with ExitStack() as opened:
            self._connection = connect(endpoint, min(timeout, CONNECT_SECONDS), listener, opened)
            self._opened = opened.pop_all()

    def execute(self, script: str, seconds: float) -> Completed:
        reply = self._exchange(script, b"", seconds)
        return Completed(reply.status, reply.output.decode(errors="replace"), reply.errors)

    def send(self, path: str, data: bytes) -> None:
        # Draining the input after a failed write lets the cause come back, rather than a closed channel.
        reply = self._exchange(f"cat > {shlex.quote(path)} || {{ cat > /dev/null; exit 1; }}", data, COMMAND_SECONDS)
        if reply.status:
            raise self.command_error(f"write {path}", reply.errors)

    def fetch(self, path: str) -> bytes:
        reply = self._exchange(f"cat {shlex.quote(path)}", b"", COMMAND_SECONDS)
        if reply.status:
            raise self.command_error(f"read {path}", reply.errors)
        return reply.output

    def close(self) -> None:
        self._opened.close()

    def _exchange(self, script: str, data: bytes, seconds: float) -> _Reply:
        # The shell outlives the script's last program, or that program's signal would be lost.
        framed = f"echo {START.decode()}{script}\nexit $?"
        try:
            with self._start(f"sh -c {shlex.quote(framed)}") as channel:
                for offset in range(0, len(data), CHUNK_BYTES):
                    channel.sendall(data[offset : offset + CHUNK_BYTES])
                channel.shutdown_write()
                reply = self._collect(channel, seconds)
        except TimeoutError:
            self.close()
            raise BoardError(f"{self.name} has gone silent. Check the board's power and network, then retry.") from None
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise self._lost() from error
        if reply.status < 0:
            raise self._lost()
        greeting, started, output = reply.output.partition(START)
        if not started:
            said = f"{greeting.decode(errors='replace')} {reply.errors}".strip()
            if EXPIRED.search(said):
                raise expired_password(self.name)
            raise BoardError(
                f"{self.name} accepted the login but gave no shell: {said or 'it printed nothing'}\n"
                "Check that account's shell by logging in with ssh or on the console."
            )
        return _Reply(reply.status, output, reply.errors)

    def _start(self, command: str) -> paramiko.Channel:
        """Paramiko would wait for ever for the server to confirm the command."""
        watchdog = Timer(self._answer_seconds, self._connection.close)
        began = time.monotonic()
        watchdog.start()
        try:
            channel = self._connection.open_session()
            channel.settimeout(COMMAND_SECONDS)
            channel.exec_command(command.encode(errors="surrogateescape"))
        except (EOFError, paramiko.SSHException):
            if time.monotonic() - began >= self._answer_seconds:
                raise TimeoutError from None
            raise
        finally:
            watchdog.cancel()
        return channel

    def _collect(self, channel: paramiko.Channel, seconds: float) -> _Reply:
        """Reads to the end of a command, which may be silent for at most `seconds`."""
        output, errors = bytearray(), bytearray()
        deadline = time.monotonic() + seconds
        while True:
            finished = channel.closed or (channel.eof_received and channel.exit_status_ready())
            if channel.recv_ready():
                output += channel.recv(CHUNK_BYTES)
                deadline = time.monotonic() + seconds
            elif channel.recv_stderr_ready():
                errors += channel.recv_stderr(CHUNK_BYTES)
            elif finished:
                return _Reply(channel.recv_exit_status(), bytes(output), errors.decode(errors="replace"))
            elif time.monotonic() > deadline:
                raise self.timeout_error(seconds)
            elif channel.eof_received:
                channel.status_event.wait(POLL_SECONDS)
            else:
                select.select([channel], [], [], POLL_SECONDS)

    def _lost(self) -> BoardError:
        return BoardError(f"the connection to {self.name} was lost. Check the board's power and network, then retry.")
