"""Does the same thing on several boards at once, with a result for each."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from armplan_compiler.errors import ArmplanError, UsageError

from ..listener import SILENT, Listener
from ..transports.target import Target

Report = TypeVar("Report")


@dataclass(frozen=True)
class Outcome(Generic[Report]):
    host: str
    report: Report | None
    error: str | None = None
    exit_status: int = 0


@dataclass(frozen=True)
class Fleet(Generic[Report]):
    boards: tuple[Outcome[Report], ...]
    exit_status: int
    """The highest exit status of any board."""


def on_each(
    targets: Sequence[Target], action: Callable[[Target, Listener], Report], listener: Listener = SILENT
) -> Fleet[Report]:
    """One board's failure does not stop the others."""
    hosts = [str(target.name) for target in targets]
    if repeated := [host for host in hosts if hosts.count(host) > 1]:
        raise UsageError(f"{repeated[0]} is given twice; give each board once")
    lock = threading.Lock()
    outcomes: dict[str, Outcome[Report]] = {}
    bugs: list[Exception] = []

    def attempt(host: str, target: Target) -> None:
        try:
            report = action(target, _PrefixedListener(host, listener, lock))
            outcomes[host] = Outcome(host, report, None, getattr(report, "exit_status", 0))
        except ArmplanError as error:
            outcomes[host] = Outcome(host, None, str(error), error.exit_status)
        except Exception as bug:
            bugs.append(bug)

    # A pool's threads would hold up Ctrl-C until every board had finished.
    threads = [threading.Thread(target=attempt, args=pair, daemon=True) for pair in zip(hosts, targets, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if bugs:
        raise bugs[0]
    boards = tuple(outcomes[host] for host in hosts)
    return Fleet(boards, max((board.exit_status for board in boards), default=0))


class _PrefixedListener(Listener):
    """Puts the host before each message. Boards take turns, so that a password prompt is never written over."""

    def __init__(self, host: str, listener: Listener, lock: threading.Lock) -> None:
        self._host, self._listener, self._lock = host, listener, lock

    def step(self, description: str) -> None:
        with self._lock:
            self._listener.step(f"{self._host}: {description}")

    def notice(self, text: str) -> None:
        with self._lock:
            self._listener.notice(f"{self._host}: {text}")

    def warn(self, text: str) -> None:
        with self._lock:
            self._listener.warn(f"{self._host}: {text}")

    def confirm(self, question: str) -> bool:
        with self._lock:
            return self._listener.confirm(question)

    def ask_secret(self, prompt: str) -> str | None:
        with self._lock:
            return self._listener.ask_secret(prompt)
