"""Where a plan runs: on this machine, under QEMU, or on a board over SSH or its console."""

from dataclasses import dataclass
from pathlib import Path

from armplan_boards import Board, Core
from armplan_compiler.errors import UsageError

from ..listener import Listener
from .base import Transport
from .console.transport import SerialTransport
from .local import EmulatedTransport, LocalTransport


@dataclass(frozen=True)
class Target:
    """With no `host`, `serial` or `emulate`, this machine."""

    host: str | None = None
    """[user@]host[:port], or an alias from ~/.ssh/config."""

    identity: Path | str | None = None
    accept_host_key: bool = False
    """Trust and record the key of a host that is new."""

    emulate: bool = False
    timeout: float = 600.0
    """The seconds that one inference may take, with the loading of the model."""

    serial: str | None = None
    """[user@]device, for the board's console."""

    baud: int | None = None
    """By default, the one in the board's profile."""

    folder: str | None = None
    """Where on the board to keep models. By default ~/armplan, or the next place that programs can run from."""

    replace_host_key: bool = False
    """Trust and record the host's key even if it has changed."""

    legacy_ssh: bool = False
    """Allow ssh-rsa, which signs with SHA-1."""

    @property
    def is_remote(self) -> bool:
        return self.host is not None or self.serial is not None

    def check(self, board_name: str, core: Core) -> None:
        given = {"--host": self.host is not None, "--serial": self.serial is not None, "--emulate": self.emulate}
        if len(flags := [flag for flag in given if given[flag]]) > 1:
            raise UsageError(f"{flags[0]} and {flags[1]} are two different targets; give one of them")
        if core.architecture == "native" and self.emulate:
            raise UsageError(f"{board_name} is this machine and needs no --emulate; leave it out, or name an ARM board")
        if core.architecture != "native" and not flags:
            raise UsageError(
                f"say where the {board_name} is: --host [user@]host[:port], --serial DEVICE, or --emulate to use QEMU"
            )

    def connect(self, core: Core, listener: Listener, usual_baud: int = Board.baud) -> Transport:
        if self.serial is not None:
            return SerialTransport(self.serial, usual_baud if self.baud is None else self.baud, self.timeout, listener)
        if self.host is None:
            return EmulatedTransport(core) if self.emulate else LocalTransport()
        from .ssh import config, transport  # paramiko is slow to import

        trust = config.Trust(self.accept_host_key, self.replace_host_key, self.legacy_ssh)
        identity = None if self.identity is None else Path(self.identity).expanduser()
        return transport.SshTransport(config.resolve(self.host, identity, trust), self.timeout, listener)
