"""Reports about boards as text."""

from collections.abc import Iterable

from armplan_boards import Board

from ...board.folder import Storage, display_path
from ...board.identify import Findings, core_name
from ...board.probe import Python, System
from ...deploy.services import ServiceFile, ServiceRemoval
from ...deploy.versions import Removal, Status, Version
from ...text import counted, format_size
from .common import as_text, table

UNKNOWN = "unknown"


@as_text.register(list)
def _boards(boards: list[Board]) -> Iterable[str]:
    rows = [(b.name, b.core.name, b.core.architecture, str(b.threads), b.description) for b in boards]
    return table("<<<><", [("board", "core", "code", "threads", "description"), *rows])


@as_text.register
def _findings(report: Findings) -> Iterable[str]:
    system = report.system
    rows = [
        ("board", system.model or UNKNOWN),
        ("kernel", f"{system.kernel_machine}, Linux {system.kernel_release}"),
        ("userland", system.userland + ", soft float" * system.soft_float),
        ("cores", ", ".join(f"{cpus.count} x {core_name(cpus.part)}" for cpus in system.cpus) or UNKNOWN),
        ("features", " ".join(system.features) or UNKNOWN),
        ("page size", f"{system.page_bytes // 1024} KiB" if system.page_bytes else UNKNOWN),
        ("libc", system.libc or UNKNOWN),
        ("memory", _memory(system)),
        ("folder", _storage(system.storage)),
        *(("", reason) for reason in system.storage.passed_over),
        ("Python", _python(system.python)),
        ("OpenCL", ", ".join(system.opencl) or "none"),
    ]
    yield from table("<<", rows)
    if board := report.board:
        yield f"--board auto builds for {board.name}: {board.core.name}, --threads {board.threads}."
    else:
        yield f"No plan can run here: {report.obstacle}"


@as_text.register
def _status(report: Status) -> Iterable[str]:
    rows: list[tuple[str, ...]] = [("model", "link", "version", "since", "backend", "files", "folder")]
    for model in report.models:
        rows.append((model.name, "current", *_version(model.current), display_path(model.folder)))
        if model.previous:
            rows.append(("", "previous", *_version(model.previous), ""))
    yield from table("<" * 7, rows) if report.models else [f"Nothing is deployed on {report.target}."]
    yield from report.remedies
    for service in report.services:
        restarts = f", after {counted(service.restarts, 'restart')}" * bool(service.restarts)
        yield from ("", f"The service of {service.model} is {service.state}{restarts}.")
        facts = [("pipeline", service.pipeline), ("user", service.user), ("file", service.file), ("log", service.log)]
        yield from table("<<", facts)


@as_text.register
def _removal(report: Removal) -> Iterable[str]:
    service = f", and the service {report.service}," if report.service else ""
    yield f"Removed every version in {display_path(report.folder)}{service} from {report.target}."


@as_text.register
def _service_removal(report: ServiceRemoval) -> Iterable[str]:
    yield f"Removed the service {report.file} from {report.target}."


@as_text.register
def _service_file(report: ServiceFile) -> Iterable[str]:
    return report.text.splitlines()


def _version(version: Version) -> tuple[str, ...]:
    files = f"damaged: {', '.join(version.damaged)}" if version.damaged else "intact"
    return version.id, version.since, version.backend or UNKNOWN, files


def _memory(system: System) -> str:
    available = f", {format_size(system.available_memory_bytes)} available" if system.available_memory_bytes else ""
    return format_size(system.memory_bytes) + available if system.memory_bytes else UNKNOWN


def _storage(storage: Storage) -> str:
    free = "" if storage.free_bytes is None else f", {format_size(storage.free_bytes)} free"
    return display_path(storage.folder) + free + ", in RAM" * storage.volatile


def _python(python: Python | None) -> str:
    if python is None:
        return "none"
    return f"{python.version} at {python.path}, {'no ' * (not python.numpy)}NumPy, {'no ' * (not python.cffi)}cffi"
