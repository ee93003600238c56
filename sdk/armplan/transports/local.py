"""This machine standing in for a board, natively or under QEMU, in a folder that lasts until it is closed."""

import os
import shutil
import signal
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from armplan_boards.cores import Core
from armplan_compiler.errors import BoardError

from .base import Completed, Transport

QEMU = {"armv7": "qemu-arm", "aarch64": "qemu-aarch64"}


class LocalTransport(Transport):
    name = "this machine"

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="armplan-")

    def execute(self, script: str, seconds: float) -> Completed:
        with subprocess.Popen(
            ["sh", "-c", f"ulimit -c 0\n{script}\nexit $?"],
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
