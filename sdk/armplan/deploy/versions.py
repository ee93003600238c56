"""What is deployed on a board: list it, go back a version, or remove it."""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from shlex import quote

from armplan_compiler.errors import BoardError

from ..board.folder import shown
from ..transports.base import Transport
from .version_store import SUMS, Shelf, folder_name, parse_sums


@dataclass(frozen=True)
class Version:
    id: str
    """From the files' contents, so one bundle has the same id on every board."""

    since: str
    """When it was switched in, by the clock of the machine that did so."""

    damaged: tuple[str, ...]
    """The files that are lost or changed."""


@dataclass(frozen=True)
class Deployed:
    name: str
    folder: str
    current: Version
    previous: Version | None


@dataclass(frozen=True)
class Status:
    target: str
    models: tuple[Deployed, ...]


@dataclass(frozen=True)
class Removal:
    target: str
    folder: str


def status(transport: Transport, folder: str, name: str | None) -> Status:
    names = _names(transport, folder, f"current/{SUMS}")
    wanted = names if name is None else [_choose(transport, folder, names, name)]
    return Status(transport.name, tuple(_deployed(_shelf(transport, folder, each)) for each in wanted))


def rollback(transport: Transport, folder: str, name: str | None) -> Status:
    """Deploys the previous version anew, from the board's own copy. A second rollback undoes the first."""
    names = _names(transport, folder, f"current/{SUMS}")
    shelf = _shelf(transport, folder, _choose(transport, folder, names, name))
    # By its own name: another command may move the link between one file and the next.
    previous, sums = _record(shelf, "previous")
    if not sums:
        raise BoardError(f"{transport.name} has only one version of {shelf.name}, so there is none to go back to.")
    with shelf.workplace() as (work, _):
        shelf.link(quote(previous), f"{work}/bundle", [*sums, SUMS])
        if damaged := _damaged(shelf, f"{work}/bundle", sums):
            raise BoardError(
                f"the previous version of {shelf.name} on {transport.name} is damaged ({', '.join(damaged)}), "
                "so the current one stays. Deploy the older model again."
            )
        shelf.switch_to(work)
    return Status(transport.name, (_deployed(shelf),))


def remove(transport: Transport, folder: str, name: str) -> Removal:
    """Deletes every version, and any interrupted upload. Files that the user put beside them stay."""
    names = _names(transport, folder, "version-*", "work-*")
    shelf = _shelf(transport, folder, _choose(transport, folder, names, name))
    shelf.chore(f"remove {shelf.name}", "rm -f current previous; rm -rf work-* version-*")
    transport.chore("clean up", shelf.prune)
    return Removal(transport.name, shelf.home)


def _names(transport: Transport, folder: str, *patterns: str) -> list[str]:
    """Of the models whose folders hold a match, or have a layout in which we could not tell."""
    paths = " ".join(f"./*/{pattern}" for pattern in (*patterns, "layout-[0-9]*"))
    script = f"cd {quote(folder)} && ls -d {paths}; true"
    return sorted(set(re.findall(r"^\./([^/\n]+)/", transport.chore("list the models", script), re.MULTILINE)))


def _shelf(transport: Transport, folder: str, name: str) -> Shelf:
    shelf = Shelf(transport, folder, name)
    shelf.check_layout()
    return shelf


def _choose(transport: Transport, folder: str, names: list[str], name: str | None) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if name is not None and folder_name(name) in names:
        return folder_name(name)
    place = f"in {shown(folder)} on {transport.name}"
    if not names:
        raise BoardError(f"nothing is deployed {place}. If you deployed with --folder, give it here too.")
    problem = "several models are" if name is None else f"{name} is not"
    raise BoardError(f"{problem} deployed {place}. Name one of: {', '.join(names)}.")


def _deployed(shelf: Shelf) -> Deployed:
    current = _version(shelf, "current")
    if current is None:
        raise BoardError(f"{shown(shelf.current)}/{SUMS} on {shelf.transport.name} is damaged. Deploy the model again.")
    return Deployed(shelf.name, shelf.current, current, _version(shelf, "previous"))


def _version(shelf: Shelf, link: str) -> Version | None:
    folder, sums = _record(shelf, link)
    if not sums:
        return None
    since = datetime.fromtimestamp(int(folder.split("-")[1]), UTC).isoformat()
    return Version(hashlib.sha256(repr(sums).encode()).hexdigest()[:12], since, _damaged(shelf, folder, sums))


def _record(shelf: Shelf, link: str) -> tuple[str, dict[str, str]]:
    """The folder that the link leads to, and what its files should be."""
    script = f'cd {link} 2> /dev/null || exit 0; place=$(pwd -P); echo "${{place##*/}}"; cat {SUMS} || true'
    folder, _, listing = shelf.chore(f"read the {link} version", script).partition("\n")
    return folder, parse_sums(listing)


def _damaged(shelf: Shelf, folder: str, sums: dict[str, str]) -> tuple[str, ...]:
    found = shelf.sums(quote(folder), sums)
    return tuple(path for path, digest in sums.items() if found.get(path) != digest)
