"""A session with labgrid's coordinator, with its failures put in the user's terms."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import grpc
from labgrid.driver import ExecutionError
from labgrid.remote.client import ClientSession, ServerError
from labgrid.remote.common import Place, Reservation, ResourceEntry
from labgrid.remote.generated import labgrid_coordinator_pb2 as protocol
from labgrid.util.proxy import ProxyError, proxymanager

from armplan_compiler.errors import BoardError, UsageError

DEFAULT_PORT = 20408
ANSWER_SECONDS = 20.0


class Coordinator:
    def __init__(self, address: str, session: ClientSession) -> None:
        self.address, self._session = address, session
        self.user = f"{session.gethostname()}/{session.getuser()}"
        """Who `labgrid-client` would be here."""

        # Under a name of its own, a command's hold differs from the user's and from that of their other commands.
        os.environ["LG_HOSTNAME"] = f"{session.gethostname()}:armplan-{os.getppid()}-{os.getpid()}"
        self.holder = f"{session.gethostname()}/{session.getuser()}"

    @classmethod
    async def connect(cls, address: str) -> Coordinator:
        try:
            target = proxymanager.get_grpc_address(address, default_port=DEFAULT_PORT)
        except (ValueError, ProxyError):
            target = None
        except ExecutionError as error:
            raise tunnel_error(f"the coordinator {address}", error) from None
        if target is None or "/" in address:
            raise UsageError(f"the coordinator's address must be HOST[:PORT], not {address!r}")
        coordinator = cls(address, ClientSession(target, asyncio.get_running_loop()))
        try:
            await asyncio.wait_for(coordinator._session.start(), ANSWER_SECONDS)
        except (ServerError, TimeoutError):
            raise BoardError(
                f"no labgrid coordinator answers at {address}. Check --coordinator or LG_COORDINATOR, and that it runs "
                "labgrid 25 or later."
            ) from None
        return coordinator

    @property
    def places(self) -> Mapping[str, Place]:
        """As of the last `refresh`, or later."""
        return dict(self._session.places)

    def resources(self, place: str) -> list[tuple[str, ResourceEntry]]:
        """Those that the place has acquired and whose exporter is there, by the names that the place gives them."""
        found, entry = [], self.places[place]
        for path in entry.acquired_resources:
            exporter, group, _, name = path
            resource = self._session.resources.get(exporter, {}).get(group, {}).get(name)
            if resource and "cls" in resource.data:
                found.append((entry.getmatch(path).rename or name, resource))
        return found

    async def refresh(self) -> None:
        with suppress(TimeoutError):
            if self._is_connected and await asyncio.wait_for(self._session.sync_with_coordinator(), ANSWER_SECONDS):
                return
        raise BoardError(f"the coordinator {self.address} stopped answering. Check it and the network, then retry.")

    async def reserve(self, tags: Mapping[str, str]) -> str:
        """Joins the queue, and returns the reservation's token."""
        request = protocol.CreateReservationRequest(filters={"main": protocol.Reservation.Filter(filter=tags)})
        return str((await self._call("reserve a place", "CreateReservation", request)).reservation.token)

    async def poll(self, token: str) -> Reservation:
        """A reservation that is not polled expires."""
        answer = await self._call(
            "keep the reservation", "PollReservation", protocol.PollReservationRequest(token=token)
        )
        return Reservation.from_pb2(answer.reservation)

    async def reservations(self) -> list[Reservation]:
        answer = await self._call("list the reservations", "GetReservations", protocol.GetReservationsRequest())
        return [Reservation.from_pb2(reservation) for reservation in answer.reservations]

    async def cancel(self, token: str) -> None:
        await self._call("cancel the reservation", "CancelReservation", protocol.CancelReservationRequest(token=token))

    async def acquire(self, place: str) -> None:
        await self._call(f"acquire {place}", "AcquirePlace", protocol.AcquirePlaceRequest(placename=place))

    async def release(self, place: str) -> None:
        """Does nothing if someone else has the place by now."""
        request = protocol.ReleasePlaceRequest(placename=place, fromuser=self.holder)
        await self._call(f"release {place}", "ReleasePlace", request)

    async def close(self) -> None:
        await self._session.stop()
        await self._session.close()

    @property
    def _is_connected(self) -> bool:
        return not self._session.stopping.is_set()

    async def _call(self, purpose: str, method: str, request: object) -> Any:
        """It waits for a lost connection to come back, so that a short outage leaves nothing acquired."""
        try:
            return await getattr(self._session.stub, method)(request, timeout=ANSWER_SECONDS, wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            cause = "it does not answer" if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED else error.details()
            raise BoardError(f"cannot {purpose} at the coordinator {self.address}: {cause}.") from None


def tunnel_error(destination: str, error: Exception) -> BoardError:
    return BoardError(
        f"labgrid cannot open an SSH tunnel to {destination}: {getattr(error, 'msg', error)}\n"
        "Check that `ssh` logs in to that proxy without asking anything."
    )
