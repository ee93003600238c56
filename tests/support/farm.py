"""A real labgrid coordinator and exporter on loopback, and a client that stands for the farm's other users."""

import asyncio
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from labgrid.remote.client import ClientSession
from labgrid.remote.generated import labgrid_coordinator_pb2 as protocol

SER2NET = shutil.which("ser2net") or shutil.which("/usr/sbin/ser2net")
# The exporter would have ser2net offer the board's shell on every interface.
LOOPBACK_SER2NET = """#!/bin/sh
for word do shift; set -- "$@" "$(printf %s "$word" | sed 's/,tcp,/,tcp,127.0.0.1,/')"; done
exec {} "$@"
"""
WAIT_SECONDS = 60


def wait_until(condition):
    deadline = time.monotonic() + WAIT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


class _Client(ClientSession):
    user = "desk/alice"

    def gethostname(self):
        return self.user.partition("/")[0]

    def getuser(self):
        return self.user.partition("/")[2]


@dataclass(frozen=True)
class Farm:
    address: str

    def call(self, method, caller=_Client.user, **fields):
        """Makes one of the coordinator's calls, as that host/user."""
        request = getattr(protocol, f"{method}Request")(**fields)
        return self._in_session(lambda client: getattr(client.stub, method)(request), caller)

    def holders(self):
        return {place.name: place.acquired for place in self.call("GetPlaces").places if place.acquired}

    def reservations(self):
        return list(self.call("GetReservations").reservations)

    def is_idle(self):
        return not self.holders() and not self.reservations()

    def exported_groups(self):
        async def groups(client):
            return {group for exporter in client.resources.values() for group in exporter}

        return self._in_session(groups)

    def add_place(self, name, *groups, **tags):
        self.call("AddPlace", name=name)
        for group in groups:
            self.call("AddPlaceMatch", placename=name, pattern=f"*/{group}/*")
        self.call("SetPlaceTags", placename=name, tags=tags)

    def _in_session(self, action, user=_Client.user):
        async def perform():
            client = _Client(self.address, asyncio.get_running_loop())
            client.user = user
            await client.start()
            try:
                return await action(client)
            finally:
                await client.stop()
                await client.close()

        return asyncio.run(perform())


@contextmanager
def coordinator(folder):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        address = f"127.0.0.1:{placeholder.getsockname()[1]}"
    with _running(folder, "coordinator", "--listen", address) as log:
        wait_until(lambda: "Coordinator ready" in log.read_text())
        yield Farm(address)


@contextmanager
def exporter(farm, folder, groups, *options):
    """`groups` is the exporter's configuration: for each group, its resources and their parameters."""
    (folder / "exports.yaml").write_text(json.dumps(groups))
    (folder / "ser2net").write_text(LOOPBACK_SER2NET.format(shlex.quote(SER2NET)))
    (folder / "ser2net").chmod(0o755)
    arguments = "--coordinator", farm.address, "--name", folder.name, "--hostname", "127.0.0.1", *options
    with _running(folder, "exporter", *arguments, "exports.yaml"):
        wait_until(lambda: set(groups) <= farm.exported_groups())
        yield


@contextmanager
def _running(folder, program, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LG_")}
    environment["PATH"] = f"{folder}:{environment['PATH']}"
    command, log = [sys.executable, "-m", f"labgrid.remote.{program}", *arguments], folder / f"{program}.log"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("w"))
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output, process_group=0)
        stack.callback(process.wait)
        stack.callback(os.killpg, process.pid, 9)
        yield log
