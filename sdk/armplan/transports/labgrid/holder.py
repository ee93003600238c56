"""The process that takes a place for one command, and gives it back when that command ends in any way."""

import asyncio
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from armplan_compiler.errors import ArmplanError

from .coordinator import Coordinator
from .messages import Farewell, Grant, Request, Step
from .resources import reach
from .turn import Turn

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


async def hold(request: Request, link: Connection) -> None:
    def tell(message: object) -> None:
        with suppress(OSError):  # the command may be gone
            link.send(message)

    try:
        coordinator = await Coordinator.connect(request.coordinator)
    except ArmplanError as error:
        return tell(error)
    # From here on a stop interrupts no call, so that it is always known what there is to give back.
    stopped = _stop_event(link)
    turn = Turn(coordinator, request)
    try:
        if place := await turn.wait(stopped, lambda text: tell(Step(text))):
            tell(Grant(place, await reach(coordinator, place, request.resource), turn.was_held))
            await stopped.wait()
    except ArmplanError as error:
        tell(error)
    finally:
        if warning := await turn.end():
            tell(Farewell(warning))
        await coordinator.close()


def _stop_event(link: Connection) -> asyncio.Event:
    """The command sends nothing after its request, so the link becomes readable only when it closes."""
    loop, stopped = asyncio.get_running_loop(), asyncio.Event()

    def stop() -> None:
        loop.remove_reader(link.fileno())
        stopped.set()

    loop.add_reader(link.fileno(), stop)
    for number in STOP_SIGNALS:
        loop.add_signal_handler(number, stop)
    return stopped


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # labgrid closes its SSH tunnels on an orderly exit
    link = Connection(sys.stdin.fileno())
    asyncio.run(hold(link.recv(), link))


if __name__ == "__main__":
    main()
