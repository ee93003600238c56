"""What the rest of the SDK may assume of a board: a POSIX shell, BusyBox's smallest set of tools, and files."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from armplan_compiler.errors import BoardError

COMMAND_SECONDS = 120.0
"""The time limit of any command that does not run the model."""


@dataclass(frozen=True)
class Completed:
    status: int
    """As the shell reports it: 128 + N for a program that signal N ended."""

    output: str
    errors: str


class Process(ABC):
    """A script that goes on running, with bytes flowing to and from it. One thread may write while another reads."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Waits until the script has taken the data. If it has ended, the data is lost, and `read` shows that."""

    @abstractmethod
    def read(self, seconds: float) -> bytes:
        """The next of its output, or nothing at the end. Raises BoardError if it is silent for that long."""

    @abstractmethod
    def finish(self) -> Completed:
        """Ends its input, and waits for it to exit. The output is what `read` had not given."""

    @abstractmethod
    def close(self) -> None:
        """Leaves it at once. A write that is waiting returns."""


class Transport(ABC):
    """Scripts give only text, and bytes travel only as whole files, so that a plain console could carry both.

    Paths are relative to the folder that scripts start in. Every method raises BoardError rather than hang.
    """

    name: str
    """What messages call the board."""

    emulator: tuple[str, ...] = ()
    """The words to put before a program that was built for the board."""

    has_processes = False
    """Whether it offers `start`. A console cannot, since it has one line for everything."""

    @abstractmethod
    def execute(self, script: str, seconds: float) -> Completed: ...

    @abstractmethod
    def send(self, path: str, data: bytes) -> None: ...

    @abstractmethod
    def fetch(self, path: str) -> bytes: ...

    @abstractmethod
    def close(self) -> None: ...

    def start(self, script: str) -> Process:
        raise NotImplementedError

    def send_all(self, folder: str, files: Mapping[str, bytes]) -> None:
        """The folder, and those below it that the paths name, must exist."""
        for path, data in files.items():
            self.send(f"{folder}/{path}", data)

    def check_output(self, purpose: str, script: str) -> str:
        """Runs a script and returns its output. Raises BoardError if it fails."""
        done = self.execute(script, COMMAND_SECONDS)
        if done.status:
            raise self.command_error(purpose, done.errors)
        return done.output

    def command_error(self, purpose: str, cause: str) -> BoardError:
        return BoardError(
            f"cannot {purpose} on {self.name}: {cause.strip()}\n"
            "Check that the folder there is writable and has free space, or give another with --folder."
        )

    def timeout_error(self, seconds: float) -> BoardError:
        return BoardError(
            f"{self.name} did not finish within {seconds:g} seconds. If the model needs longer, raise --timeout."
        )
