"""The commands that need a board but no model: what it is, and what is deployed on it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from armplan_boards import Board
from armplan_compiler.errors import BoardError, UsageError

from ..board.folder import display_path, find_storage
from ..board.identify import Findings, identify
from ..board.probe import probe
from ..board.root import Root
from ..board.select import board_to_reach
from ..deploy.services import ServiceFile, ServiceRemoval, install_service, remove_service, service_file
from ..deploy.versions import Removal, Status, open_deployed, remove, rollback, status
from ..listener import SILENT, Listener
from ..transports.base import Transport
from ..transports.target import Target


class Device:
    """Each method connects by itself. A model's name is that of its file or bundle, as `status` lists it."""

    def __init__(self, target: Target, board: Board | str = "auto", listener: Listener = SILENT) -> None:
        """`board` matters only for reaching it."""
        if not target.is_remote:
            raise UsageError(
                "this command needs a real board, not this machine or the emulator; give --host, --serial or --place"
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

    def remove(self, name: str, allow_root: bool = False) -> Removal:
        """Its service goes too. That takes root, which the listener is asked for unless `allow_root` is set."""
        with self._connected() as transport:
            return remove(transport, self._folder(transport), name, Root(transport, self._listener, allow_root))

    def install_service(self, pipeline: str, name: str | None = None, allow_root: bool = False) -> Status:
        """Has the board run a shell command now and from each boot, with the model's current version."""
        with self._connected() as transport:
            storage = find_storage(transport, self._target.folder)
            storage.announce(self._listener)
            store = open_deployed(transport, storage.folder, name)
            if storage.volatile:
                self._listener.warn(f"{display_path(storage.folder)} is in RAM, so there is no model after a boot")
            install_service(store, pipeline, Root(transport, self._listener, allow_root))
            return status(transport, storage.folder, store.name)

    def service_file(self, pipeline: str, name: str | None = None) -> ServiceFile:
        """What `install_service` would write. It changes nothing, and needs no root."""
        with self._connected() as transport:
            return service_file(open_deployed(transport, self._folder(transport), name), pipeline, self._listener)

    def remove_service(self, name: str, allow_root: bool = False) -> ServiceRemoval:
        """The model stays."""
        with self._connected() as transport:
            file = remove_service(transport, self._folder(transport), name, Root(transport, self._listener, allow_root))
        if file is None:
            raise BoardError(f"{name} has no service on {transport.name}. `sdk status` lists the services.")
        return ServiceRemoval(transport.name, file)

    def _folder(self, transport: Transport) -> str:
        storage = find_storage(transport, self._target.folder)
        storage.announce(self._listener)
        return storage.folder

    @contextmanager
    def _connected(self) -> Iterator[Transport]:
        with closing(self._target.connect(self._board.core, self._listener, self._board.baud)) as transport:
            yield transport
