"""The commands that need a board but no model: what it is, and what is deployed on it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from armplan_boards import Board
from armplan_compiler.errors import BoardError, UsageError

from ..board.folder import find_storage
from ..board.identify import Findings, identify
from ..board.probe import probe
from ..board.select import board_to_reach
from ..deploy.versions import Removal, Status, remove, rollback, status
from ..listener import SILENT, Listener
from ..transports.base import Transport
from ..transports.target import Target


class Device:
    """Each method connects by itself. A model's name is that of its file or bundle, as `status` lists it."""

    def __init__(self, target: Target, board: Board | str = "auto", listener: Listener = SILENT) -> None:
        """`board` matters only for reaching it."""
        if not target.is_remote:
            raise UsageError(
                "this command needs a real board, not this machine or the emulator; give --host or --serial"
            )
        self._target, self._board, self._listener = target, board_to_reach(board, target), listener
        target.check(self._board.name, self._board.core)

    def probe(self) -> Findings:
        with self._connected() as transport:
            system = probe(transport, self._target.folder)
        try:
            return Findings(system, identify(system), None)
        except BoardError as error:
            return Findings(system, None, str(error))

    def status(self, name: str | None = None) -> Status:
        with self._connected() as transport:
            return status(transport, self._folder(transport), name)

    def rollback(self, name: str | None = None) -> Status:
        """The name may be left out where only one model is deployed."""
        with self._connected() as transport:
            return rollback(transport, self._folder(transport), name)

    def remove(self, name: str) -> Removal:
        with self._connected() as transport:
            return remove(transport, self._folder(transport), name)

    def _folder(self, transport: Transport) -> str:
        storage = find_storage(transport, self._target.folder)
        storage.announce(self._listener)
        return storage.folder

    @contextmanager
    def _connected(self) -> Iterator[Transport]:
        with closing(self._target.connect(self._board.core, self._listener, self._board.baud)) as transport:
            yield transport
