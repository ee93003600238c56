"""A board over SSH, using only remote commands: Dropbear often has no SFTP."""

import select
import shlex
import time
from dataclasses import dataclass

import paramiko

from armplan_compiler.errors import BoardError

from .base import CHORE_SECONDS, Completed, Transport

START = b"armplan-output-starts\n"
"""Sets a command's output apart from whatever the login scripts print."""

CHUNK_BYTES = 1 << 16
POLL_SECONDS = 0.05


@dataclass(frozen=True)
class _Reply:
    status: int
    output: bytes
    errors: str


class SshTransport(Transport):
    def __init__(self, name: str, connection: paramiko.Transport) -> None:
        self.name = name
        self._connection = connection

    def execute(self, script: str, seconds: float) -> Completed:
        reply = self._exchange(script, b"", seconds)
        return Completed(reply.status, reply.output.decode(errors="replace"), reply.errors)

    def send(self, path: str, data: bytes) -> None:
        # Draining the input after a failed write lets the cause come back, rather than a closed channel.
        reply = self._exchange(f"cat > {shlex.quote(path)} || {{ cat > /dev/null; exit 1; }}", data, CHORE_SECONDS)
        if reply.status:
            raise self.failure(f"write {path}", reply.errors)

    def fetch(self, path: str) -> bytes:
        reply = self._exchange(f"cat {shlex.quote(path)}", b"", CHORE_SECONDS)
        if reply.status:
            raise self.failure(f"read {path}", reply.errors)
        return reply.output

    def close(self) -> None:
        self._connection.close()

    def _exchange(self, script: str, data: bytes, seconds: float) -> _Reply:
        # The shell outlives the script's last program, or that program's signal would be lost.
        framed = f"echo {START.decode()}{script}\nexit $?"
        try:
            with self._connection.open_session(timeout=CHORE_SECONDS) as channel:
                channel.settimeout(CHORE_SECONDS)
                channel.exec_command(f"sh -c {shlex.quote(framed)}")
                for offset in range(0, len(data), CHUNK_BYTES):
                    channel.sendall(data[offset : offset + CHUNK_BYTES])
                channel.shutdown_write()
                reply = self._collect(channel, seconds)
        except (OSError, EOFError, paramiko.SSHException) as error:
            raise self._lost() from error
        if reply.status < 0:
            raise self._lost()
        greeting, started, output = reply.output.partition(START)
        if not started:
            said = f"{greeting.decode(errors='replace')} {reply.errors}".strip()
            raise BoardError(
                f"{self.name} accepted the login but gave no shell: {said or 'it printed nothing'}\n"
                "Log in once with ssh or on the console; an expired password must be changed there."
            )
        return _Reply(reply.status, output, reply.errors)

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
                raise self.overrun(seconds)
            elif channel.eof_received:
                channel.status_event.wait(POLL_SECONDS)
            else:
                select.select([channel], [], [], POLL_SECONDS)

    def _lost(self) -> BoardError:
        return BoardError(f"the connection to {self.name} was lost. Check the board's power and network, then retry.")
