"""Puts a bundle's files in a board's version store, sending only those that the board lacks."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePosixPath
from shlex import join

from armplan_compiler.bundle.check import FILE_NAME as CHECK
from armplan_compiler.bundle.manifest import Bundle
from armplan_compiler.errors import BoardError
from armplan_runtime.manifest import RUNNER

from ..board.folder import Storage, display_path, free_space
from ..listener import Listener
from ..text import format_size
from ..transports.base import Transport
from .version_store import VersionStore

PUBLIC_HEADERS = ("plan.h", "armplan.h")
BUILD_ONLY = (".c", ".S", ".h")


def deployed_files(bundle: Bundle) -> list[str]:
    """The files that programs on the board run, import or link with. Sources and the user's sample are left out."""
    return [
        str(path)
        for path in map(PurePosixPath, bundle.files)
        if path.name in PUBLIC_HEADERS or not (path.suffix in BUILD_ONLY or path.name in ("Makefile", CHECK))
    ]


class Installation:
    """Nothing that is already deployed changes until `activate`."""

    work: str
    """A temporary folder for the command's own files. It exists within `staged`."""

    folder: str

    def __init__(
        self, transport: Transport, name: str, files: Mapping[str, bytes], storage: Storage | None = None
    ) -> None:
        self._transport = transport
        self._storage = storage or Storage()
        self.store = VersionStore(transport, self._storage.folder, name)
        self._files = files
        self._sums = {path: hashlib.sha256(data).hexdigest() for path, data in sorted(files.items())}
        self._unchanged = False
        self.current = self.store.current
        self.sent: dict[str, int] = {}
        """The size of each file that the board did not have."""

    @contextmanager
    def staged(
        self, listener: Listener, check_upload: Callable[[Mapping[str, int]], None] | None = None
    ) -> Iterator[None]:
        """In the block, `folder` holds the verified files. `check_upload` sees their sizes first, and may raise."""
        with self.store.work_folder() as (work, abandoned):
            self._work, self._staging = work, f"{work}/bundle"
            self.work, self.folder = f"{self.store.home}/{work}", f"{self.store.home}/{self._staging}"
            missing = self._link_from("current", self._sums)
            self._unchanged = not missing
            for source in "previous", *(f"{folder}/bundle" for folder in abandoned):
                missing = missing and self._link_from(source, missing)
            if abandoned:
                self.store.check_output("clear interrupted uploads", join(["rm", "-rf", *abandoned]))
            self.sent = {path: len(self._files[path]) for path in missing}
            if check_upload:
                check_upload(self.sent)
            if missing:
                self._upload(missing, listener)
            if RUNNER in self._files:
                self.store.check_output("mark the runner as a program", f"chmod +x {self._staging}/{RUNNER}")
            yield

    def activate(self) -> None:
        """Makes this the current version. The one before stays, for a rollback and for programs that still use it."""
        current = self.store.read_version("current") if self._unchanged else None
        if not (current and current.sums == self._sums):
            self.store.switch_to(self._work, self._sums)

    def _link_from(self, source: str, paths: Collection[str]) -> list[str]:
        """Takes the files that another version has, as hard links. Returns those that are still missing."""
        if not self.store.link(source, self._staging, paths):
            return list(paths)
        missing = self._differing(paths)
        if missing:  # writing through a link would change the other version
            self.store.check_output("reuse files", f"cd {self._staging}; {join(['rm', '-f', *missing])}")
        return missing

    def _upload(self, paths: Sequence[str], listener: Listener) -> None:
        size = sum(self.sent.values())
        self._check_room(size)
        listener.step(f"Sending {format_size(size)} to {self._transport.name}")
        self._transport.send_all(self.folder, {path: self._files[path] for path in paths})
        if damaged := self._differing(paths):
            raise BoardError(
                f"{', '.join(damaged)} arrived damaged on {self._transport.name}, so nothing was replaced. "
                "Check the board's storage and free space, then retry."
            )

    def _check_room(self, size: int) -> None:
        if self._storage.free_bytes is None or size <= self._storage.free_bytes:
            return
        free, _ = free_space(self._transport, self.work)  # clearing interrupted uploads may have made room
        if free is not None and free < size:
            raise BoardError(
                f"{self._transport.name} has {free / 1e6:.2f} MB free in {display_path(self._storage.folder)}, "
                f"and the new files take {size / 1e6:.2f} MB. Nothing was replaced.\n"
                "Make room (`sdk status` lists the models, `sdk remove` deletes one), or give another --folder."
            )

    def _differing(self, paths: Collection[str]) -> list[str]:
        found = self.store.sums(self._staging, paths)
        return [path for path in paths if found.get(path) != self._sums[path]]
