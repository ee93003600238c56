"""What a command and its holder tell each other."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Request:
    coordinator: str
    place: str
    """A name or an alias. With `tags`, it is only what messages call them."""

    tags: dict[str, str]
    resource: str | None
    wait_seconds: float
    lock_folder: Path


@dataclass(frozen=True)
class Step:
    text: str


@dataclass(frozen=True)
class NetworkService:
    user: str
    password: str | None
    address: str
    """host:port"""

    jump_host: str | None


@dataclass(frozen=True)
class SerialPort:
    url: str
    baud: int


@dataclass(frozen=True)
class Grant:
    """It is the command's turn on this place."""

    place: str
    resource: NetworkService | SerialPort
    was_held: bool
    """The user held the place already, and keeps it."""


@dataclass(frozen=True)
class Farewell:
    """The holder's last message, where giving the place back did not go as it should."""

    warning: str
