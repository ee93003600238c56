"""Where a plan runs: on this machine, under QEMU, or on a board over SSH, its console or labgrid."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path

from armplan_boards import Board, Core
from armplan_compiler.errors import UsageError

from ..listener import SILENT, Listener
from .base import Transport
from .console.transport import SerialTransport
from .labgrid.lease import Lease, request_for
from .labgrid.messages import NetworkService, Request
from .labgrid.transport import PlaceTransport
from .local import EmulatedTransport, LocalTransport


@dataclass(frozen=True)
class Target:
    """With no `host`, `serial`, `place` or `emulate`, this machine."""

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

    place: str | None = None
    """[user@]name of a labgrid place, or the tags that one must have, as in "board=zynq,site=lab"."""

    coordinator: str | None = None
    """labgrid's host[:port]. By default $LG_COORDINATOR."""

    wait: float = 600.0
    """The most seconds to wait for the place."""

    resource: str | None = None
    """The name or class of the place's resource to use. By default its NetworkService, or else its serial port."""

    @property
    def name(self) -> str | None:
        """The host, port or place as it was given, which tells several targets apart."""
        return next((name for name in (self.host, self.serial, self.place) if name is not None), None)

    @property
    def is_remote(self) -> bool:
        return self.name is not None

    def check(self, board_name: str, core: Core) -> None:
        names = {"--host": self.host, "--serial": self.serial, "--place": self.place}
        given = {flag: name is not None for flag, name in names.items()} | {"--emulate": self.emulate}
        if len(flags := [flag for flag in given if given[flag]]) > 1:
            raise UsageError(f"{flags[0]} and {flags[1]} are two different targets; give one of them")
        if core.architecture == "native" and self.emulate:
            raise UsageError(f"{board_name} is this machine and needs no --emulate; leave it out, or name an ARM board")
        if core.architecture != "native" and not flags:
            raise UsageError(
                f"say where the {board_name} is: --host [user@]host[:port], --serial DEVICE, --place NAME, "
                "or --emulate to use QEMU"
            )
        if self.place is not None:
            self._request(self.place)

    @contextmanager
    def held(self, listener: Listener = SILENT) -> Iterator[Target]:
        """Keeps one place for all that is done with the target that it yields. Any other target is yielded as it is."""
        if self.place is None:
            yield self
        else:
            with self._leased(self.place, listener) as lease:
                yield _HeldTarget(**{field.name: getattr(self, field.name) for field in fields(Target)}, lease=lease)

    def connect(self, core: Core, listener: Listener, usual_baud: int = Board.baud) -> Transport:
        if self.place is not None:
            with ExitStack() as stack:
                lease = stack.enter_context(self._leased(self.place, listener))
                board = self._connect_to_place(lease, self.place.rpartition("@")[0].strip(), listener)
                return PlaceTransport(lease.grant.place, board, stack.pop_all())
        if self.serial is not None:
            return self._connect_to_console(self.serial, usual_baud, listener)
        if self.host is not None:
            return self._connect_by_ssh(self.host, listener)
        return EmulatedTransport(core) if self.emulate else LocalTransport()

    def _request(self, place: str) -> Request:
        return request_for(place, self.coordinator, self.resource, self.wait)

    def _leased(self, place: str, listener: Listener) -> AbstractContextManager[Lease]:
        return closing(Lease(self._request(place), listener))

    def _connect_to_place(self, lease: Lease, user: str, listener: Listener) -> Transport:
        resource = lease.grant.resource
        if not isinstance(resource, NetworkService):
            return self._connect_to_console(f"{user}@{resource.url}", resource.baud, listener)
        password = resource.password if user in ("", resource.user) else None
        host = f"{user or resource.user}@{resource.address}"
        return self._connect_by_ssh(host, listener, password, resource.jump_host)

    def _connect_to_console(self, address: str, usual_baud: int, listener: Listener) -> Transport:
        return SerialTransport(address, usual_baud if self.baud is None else self.baud, self.timeout, listener)

    def _connect_by_ssh(
        self, host: str, listener: Listener, password: str | None = None, jump_host: str | None = None
    ) -> Transport:
        from .ssh import config, transport  # paramiko is slow to import

        trust = config.Trust(self.accept_host_key, self.replace_host_key, self.legacy_ssh)
        identity = None if self.identity is None else Path(self.identity).expanduser()
        endpoint = config.resolve(host, identity, trust)
        if jump_host:
            endpoint = replace(endpoint, jump=config.resolve(jump_host, None, config.Trust(trust.new_key)))
        return transport.SshTransport(endpoint, self.timeout, listener, password)


@dataclass(frozen=True, kw_only=True)
class _HeldTarget(Target):
    lease: Lease

    def _leased(self, place: str, listener: Listener) -> AbstractContextManager[Lease]:
        return nullcontext(self.lease) if self.lease.serves(self._request(place)) else super()._leased(place, listener)
