"""What is deployed on a board: list it, go back a version, or remove it."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from shlex import join, quote

from armplan_compiler.errors import BoardError
from armplan_runtime.manifest import MANIFEST

from ..board.folder import display_path
from ..board.root import Root
from ..transports.base import Transport
from .services import Service, find_services, remove_service, require_same_inputs
from .version_store import SUMS, VersionStore, folder_name

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Version:
    id: str
    """It is a hash of the files' contents, so one bundle has the same id on every board."""

    since: str
    """When it became the current version, by the clock of the machine that did so."""

    damaged: tuple[str, ...]
    """The files that are lost or changed."""

    backend: str | None = None
    """None where the damage hides it."""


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
    remedies: tuple[str, ...] = ()
    """What to do about each damaged model."""

    exit_status: int = 0


@dataclass(frozen=True)
class Removal:
    target: str
    folder: str
    service: str | None = None
    """The file of the model's service, which went with it."""


def open_deployed(transport: Transport, folder: str, name: str | None) -> VersionStore:
    """The name may be left out where only one model is deployed."""
    names = _names(transport, folder, "current")
    return _open_store(transport, folder, _choose(transport, folder, names, name))


def status(transport: Transport, folder: str, name: str | None) -> Status:
    names = _names(transport, folder, "current")
    wanted = names if name is None else [_choose(transport, folder, names, name)]
    stores = [_open_store(transport, folder, each) for each in wanted]
    return _status(stores, transport.name, find_services(transport, folder, name))


def rollback(transport: Transport, folder: str, name: str | None) -> Status:
    """Deploys the previous version anew, from the board's own copy. A second rollback undoes the first."""
    store = open_deployed(transport, folder, name)
    previous, sums = store.read_version("previous") or (None, {})
    if previous is None:
        raise BoardError(f"{transport.name} has only one version of {store.name}, so there is none to go back to.")
    with store.work_folder() as (work, _):
        store.link(quote(previous), f"{work}/bundle", sums)
        if damaged := store.damaged_files(f"{work}/bundle", sums):
            raise BoardError(
                f"the previous version of {store.name} on {transport.name} is damaged ({', '.join(damaged)}), "
                "so the current one stays. Deploy the older model again."
            )
        require_same_inputs(store, lambda: store.check_output("read its plan", f"cat {work}/bundle/{MANIFEST}"))
        store.switch_to(work, sums)
    return _status([store], transport.name, find_services(transport, folder, store.name))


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


def _status(stores: Iterable[VersionStore], target: str, services: tuple[Service, ...]) -> Status:
    models = tuple(
        Deployed(store.name, store.current, current, _version(store, "previous"))
        for store in stores
        if (current := _version(store, "current"))
    )
    remedies = tuple(filter(None, map(_remedy, models)))
    return Status(target, models, services, remedies, BoardError.exit_status if remedies else 0)


def _version(store: VersionStore, link: str) -> Version | None:
    if (stored := store.read_version(link)) is None:
        return None
    folder, sums = stored
    if folder is None:
        return Version(UNKNOWN, UNKNOWN, ("the whole folder",))
    since = datetime.fromtimestamp(int(folder.split("-")[1]), UTC).isoformat()
    digest = hashlib.sha256(repr(sums).encode()).hexdigest()[:12] if sums else UNKNOWN
    damaged = store.damaged_files(folder, sums)
    return Version(digest, since, damaged, None if {MANIFEST, SUMS} & {*damaged} else _backend(store, folder))


def _backend(store: VersionStore, folder: str) -> str:
    """The manifest is searched on the board, since a console would take many seconds to bring all of it."""
    program = """match($0, /"backend": *"[a-z]+"/) { print substr($0, RSTART, RLENGTH); exit }"""
    found = store.check_output("read the plan", f"{join(['awk', program, f'{folder}/{MANIFEST}'])} || true")
    return found.split('"')[3] if found else "cpu"


def _remedy(model: Deployed) -> str | None:
    if model.current.damaged:
        or_go_back = ", or go back with `sdk rollback`" * bool(model.previous and not model.previous.damaged)
        return f"The current version of {model.name} is damaged. Deploy it again{or_go_back}."
    if model.previous and model.previous.damaged:
        return (
            f"The previous version of {model.name} is damaged, so there is no rollback. "
            "Deploy a new version, or the older one and then this one again."
        )
    return None
