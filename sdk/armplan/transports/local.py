"""This machine standing in for a board, natively or under QEMU, in a folder that lasts until it is closed."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from armplan_boards.cores import Core
from armplan_compiler.errors import BoardError

from .base import COMMAND_SECONDS, Completed, Process, Transport

QEMU = {"armv7": "qemu-arm", "aarch64": "qemu-aarch64"}
CHUNK_BYTES = 1 << 18


class LocalTransport(Transport):
    name = "this machine"
    has_processes = True

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="armplan-")

    def execute(self, script: str, seconds: float) -> Completed:
        with subprocess.Popen(
            _shell(script),
            cwd=self._folder.name,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as shell:
            try:
                output, errors = shell.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                raise self.timeout_error(seconds) from None
            finally:
                if shell.returncode is None:
                    os.killpg(shell.pid, signal.SIGKILL)
        return Completed(shell.returncode, output, errors)

    def start(self, script: str) -> Process:
        return _LocalProcess(self, script, self._folder.name)

    def send(self, path: str, data: bytes) -> None:
        try:
            Path(self._folder.name, path).write_bytes(data)
        except OSError as error:
            raise BoardError(f"cannot write to {self._folder.name}: {error.strerror}") from None

    def fetch(self, path: str) -> bytes:
        return Path(self._folder.name, path).read_bytes()

    def close(self) -> None:
        self._folder.cleanup()


class EmulatedTransport(LocalTransport):
    def __init__(self, core: Core) -> None:
        wanted = QEMU[core.architecture]
        program = shutil.which(wanted) or shutil.which(f"{wanted}-static")
        if program is None:
            raise BoardError(
                f"--emulate needs {wanted}, which is not on the PATH. Install it (on Debian and Ubuntu: "
                "sudo apt install qemu-user), or use --board local."
            )
        super().__init__()
        self.name = f"an emulated {core.name}"
        self.emulator = (str(Path(program).absolute()), "-cpu", core.qemu_cpu)


class _LocalProcess(Process):
    """It talks through sockets rather than pipes, since they have timeouts, and can be ended during a write."""

    def __init__(self, transport: Transport, script: str, folder: str) -> None:
        self._transport = transport
        self._errors = TemporaryFile()  # noqa: SIM115
        (self._input, stdin), (self._output, stdout) = socket.socketpair(), socket.socketpair()
        with stdin, stdout:
            self._shell = subprocess.Popen(
                _shell(script),
                cwd=folder,
                stdin=stdin.fileno(),
                stdout=stdout.fileno(),
                stderr=self._errors,
                start_new_session=True,
            )

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            self._input.sendall(data)

    def read(self, seconds: float) -> bytes:
        self._output.settimeout(seconds)
        try:
            return self._output.recv(CHUNK_BYTES)
        except TimeoutError:
            raise self._transport.timeout_error(seconds) from None

    def finish(self) -> Completed:
        self._input.shutdown(socket.SHUT_WR)
        output = b"".join(iter(lambda: self.read(COMMAND_SECONDS), b""))
        status = self._shell.wait()
        self._errors.seek(0)
        return Completed(status, output.decode(errors="replace"), self._errors.read().decode(errors="replace"))

    def close(self) -> None:
        if self._shell.returncode is None:
            os.killpg(self._shell.pid, signal.SIGKILL)
            self._shell.wait()
        for file in self._input, self._output, self._errors:
            file.close()


def _shell(script: str) -> list[str]:
    return ["sh", "-c", f"ulimit -c 0\n{script}\nexit $?"]
