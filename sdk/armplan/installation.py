"""A bundle's files on the board.

armplan/NAME/work-ID/     one command's uploads and data, removed when it ends
armplan/NAME/version-ID/  a bundle, which gets this name once every file is verified and its results are checked
armplan/NAME/current      a link to the deployed version, replaced in one rename
armplan/NAME/previous     a link to the version before
"""

import hashlib
import io
import re
import secrets
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from shlex import join, quote

from armplan_compiler.errors import BoardError
from armplan_runtime.manifest import RUNNER

from .listener import Listener
from .transports.base import Transport

ROOT = "armplan"


class Installation:
    """Nothing that is already deployed changes until `switch_in`."""

    def __init__(self, transport: Transport, name: str, files: Mapping[str, bytes]) -> None:
        stamp = secrets.token_hex(4)
        self._transport = transport
        self._files = files
        self._sums = {path: hashlib.sha256(data).hexdigest() for path, data in sorted(files.items())}
        self._home = f"{ROOT}/{re.sub(r'[^A-Za-z0-9_-]+', '_', name) or 'model'}"
        self._version = f"version-{stamp}"
        self.work = f"{self._home}/work-{stamp}"
        self.folder = f"{self.work}/bundle"

    @property
    def current(self) -> str:
        return f"{self._home}/current"

    @contextmanager
    def staged(self, listener: Listener) -> Iterator[None]:
        """Within the block, `folder` holds the verified files."""
        self._transport.chore(f"make the folder {self._home}", join(["mkdir", "-p", self.work]))
        try:
            if self._damaged(self.current):
                self._upload(listener)
            else:
                self.folder = self.current
            yield
        finally:
            with suppress(BoardError):  # a lost connection has its own message
                self._transport.chore("clean up", f"rm -rf {self.work}; rmdir {self._home} {ROOT}; true")

    def switch_in(self) -> None:
        """Makes this the current version. The one before stays, for a program that is still using it."""
        if self.folder == self.current:
            return
        # `ln -sfn` leaves a moment with no link, and BusyBox's mv may lack -T; moving into a folder needs neither.
        script = f"""
            set -e
            version_at() {{ (cd "$1" 2>/dev/null && place=$(pwd -P) && echo "${{place##*/}}") || true; }}
            link() {{ ln -s "$2" {self.work}/$1; mv -f {self.work}/$1 {self._home}/; }}
            old=$(version_at {self.current})
            older=$(version_at {self._home}/previous)
            mv {self.folder} {self._home}/{self._version}
            sync
            [ -z "$old" ] || link previous "$old"
            link current {self._version}
            case "$older" in "$old") ;; version-*) rm -rf "{self._home}/$older" ;; esac
            sync
        """
        self._transport.chore("switch to the new version", script)
        self.folder = self.current

    def _upload(self, listener: Listener) -> None:
        archive = _archive(self._files)
        listener.step(f"Sending {len(archive) / 1e6:.1f} MB to {self._transport.name}")
        self._transport.send(f"{self.folder}.tar", archive)
        self._transport.chore("unpack the bundle", f"cd {self.work} && tar xf bundle.tar && rm bundle.tar")
        if damaged := self._damaged(self.folder):
            raise BoardError(
                f"{', '.join(damaged)} arrived damaged on {self._transport.name}, so nothing was replaced. "
                "Check the board's storage and free space, then retry."
            )

    def _damaged(self, folder: str) -> list[str]:
        """The files that are absent from the folder, or differ."""
        script = f"sha256sum /dev/null && {{ cd {quote(folder)} && {join(['sha256sum', *self._sums])}; true; }}"
        lines = self._transport.chore("run sha256sum", script).splitlines()
        return [path for path, digest in self._sums.items() if f"{digest}  {path}" not in lines]


def _archive(files: Mapping[str, bytes]) -> bytes:
    """Dated 1970, which is never in the future of a board without a clock."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(f"bundle/{path}")
            member.size, member.mode = len(data), 0o755 if path == RUNNER else 0o644
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
