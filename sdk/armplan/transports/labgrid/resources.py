"""Chooses which of a place's resources leads to the board's shell, and finds its address."""

import asyncio
import os
import time

from labgrid.driver import ExecutionError
from labgrid.remote.common import ResourceEntry
from labgrid.resource import NetworkSerialPort
from labgrid.util.proxy import proxymanager

from armplan_compiler.errors import BoardError, UsageError

from .coordinator import Coordinator, tunnel_error
from .messages import NetworkService, SerialPort

SERVICE, SERIAL_PORT = "NetworkService", "NetworkSerialPort"
READY_SECONDS = 5.0
POLL_SECONDS = 0.1


async def reach(coordinator: Coordinator, place: str, wanted: str | None) -> NetworkService | SerialPort:
    """An exporter tells a serial port's TCP port only once it has started to serve it."""
    deadline = time.monotonic() + READY_SECONDS
    while True:
        name, resource = _choose(place, coordinator.resources(place), wanted)
        if resource.cls == SERVICE:
            return _network_service(place, resource)
        if resource.avail and resource.args.get("port"):
            return _serial_port(place, resource)
        if time.monotonic() > deadline:
            raise BoardError(f"the serial port {name} of {place} is not available. Check its cable and its exporter.")
        await asyncio.sleep(POLL_SECONDS)


def _choose(place: str, resources: list[tuple[str, ResourceEntry]], wanted: str | None) -> tuple[str, ResourceEntry]:
    usable = [(name, resource) for name, resource in resources if resource.cls in (SERVICE, SERIAL_PORT)]
    if not usable:
        raise BoardError(
            f"{place} has neither a {SERVICE} nor a serial port. Check that its exporter is running, and its matches "
            f"in `labgrid-client -p {place} show`."
        )
    kind = wanted or (SERVICE if any(resource.cls == SERVICE for _, resource in usable) else SERIAL_PORT)
    fitting = [(name, resource) for name, resource in usable if kind in (name, resource.cls)]
    fitting = [(name, resource) for name, resource in fitting if name == "default"] or fitting
    if len(fitting) != 1:
        choices = ", ".join(f"{name} ({resource.cls})" for name, resource in usable)
        problem = "more than one" if fitting else "no"
        raise UsageError(f"{place} has {problem} {kind}. Give --resource one of these names: {choices}.")
    return fitting[0]


def _network_service(place: str, resource: ResourceEntry) -> NetworkService:
    args, extra = resource.args, resource.extra
    host = args["address"]
    if "%" in host:
        raise BoardError(
            f"the address {host} of {place} is bound to an interface of its exporter, which armplan cannot use. "
            f"Give --resource {SERIAL_PORT}, or export an address without %."
        )
    # This is labgrid's own rule for when an exporter is reached through SSH, and through which host.
    proxy = os.environ.get("LG_PROXY")
    jump_host = (extra.get("proxy") or proxy) if proxy or extra.get("proxy_required") else None
    address = f"{_bracketed(host)}:{args.get('port', 22)}"
    return NetworkService(args["username"], args.get("password"), address, jump_host)


def _serial_port(place: str, resource: ResourceEntry) -> SerialPort:
    port = NetworkSerialPort(None, None, **resource.args)
    port.extra = resource.extra
    try:
        host, number = proxymanager.get_host_and_port(port)
    except ExecutionError as error:
        raise tunnel_error(f"the serial port of {place}", error) from None
    address = f"{_bracketed(host)}:{number}"
    # ser2net does not confirm changes to the modem lines of a port that has none.
    url = f"socket://{address}" if port.protocol == "raw" else f"rfc2217://{address}?ign_set_control"
    return SerialPort(url, port.speed)


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host
