"""Runs a script as root on a board, once the user has agreed."""

from contextlib import closing
from dataclasses import dataclass
from shlex import join

from armplan_compiler.errors import BoardError, UsageError

from ..listener import Listener
from ..transports.base import COMMAND_SECONDS, Completed, Transport

WAY_TO_ROOT = """
    if [ "$(id -u)" = 0 ]; then echo login
    elif ! command -v sudo > /dev/null; then echo none
    elif sudo -n sh -c :; then echo sudo
    else echo password; fi
"""


@dataclass(frozen=True)
class Root:
    transport: Transport
    listener: Listener
    is_allowed: bool
    """The user has agreed beforehand."""

    def run(self, purpose: str, script: str, other_way: str) -> None:
        """`other_way` is a clause that says how to do without."""
        board = self.transport.name
        if not (self.is_allowed or self.listener.confirm(f"Use root on {board} to {purpose}?")):
            raise UsageError(f"it takes root to {purpose}, so nothing was changed. Give --yes, or {other_way}.")
        shell = join(["sh", "-c", f"exec < /dev/null; set -e; umask 022\n{script}\nsync"])
        match self.transport.check_output("look for sudo", WAY_TO_ROOT).strip():
            case "login":
                done = self.transport.execute(shell, COMMAND_SECONDS)
            case "sudo":
                done = self.transport.execute(f"sudo -n {shell}", COMMAND_SECONDS)
            case "password":
                done = self._with_password(shell, other_way)
            case _:
                raise BoardError(f"{board} has no sudo. Log in as root, or {other_way}.")
        if done.status:
            raise BoardError(f"cannot {purpose} on {board}: {done.errors.strip()}\nCorrect that, or {other_way}.")

    def _with_password(self, shell: str, other_way: str) -> Completed:
        """The password goes to sudo's input. In a script it would show in `ps`, and a console would store it."""
        board = self.transport.name
        password = self.listener.ask_secret(f"Password for sudo on {board}") if self.transport.has_processes else None
        if password is None:
            raise BoardError(
                f"sudo on {board} wants a password, which is asked for only in a terminal and sent only over SSH. "
                f"Log in as root, or {other_way}."
            )
        with closing(self.transport.start(f"sudo -S -p '' {shell}")) as process:
            process.write(f"{password}\n".encode(errors="surrogateescape"))
            return process.finish()
