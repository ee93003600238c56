"""A board over SSH, using only remote commands: Dropbear often has no SFTP."""

import select
import shlex
import time
from contextlib import ExitStack, closing, suppress
from threading import Timer

import paramiko

from armplan_compiler.errors import BoardError

from ...listener import Listener
from ..base import COMMAND_SECONDS, Completed, Process, Transport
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
CONNECTION_ERRORS = (OSError, EOFError, paramiko.SSHException)


class SshTransport(Transport):
    has_processes = True

    def __init__(self, endpoint: Endpoint, timeout: float, listener: Listener, password: str | None = None) -> None:
        self.name = str(endpoint)
        self._answer_seconds = min(timeout, ANSWER_SECONDS)
        with ExitStack() as opened:
            self._connection = connect(endpoint, min(timeout, CONNECT_SECONDS), listener, opened, password)
            self._opened = opened.pop_all()

    def execute(self, script: str, seconds: float) -> Completed:
        with closing(self.start(script)) as command:
            return command.finish(seconds)

    def start(self, script: str) -> "_Command":
        """Paramiko would wait for ever for the server to confirm the command."""
        # The shell outlives the script's last program, or that program's signal would be lost.
        framed = f"echo {START.decode()}{script}\nexit $?"
        watchdog = Timer(self._answer_seconds, self._connection.close)
        began = time.monotonic()
        watchdog.start()
        try:
            channel = self._connection.open_session()
            channel.exec_command(f"sh -c {shlex.quote(framed)}".encode(errors="surrogateescape"))
        except CONNECTION_ERRORS as error:
            is_silent = isinstance(error, TimeoutError) or time.monotonic() - began >= self._answer_seconds
            raise (self._give_up() if is_silent else _lost(self)) from error
        finally:
            watchdog.cancel()
        return _Command(self, channel)

    def send(self, path: str, data: bytes) -> None:
        # Draining the input after a failed write lets the cause come back, rather than a closed channel.
        with closing(self.start(f"cat > {shlex.quote(path)} || {{ cat > /dev/null; exit 1; }}")) as command:
            try:
                command.write_within(data, COMMAND_SECONDS)
            except CONNECTION_ERRORS as error:
                raise (self._give_up() if isinstance(error, TimeoutError) else _lost(self)) from error
            done = command.finish()
        if done.status:
            raise self.command_error(f"write {path}", done.errors)

    def fetch(self, path: str) -> bytes:
        with closing(self.start(f"cat {shlex.quote(path)}")) as command:
            data, done = command.read_all(COMMAND_SECONDS), command.finish()
        if done.status:
            raise self.command_error(f"read {path}", done.errors)
        return data

    def close(self) -> None:
        self._opened.close()

    def _give_up(self) -> BoardError:
        self.close()
        return BoardError(f"{self.name} has gone silent. Check the board's power and network, then retry.")


class _Command(Process):
    def __init__(self, transport: Transport, channel: paramiko.Channel) -> None:
        self._transport, self._channel = transport, channel
        self._errors = bytearray()
        self._has_started = False

    def write(self, data: bytes) -> None:
        with suppress(*CONNECTION_ERRORS):
            self.write_within(data, None)

    def write_within(self, data: bytes, seconds: float | None) -> None:
        """Raises TimeoutError if it makes no progress for that long."""
        self._channel.settimeout(seconds)
        for offset in range(0, len(data), CHUNK_BYTES):
            self._channel.sendall(data[offset : offset + CHUNK_BYTES])

    def read(self, seconds: float) -> bytes:
        return (not self._has_started and self._read_past_greeting(seconds)) or self._receive(seconds)

    def read_all(self, seconds: float) -> bytes:
        with suppress(*CONNECTION_ERRORS):
            self._channel.shutdown_write()
        return b"".join(iter(lambda: self.read(seconds), b""))

    def finish(self, seconds: float = COMMAND_SECONDS) -> Completed:
        output = self.read_all(seconds).decode(errors="replace")
        return Completed(self._channel.recv_exit_status(), output, self._errors.decode(errors="replace"))

    def close(self) -> None:
        with suppress(*CONNECTION_ERRORS):
            self._channel.close()

    def _read_past_greeting(self, seconds: float) -> bytes:
        received = b""
        while START not in received:
            if not (more := self._receive(seconds)):
                raise self._no_shell(received)
            received += more
        self._has_started = True
        return received.partition(START)[2]

    def _receive(self, seconds: float) -> bytes:
        channel, deadline = self._channel, time.monotonic() + seconds
        try:
            while True:
                finished = channel.closed or (channel.eof_received and channel.exit_status_ready())
                if channel.recv_ready():
                    return channel.recv(CHUNK_BYTES)
                if channel.recv_stderr_ready():
                    self._errors += channel.recv_stderr(CHUNK_BYTES)
                elif finished:
                    break
                elif time.monotonic() > deadline:
                    raise self._transport.timeout_error(seconds)
                elif channel.eof_received:
                    channel.status_event.wait(POLL_SECONDS)
                else:
                    select.select([channel], [], [], POLL_SECONDS)
        except CONNECTION_ERRORS as error:
            raise _lost(self._transport) from error
        if channel.recv_exit_status() < 0:
            raise _lost(self._transport)
        return b""

    def _no_shell(self, greeting: bytes) -> BoardError:
        said = (greeting + b" " + self._errors).decode(errors="replace").strip()
        if EXPIRED.search(said):
            return expired_password(self._transport.name)
        return BoardError(
            f"{self._transport.name} accepted the login but gave no shell: {said or 'it printed nothing'}\n"
            "Check that account's shell by logging in with ssh or on the console."
        )


def _lost(transport: Transport) -> BoardError:
    return BoardError(f"the connection to {transport.name} was lost. Check the board's power and network, then retry.")
