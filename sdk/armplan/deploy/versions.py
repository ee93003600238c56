"""What is deployed on a board: list it, go back a version, or remove it."""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from shlex import quote

from armplan_compiler.errors import BoardError
from armplan_runtime.manifest import MANIFEST

from ..board.folder import display_path
from ..board.root import Root
from ..transports.base import Transport
from .services import Service, find_services, remove_service, require_same_inputs
from .version_store import SUMS, VersionStore, folder_name, parse_sums


@dataclass(frozen=True)
class Version:
    id: str
    """It is a hash of the files' contents, so one bundle has the same id on every board."""

    since: str
    """When it became the current version, by the clock of the machine that did so."""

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
    services: tuple[Service, ...] = ()


@dataclass(frozen=True)
class Removal:
    target: str
    folder: str
    service: str | None = None
    """The file of the model's service, which went with it."""


def open_deployed(transport: Transport, folder: str, name: str | None) -> VersionStore:
    """The name may be left out where only one model is deployed."""
    names = _names(transport, folder, f"current/{SUMS}")
    return _open_store(transport, folder, _choose(transport, folder, names, name))


def status(transport: Transport, folder: str, name: str | None) -> Status:
    names = _names(transport, folder, f"current/{SUMS}")
    wanted = names if name is None else [_choose(transport, folder, names, name)]
    models = tuple(_deployed(_open_store(transport, folder, each)) for each in wanted)
    return Status(transport.name, models, find_services(transport, folder, name))


def rollback(transport: Transport, folder: str, name: str | None) -> Status:
    """Deploys the previous version anew, from the board's own copy. A second rollback undoes the first."""
    store = open_deployed(transport, folder, name)
    # The version is used by its real name, since another command may move the link between one file and the next.
    previous, sums = _read_version(store, "previous")
    if not sums:
        raise BoardError(f"{transport.name} has only one version of {store.name}, so there is none to go back to.")
    with store.work_folder() as (work, _):
        store.link(quote(previous), f"{work}/bundle", [*sums, SUMS])
        if damaged := _damaged(store, f"{work}/bundle", sums):
            raise BoardError(
                f"the previous version of {store.name} on {transport.name} is damaged ({', '.join(damaged)}), "
                "so the current one stays. Deploy the older model again."
            )
        require_same_inputs(store, lambda: store.check_output("read its plan", f"cat {work}/bundle/{MANIFEST}"))
        store.switch_to(work)
    return Status(transport.name, (_deployed(store),), find_services(transport, folder, store.name))


def remove(transport: Transport, folder: str, name: str, root: Root) -> Removal:
    """Deletes the service, every version, and any interrupted upload. Files that the user put beside them stay."""
    names = _names(transport, folder, "version-*", "work-*")
    if folder_name(name) not in names and (orphan := remove_service(transport, folder, name, root)):
        return Removal(transport.name, VersionStore(transport, folder, name).home, orphan)
    store = _open_store(transport, folder, _choose(transport, folder, names, name))
    service = remove_service(transport, folder, name, root)
    store.check_output(f"remove {store.name}", "rm -f current previous; rm -rf work-* version-*")
    transport.check_output("clean up", store.prune)
    return Removal(transport.name, store.home, service)


def _names(transport: Transport, folder: str, *patterns: str) -> list[str]:
    """The models whose folders hold a match for a pattern, or have a later layout that cannot be searched."""
    paths = " ".join(f"./*/{pattern}" for pattern in (*patterns, "layout-[0-9]*"))
    script = f"cd {quote(folder)} && ls -d {paths}; true"
    return sorted(set(re.findall(r"^\./([^/\n]+)/", transport.check_output("list the models", script), re.MULTILINE)))


def _open_store(transport: Transport, folder: str, name: str) -> VersionStore:
    store = VersionStore(transport, folder, name)
    store.check_layout()
    return store


def _choose(transport: Transport, folder: str, names: list[str], name: str | None) -> str:
    if name is None and len(names) == 1:
        return names[0]
    if name is not None and folder_name(name) in names:
        return folder_name(name)
    place = f"in {display_path(folder)} on {transport.name}"
    if not names:
        raise BoardError(f"nothing is deployed {place}. If you deployed with --folder, give it here too.")
    problem = "several models are" if name is None else f"{name} is not"
    raise BoardError(f"{problem} deployed {place}. Name one of: {', '.join(names)}.")


def _deployed(store: VersionStore) -> Deployed:
    current = _version(store, "current")
    if current is None:
        raise BoardError(
            f"{display_path(store.current)}/{SUMS} on {store.transport.name} is damaged. Deploy the model again."
        )
    return Deployed(store.name, store.current, current, _version(store, "previous"))


def _version(store: VersionStore, link: str) -> Version | None:
    folder, sums = _read_version(store, link)
    if not sums:
        return None
    since = datetime.fromtimestamp(int(folder.split("-")[1]), UTC).isoformat()
    return Version(hashlib.sha256(repr(sums).encode()).hexdigest()[:12], since, _damaged(store, folder, sums))


def _read_version(store: VersionStore, link: str) -> tuple[str, dict[str, str]]:
    """The folder that the link leads to, and what its files should be."""
    script = f'cd {link} 2> /dev/null || exit 0; place=$(pwd -P); echo "${{place##*/}}"; cat {SUMS} || true'
    folder, _, listing = store.check_output(f"read the {link} version", script).partition("\n")
    return folder, parse_sums(listing)


def _damaged(store: VersionStore, folder: str, sums: dict[str, str]) -> tuple[str, ...]:
    found = store.sums(quote(folder), sums)
    return tuple(path for path, digest in sums.items() if found.get(path) != digest)
