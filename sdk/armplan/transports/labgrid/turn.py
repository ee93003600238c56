"""Waits for a place in the coordinator's queue, acquires it, and gives it back."""

import asyncio
import fcntl
import hashlib
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress

from labgrid.remote.common import Place, Reservation, ReservationState

from armplan_compiler.errors import BoardError, UsageError

from ...text import suggestion
from .coordinator import Coordinator
from .messages import Request

POLL_SECONDS = 0.5


class Turn:
    def __init__(self, coordinator: Coordinator, request: Request) -> None:
        self.was_held = False
        self._coordinator, self._request = coordinator, request
        self._token: str | None = None
        self._to_release: str | None = None
        self._has_acquired = False
        self._locks = ExitStack()

    async def wait(self, stopped: asyncio.Event, show: Callable[[str], None]) -> str | None:
        """The place's name, or None if it was stopped first."""
        coordinator, request = self._coordinator, self._request
        tags = request.tags or {"name": self._full_name()}
        deadline, shown = time.monotonic() + request.wait_seconds, None
        while not stopped.is_set():
            await coordinator.refresh()
            places = self._matching(tags)
            if held := next((place for place in places if self._is_users(place) and self._lock(place)), None):
                self.was_held = True
                await self._leave_queue()
                return str(held.name)
            self._token = self._token or await coordinator.reserve(tags)
            reservation = await coordinator.poll(self._token)
            if reservation.state is ReservationState.allocated:
                return await self._acquire(reservation.allocations["main"][0])
            if reservation.state is not ReservationState.waiting:
                raise BoardError(f"the reservation of {request.place} is {reservation.state.name}. Try again.")
            status = self._status(places, reservation, await coordinator.reservations())
            if time.monotonic() >= deadline:
                raise BoardError(
                    f"{request.place} did not become free within {request.wait_seconds:g} seconds: {status}.\n"
                    "Try again later, or raise --wait."
                )
            if status != shown:
                show(f"Waiting up to {request.wait_seconds:g} seconds in all: {(shown := status)}")
            with suppress(TimeoutError):
                await asyncio.wait_for(stopped.wait(), POLL_SECONDS)
        return None

    async def end(self) -> str | None:
        """Returns a warning if that did not go as it should."""
        self._locks.close()
        await self._leave_queue()
        if (name := self._to_release) is None:
            return None
        place = self._coordinator.places.get(name)
        # The release changes that same object, so this must be read first.
        was_taken = self._has_acquired and place is not None and place.acquired != self._coordinator.holder
        try:
            await self._coordinator.release(name)
        except BoardError as error:
            return f"{error} Run `labgrid-client -p {name} release` once it is back."
        if was_taken:
            return f"{name} was taken away while this command used it, so someone else may have used the board too"
        return None

    async def _acquire(self, name: str) -> str:
        self._to_release = name  # the coordinator may act on a call whose answer is lost
        try:
            await self._coordinator.acquire(name)
        except BoardError as error:
            raise BoardError(
                f"{error}\nAnother place may have its resources, or its exporter may have failed to start ser2net. "
                f"See `labgrid-client -p {name} show`."
            ) from None
        await self._coordinator.refresh()
        self._has_acquired = True
        # Cancelled only after the release, it would keep the next in the queue waiting for up to 15 seconds.
        await self._leave_queue()
        return name

    async def _leave_queue(self) -> None:
        token, self._token = self._token, None
        if token:
            with suppress(BoardError):  # it then expires within a minute
                await self._coordinator.cancel(token)

    def _full_name(self) -> str:
        """Unlike `labgrid-client`, it takes no part of a name, which could deploy to the wrong board."""
        wanted, places = self._request.place, self._coordinator.places
        if wanted in places:
            return wanted
        for alias in f"{self._coordinator.user.partition('/')[2]}:{wanted}", wanted:
            names = sorted(name for name, place in places.items() if alias in place.aliases)
            if len(names) > 1:
                raise UsageError(f"{wanted} is an alias of {' and '.join(names)}; give one of those names")
            if names:
                return names[0]
        advice = suggestion(wanted, sorted(places)) if places else "It has none at all."
        raise UsageError(f"the coordinator {self._coordinator.address} has no place called {wanted!r}. {advice}")

    def _matching(self, tags: Mapping[str, str]) -> list[Place]:
        places = [place for _, place in sorted(self._coordinator.places.items())]
        if matching := [place for place in places if _has_tags(place, tags)]:
            return matching
        in_use = sorted({f"{key}={value}" for place in places for key, value in place.tags.items()})
        raise UsageError(
            f"the coordinator {self._coordinator.address} has no place with the tags {self._request.place}. "
            f"The tags in use are: {', '.join(in_use) or 'none'}."
        )

    def _is_users(self, place: Place) -> bool:
        return bool(place.acquired) and self._coordinator.user in (place.acquired, *place.allowed)

    def _lock(self, place: Place) -> bool:
        """The coordinator sees nothing of the commands that use a held place, so they take turns by a lock here."""
        self._request.lock_folder.mkdir(parents=True, exist_ok=True)
        key = hashlib.sha256(f"{place.name} {place.created}".encode()).hexdigest()[:16]
        file = (self._request.lock_folder / key).open("w")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return False
        self._locks.enter_context(file)
        return True

    def _status(self, places: list[Place], ours: Reservation, reservations: list[Reservation]) -> str:
        owners = {reservation.token: reservation.owner for reservation in reservations}
        ahead = sum(
            other.state is ReservationState.waiting
            and (-other.prio, other.created) < (-ours.prio, ours.created)
            and any(_has_tags(place, other.filters["main"]) for place in places)
            for other in reservations
        )
        states = ", ".join(f"{place.name} is {self._state(place, owners)}" for place in places)
        return states + f"; {ahead} ahead in the queue" * bool(ahead)

    def _state(self, place: Place, owners: Mapping[str, str]) -> str:
        if self._is_users(place):
            return "in use by another command of yours"
        if place.acquired:
            return f"held by {place.acquired}"
        return f"reserved for {owners[place.reservation]}" if place.reservation in owners else "being handed on"


def _has_tags(place: Place, tags: Mapping[str, str]) -> bool:
    """The coordinator counts a place's name as a tag."""
    return set(tags.items()) <= {*place.tags.items(), ("name", place.name)}
