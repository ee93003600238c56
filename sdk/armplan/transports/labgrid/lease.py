"""A command's turn on a place, kept by a holder process.

The holder releases the place when its socket closes, so even a command that is killed leaves nothing acquired. It also
keeps gRPC's threads and labgrid's event loop, logging and exception hook out of the caller's process.
"""

import os
import subprocess
import sys
import weakref
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from tempfile import TemporaryFile
from typing import IO

from armplan_compiler.bundle.toolchain import cache_folder
from armplan_compiler.errors import ArmplanError, BoardError, UsageError

from ...listener import Listener
from .messages import Farewell, Grant, Request, Step


def request_for(place: str, coordinator: str | None, resource: str | None, wait_seconds: float) -> Request:
    """`place` is [user@]name, or [user@]key=value,key=value."""
    wanted = place.rpartition("@")[2].strip()
    pairs = [[word.strip() for word in tag.split("=")] for tag in wanted.split(",")] if "=" in wanted else []
    if not wanted or any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise UsageError(f"--place takes a place's name, or tags such as board=zynq,site=lab, not {place!r}")
    tags = {pair[0]: pair[1] for pair in pairs}
    if len(tags) < len(pairs):
        raise UsageError(f"--place {wanted} gives a tag twice; keep one")
    if not wait_seconds >= 0:
        raise UsageError(f"--wait must be 0 seconds or more, not {wait_seconds}")
    if not (coordinator := (coordinator or os.environ.get("LG_COORDINATOR", "")).strip()):
        raise UsageError("--place needs labgrid's coordinator: give --coordinator HOST[:PORT], or set LG_COORDINATOR")
    if find_spec("labgrid") is None:
        raise UsageError("--place needs labgrid, an optional extra. Install it with `pip install labgrid~=26.0`.")
    return Request(coordinator, wanted, tags, resource, wait_seconds, cache_folder() / "places")


class Lease:
    """Making one waits for the place."""

    def __init__(self, request: Request, listener: Listener) -> None:
        self._request = request
        listener.step(f"Asking {request.coordinator} for {request.place}")
        link, holders_link = Pipe()
        log = TemporaryFile()  # noqa: SIM115
        with holders_link:
            # In a session of its own, it outlives the signals that end the command's process group.
            holder = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.holder"],
                stdin=holders_link.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        # This also runs when Python exits, for the threads that Ctrl-C leaves behind.
        self._end = weakref.finalize(self, _end, holder, link, log, listener)
        try:
            link.send(request)
            self.grant = _wait_for_grant(link, log, listener)
            if self.grant.was_held:
                listener.notice(f"you already hold {self.grant.place}, and it stays held")
        except BaseException:
            self.close()
            raise

    def serves(self, request: Request) -> bool:
        return self._end.alive and request == self._request

    def close(self) -> None:
        self._end()


def _wait_for_grant(link: Connection, log: IO[bytes], listener: Listener) -> Grant:
    while True:
        try:
            message = link.recv()
        except (EOFError, ConnectionError):
            log.seek(0)
            cause = log.read().decode(errors="replace").strip().rpartition("\n")[2] or "it was stopped"
            raise BoardError(f"labgrid's client failed: {cause}\nCheck that `labgrid-client places` works.") from None
        match message:
            case Step(text):
                listener.step(text)
            case Grant():
                return message
            case ArmplanError():
                raise message


def _end(holder: subprocess.Popen[bytes], link: Connection, log: IO[bytes], listener: Listener) -> None:
    """It signals the holder, since a forked process may keep the socket open."""
    with link, log:
        holder.terminate()
        holder.wait()
        with suppress(EOFError, OSError):
            while link.poll():
                if isinstance(message := link.recv(), Farewell):
                    listener.warn(message.warning)
