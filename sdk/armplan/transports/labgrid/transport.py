"""A place's board, over SSH or its console, for as long as the place is held."""

from collections.abc import Mapping
from contextlib import ExitStack

from ..base import Completed, Process, Transport


class PlaceTransport(Transport):
    def __init__(self, place: str, board: Transport, held: ExitStack) -> None:
        """Closing `held` gives the place back."""
        self.name = board.name = place
        self.has_processes = board.has_processes
        self._board, self._held = board, held

    def execute(self, script: str, seconds: float) -> Completed:
        return self._board.execute(script, seconds)

    def start(self, script: str) -> Process:
        return self._board.start(script)

    def send(self, path: str, data: bytes) -> None:
        self._board.send(path, data)

    def send_all(self, folder: str, files: Mapping[str, bytes]) -> None:
        self._board.send_all(folder, files)

    def fetch(self, path: str) -> bytes:
        return self._board.fetch(path)

    def close(self) -> None:
        with self._held:
            self._board.close()
