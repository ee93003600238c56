"""One model's versions on a board.

FOLDER/NAME/work-ID/     one command's uploads and data, removed when the command ends
FOLDER/NAME/version-ID/  a bundle, which gets this name once it is verified, and never changes
    .sums                the SHA-256 of each of its files
    .previous            a link to the version that it replaced
FOLDER/NAME/current      a link to the deployed version, replaced in one rename
FOLDER/NAME/previous     a link to current/.previous, so that the same rename moves it too
FOLDER/NAME/layout-N     marks a later layout; this one is version 1, and has no marker

There is no lock to go stale. A version is deleted only if no link leads to it and no work-ID is making it.
"""

import hashlib
import os
import re
import secrets
import socket
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath
from shlex import join, quote
from typing import NamedTuple

from armplan_compiler.errors import BoardError

from ..board.folder import display_path
from ..transports.base import Transport

SUMS = ".sums"
LAYOUT = 1
LAYOUT_MARKER = re.compile(r"layout-([0-9]{1,9})")
ABANDONED_SECONDS = 7 * 24 * 3600
WORK = re.compile(r"work-(?P<began>\d+)-(?P<machine>\w+)-(?P<process>\d{1,9})-\w+")
VERSION = re.compile(r"version-\d+-")
THIS_MACHINE = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]

_in_progress: set[str] = set()


class StoredVersion(NamedTuple):
    folder: str | None
    """None if the link leads nowhere."""

    sums: dict[str, str]
    """What its files should be. Empty if that list is lost or damaged."""


