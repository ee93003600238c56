"""Checks a board's host key against OpenSSH's known_hosts files."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import paramiko

from armplan_compiler.errors import BoardError

from ..listener import Listener
from .ssh_config import Endpoint


@dataclass(frozen=True)
class KnownKey:
    file: Path
    algorithm: str
    base64: str
    revoked: bool


def known_keys(endpoint: Endpoint) -> Iterator[KnownKey]:
    """The keys on record for this host, and all revoked keys. Paramiko's own reader fails on `@` lines."""
    for file in filter(Path.is_file, endpoint.known_hosts):
        for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
            match line.split():
                case ["@revoked", _, algorithm, base64, *_]:
                    yield KnownKey(file, algorithm, base64, revoked=True)
                case [names, algorithm, base64, *_] if _lists(names, endpoint.known_as):
                    yield KnownKey(file, algorithm, base64, revoked=False)


def verify(endpoint: Endpoint, key: paramiko.PKey, accept_new: bool, listener: Listener) -> None:
    known = list(known_keys(endpoint))
    matches = [entry for entry in known if entry.base64 == key.get_base64()]
    shown = f"{key.get_name()} {key.fingerprint}"
    if revoked := [entry for entry in matches if entry.revoked]:
        raise BoardError(f"{revoked[0].file} revokes the host key of {endpoint} ({shown}). Give the board a new key.")
    if matches:
        return
    if others := [entry for entry in known if not entry.revoked]:
        forget = shlex.join(["ssh-keygen", "-f", str(others[0].file), "-R", endpoint.known_as])
        raise BoardError(
            f"the host key of {endpoint} has changed, to {shown}. Another machine may be posing as the board.\n"
            f"If it was reinstalled, or makes a new key at each boot, forget the old key and retry:\n  {forget}"
        )
    if not (accept_new or listener.confirm(f"{endpoint} is new here. Its host key is {shown}. Trust it?")):
        raise BoardError(
            f"the host key of {endpoint} is not known: {shown}.\n"
            "If that is your board's key, repeat the command with --accept-host-key."
        )
    _remember(endpoint, key)
    listener.notice(f"added the host key of {endpoint} ({shown}) to {endpoint.known_hosts[0]}")


def _lists(names: str, name: str) -> bool:
    if not names.startswith("|1|"):
        return name.lower() in names.lower().split(",")
    try:
        return paramiko.HostKeys.hash_host(name.lower(), names) == names
    except (ValueError, AssertionError):  # a damaged line, which OpenSSH also passes over
        return False


def _remember(endpoint: Endpoint, key: paramiko.PKey) -> None:
    file = endpoint.known_hosts[0]
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
    with file.open("a", encoding="utf-8") as lines:
        lines.write("\n" * unfinished + f"{endpoint.known_as.lower()} {key.get_name()} {key.get_base64()}\n")
