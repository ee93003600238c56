"""A pipeline that a board runs from boot, with a model's current version: install it, find it, or remove it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from shlex import join, quote

from armplan_compiler.errors import BoardError, UsageError
from armplan_runtime.manifest import MANIFEST

from ..board.root import Root
from ..listener import Listener
from ..text import format_shape
from ..transports.base import COMMAND_SECONDS, Transport
from .init_systems import INIT_SYSTEMS, RUN_LEVELS, SYSTEMD, InitSystem
from .service_files import RECORD_PREFIX, ServiceSpec
from .version_store import VersionStore, folder_name

SETTLING_SECONDS = 3
"""A pipeline that cannot start has ended by then."""

BY_HAND = "install what --print gives by hand"


@dataclass(frozen=True)
class Service:
    model: str
    file: str
    user: str
    pipeline: str
    state: str
    """running, restarting or stopped."""

    restarts: int
    """Since it was started, for a new version or because the pipeline ended."""

    log: str
    """Where the pipeline's output goes."""


@dataclass(frozen=True)
class ServiceFile:
    file: str
    text: str


@dataclass(frozen=True)
class ServiceRemoval:
    target: str
    file: str


def find_services(transport: Transport, folder: str, name: str | None = None) -> tuple[Service, ...]:
    """Those of the models in this folder, even if a model itself is gone."""
    return tuple(service for _, service in _find(transport, folder, name))


def service_file(store: VersionStore, pipeline: str, listener: Listener) -> ServiceFile:
    spec, init = _spec(store, pipeline), _init_system(store.transport)
    if init is None:
        listener.notice("this is an init script. Have the board run it with `start` at boot, and `stop` at shutdown")
        return ServiceFile(RUN_LEVELS.file(spec.name), RUN_LEVELS.text(spec))
    listener.notice(f"save this as {init.file(spec.name)}, and run as root: {init.start(spec.name)}")
    return ServiceFile(init.file(spec.name), init.text(spec))


def install_service(store: VersionStore, pipeline: str, root: Root) -> None:
    transport = store.transport
    spec, init = _spec(store, pipeline), _init_system(transport)
    if init is None:
        raise BoardError(f"{transport.name} has neither systemd, /etc/rc5.d nor BusyBox's rcS. Please {BY_HAND}.")
    if init is not SYSTEMD and not _succeeds(transport, "command -v setsid"):
        raise BoardError(f"{transport.name} has no setsid, which the init script needs. Add it to the board's BusyBox.")
    file = init.file(spec.name)
    if _succeeds(transport, f"[ -e {file} ]") and not find_services(transport, store.folder, store.name):
        raise BoardError(
            f"{file} on {transport.name} is not the service of this {store.name}, so it was left alone. "
            "Remove it as the user and with the --folder that installed it, or deploy the model under another name."
        )
    pending = f"{file.rpartition('/')[0]}/.{spec.name}"
    script = f"printf %s {quote(init.text(spec))} > {pending}; mv {pending} {file}; {init.start(spec.name)} || exit"
    root.run(f"install and start {file}", script, BY_HAND)
    root.listener.step("Watching the pipeline start")
    transport.check_output("wait", f"sleep {SETTLING_SECONDS}")
    for service in find_services(transport, store.folder, store.name):
        if service.state != "running" or service.restarts:
            root.listener.warn(f"the pipeline ended at once, and will be started again and again. See {service.log}")


def remove_service(transport: Transport, folder: str, name: str, root: Root) -> str | None:
    """Returns its file, or None if the model has no service."""
    file = None
    for init, service in _find(transport, folder, name):
        file, command = service.file, init.remove(f"armplan-{service.model}")
        root.run(f"stop and remove {file}", f"{command} || exit", f"run this there as root: {command}")
    return file


def require_same_inputs(store: VersionStore, read_manifest: Callable[[], str]) -> None:
    """Raw frames do not say what they are, so a version with other inputs would misread the service's pipeline."""
    if not find_services(store.transport, store.folder, store.name):
        return
    old = _inputs_of(store.check_output("read the current version", f"cat current/{MANIFEST} || true"))
    if old not in (None, new := _inputs_of(read_manifest())):
        raise UsageError(
            f"the service of {store.name} on {store.transport.name} feeds a plan that takes {old}, and this version "
            f"takes {new}, so nothing was replaced.\n"
            f"Run `sdk remove {store.name} --service`, repeat this command, and install a pipeline that suits it."
        )


def _inputs_of(manifest: str) -> str | None:
    try:
        inputs = json.loads(manifest)["inputs"]
    except (ValueError, KeyError):
        return None
    return " and ".join(
        f"frames of {json.dumps(entry['frame'])}"
        if "frame" in entry
        else f"{entry['dtype']} {format_shape(entry['shape'])}"
        for entry in inputs
    )


def _spec(store: VersionStore, pipeline: str) -> ServiceSpec:
    if not pipeline.strip() or "\0" in pipeline:
        raise UsageError("--pipeline takes a shell command, such as 'SOURCE | runner stream --json | SINK'")
    syntax = store.transport.execute(join(["sh", "-n", "-c", pipeline]), COMMAND_SECONDS)
    if syntax.status:
        raise UsageError(f"the board's shell cannot read --pipeline: {syntax.errors.strip()}")
    user, _, home = store.transport.check_output("name the user", "id -un && pwd").removesuffix("\n").partition("\n")
    return ServiceSpec(store.name, store.absolute_current(), pipeline, user, home)


def _init_system(transport: Transport) -> InitSystem | None:
    return next((init for init in INIT_SYSTEMS if _succeeds(transport, init.is_in_use)), None)


def _succeeds(transport: Transport, script: str) -> bool:
    return not transport.execute(script, COMMAND_SECONDS).status


def _find(transport: Transport, folder: str, name: str | None) -> list[tuple[InitSystem, Service]]:
    files = " ".join(init.file(f"armplan-{'*' if name is None else folder_name(name)}") for init in INIT_SYSTEMS)
    program = f"/^{RECORD_PREFIX}/ {{ print FILENAME, $0; exit }}"
    script = f'for f in {files}; do [ ! -r "$f" ] || awk {quote(program)} "$f"; done'
    found = []
    for file, record in re.findall(r"^(\S+) (.*)$", transport.check_output("list the services", script), re.MULTILINE):
        spec = ServiceSpec.from_record(record)
        init = spec and next((init for init in INIT_SYSTEMS if init.file(spec.name) == file), None)
        if spec and init and _belongs_to(spec, VersionStore(transport, folder, spec.model)):
            state = init.state_from(transport.execute(init.query(spec.name), COMMAND_SECONDS).output)
            found.append((init, Service(spec.model, file, spec.user, spec.pipeline, *state, init.log(spec.name))))
    return found


def _belongs_to(spec: ServiceSpec, store: VersionStore) -> bool:
    is_same_place = join(["test", spec.current, "-ef", store.current])
    return spec.model == store.name and (
        spec.current == store.absolute_current() or _succeeds(store.transport, is_same_place)
    )