class VersionStore:
    def __init__(self, transport: Transport, folder: str, name: str) -> None:
        self.transport = transport
        self.folder, self.name = folder, folder_name(name)
        self.home = f"{folder}/{self.name}"
        self.current = f"{self.home}/current"

    def check_output(self, purpose: str, script: str) -> str:
        """Runs a script in the model's folder, and stops at the first failure."""
        return self.transport.check_output(purpose, f"set -e; cd {quote(self.home)}\n{script}")

    def absolute_current(self) -> str:
        """The path of the current version, valid for any user and working folder."""
        return str(PurePosixPath(self.transport.check_output("run pwd", "pwd").removesuffix("\n"), self.current))

    @contextmanager
    def work_folder(self) -> Iterator[tuple[str, list[str]]]:
        """Yields a new folder with an empty `bundle` in it, and the folders that interrupted commands left."""
        # Boards often have no clock, so the time is this machine's.
        work = f"work-{int(time.time())}-{THIS_MACHINE}-{os.getpid()}-{secrets.token_hex(3)}"
        home, bundle = quote(self.home), quote(f"{self.home}/{work}/bundle")
        _in_progress.add(work)
        try:
            # The second try is for a command that, on ending, removed the empty folders meanwhile.
            script = f"{{ mkdir -p {bundle} 2> /dev/null || mkdir -p {bundle}; }} && ls {home}"
            entries = self.transport.check_output(f"make the folder {display_path(self.home)}", script).split()
            self._check_layout_markers(entries)
            yield work, list(filter(_is_abandoned, entries))
        finally:
            _in_progress.discard(work)
            with suppress(BoardError):  # a lost connection has its own message
                self.transport.check_output("clean up", f"rm -rf {home}/{work}; {self.prune}")

    def check_layout(self) -> None:
        self._check_layout_markers(self.check_output("list the versions", "ls").split())

    def _check_layout_markers(self, entries: Iterable[str]) -> None:
        layout = max((int(mark[1]) for mark in map(LAYOUT_MARKER.fullmatch, entries) if mark), default=1)
        if layout > LAYOUT:
            raise BoardError(
                f"{display_path(self.home)} on {self.transport.name} has layout version {layout}, and this armplan "
                f"reads version {LAYOUT}, so it was left alone. Upgrade armplan, or give another --folder."
            )

    @property
    def prune(self) -> str:
        """A script that removes the model's folder, and the one above, if they are empty."""
        return f"{join(['rmdir', self.home, self.folder])} 2> /dev/null; true"

    def link(self, source: str, folder: str, paths: Collection[str]) -> bool:
        """Hard-links those of the files that the source has, and makes their folders. False if there is no source."""
        folders = join(sorted({folder, *(f"{folder}/{path}".rpartition("/")[0] for path in paths)}))
        each = f'for f in {join(paths)}; do ln {source}/"$f" {folder}/"$f" 2> /dev/null || true; done'
        return bool(
            self.check_output("reuse files", f"mkdir -p {folders}; [ -d {source} ] || exit 0; {each}; echo linked")
        )

    def sums(self, folder: str, paths: Iterable[str]) -> dict[str, str]:
        """The SHA-256 of each of these files that exists."""
        script = f"sha256sum /dev/null > /dev/null; cd {folder} || exit 0; {join(['sha256sum', *paths])} || true"
        return parse_sums(self.check_output("run sha256sum", script))

    def read_version(self, link: str) -> StoredVersion | None:
        """The version is then used by its real name, since another command may move the link at any time."""
        # `previous` is a link even when there is no such version, so the link behind it tells whether one was lost.
        own_link = "current/.previous" if link == "previous" else link
        script = f"""
            cd {link} 2> /dev/null || {{ [ ! -L {own_link} ] || echo -; exit 0; }}
            place=$(pwd -P); echo "${{place##*/}}"; cat {SUMS} || true
        """
        folder, _, listing = self.check_output(f"read the {link} version", _unindented(script)).partition("\n")
        if folder == "-":
            return StoredVersion(None, {})
        sums = parse_sums(listing)
        return StoredVersion(folder, sums if format_sums(sums) == listing else {}) if VERSION.match(folder) else None

    def damaged_files(self, folder: str, sums: Mapping[str, str]) -> tuple[str, ...]:
        if not sums:
            return (SUMS,)
        found = self.sums(quote(folder), sums)
        return tuple(path for path, digest in sums.items() if found.get(path) != digest)

    def switch_to(self, work: str, sums: Mapping[str, str]) -> None:
        """Makes the folder's bundle the current version. It may be cut short at any point.

        The version that it replaces becomes the previous one only if it verifies.
        """
        self.check_output("list the files", f"printf %s {quote(format_sums(sums))} > {work}/bundle/{SUMS}")
        version, replaced = work.replace("work-", "version-"), self.read_version("current")
        is_damaged = replaced and replaced.folder and self.damaged_files(replaced.folder, replaced.sums)
        damaged = replaced.folder if replaced and is_damaged else None
        # `ln -sfn` leaves a moment with no link, and BusyBox's mv may lack -T; moving into a folder needs neither.
        script = f"""
            leads_to() {{ (cd $1 2> /dev/null && place=$(pwd -P) && echo "${{place##*/}}") || true; }}
            old=$(leads_to current)
            if [ -L current ] && [ ! "$old" ]; then
                for v in version-*; do [ ! -d "$v" ] || [ -d "work-${{v#version-}}" ] || old=$v; done
            fi
            [ "$old" != {quote(damaged or "-")} ] || old=$(leads_to previous)
            if [ "$old" ]; then
                ln -s "../$old" {work}/bundle/.previous
                ln -s current/.previous {work}/previous; mv -f {work}/previous .
            fi
            ln -s {version} {work}/current
            mv {work}/bundle {version}
            sync
            mv -f {work}/current .
            sync
            for v in version-*; do
                [ ! -d "work-${{v#version-}}" ] || continue
                [ "$v" = "$(leads_to current)" ] || [ "$v" = "$(leads_to previous)" ] || rm -rf "$v" || true
            done
        """
        self.check_output("switch to the new version", _unindented(script))


def folder_name(name: str) -> str:
    """A folder name that is safe in any shell, and differs for different model names."""
    plain = re.sub(r"^[.-]|[^A-Za-z0-9._-]+", "_", name)
    return name if name and plain == name else f"{plain}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:6]}"


def parse_sums(text: str) -> dict[str, str]:
    return {path: digest for digest, path in re.findall(r"^([0-9a-f]{64})  (.+)$", text, re.MULTILINE)}


def format_sums(sums: Mapping[str, str]) -> str:
    return "".join(f"{digest}  {path}\n" for path, digest in sums.items())


def _unindented(script: str) -> str:
    return re.sub(r"\n +", "\n", script)


def _is_abandoned(entry: str) -> bool:
    work = WORK.fullmatch(entry)
    if work is None or entry in _in_progress:
        return False
    if time.time() - int(work["began"]) > ABANDONED_SECONDS:
        return True
    return work["machine"] == THIS_MACHINE and not _is_another_process(int(work["process"]))


def _is_another_process(process: int) -> bool:
    with suppress(PermissionError):
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return False
    return process != os.getpid()
