"""Checks a board's host key against OpenSSH's known_hosts files."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from threading import Lock

import paramiko

from armplan_compiler.errors import BoardError

from ...listener import Listener
from .config import Endpoint

_writing = Lock()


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
                case [names, algorithm, base64, *_] if _names_match(names, endpoint.known_as):
                    yield KnownKey(file, algorithm, base64, revoked=False)


def verify(endpoint: Endpoint, key: paramiko.PKey, listener: Listener) -> None:
    known = list(known_keys(endpoint))
    matches = [entry for entry in known if entry.base64 == key.get_base64()]
    fingerprint = f"{key.get_name()} {key.fingerprint}"
    if revoked := [entry for entry in matches if entry.revoked]:
        raise BoardError(
            f"{revoked[0].file} revokes the host key of {endpoint} ({fingerprint}). Give the board a new key."
        )
    if matches:
        return
    outdated = {entry.file for entry in known if not entry.revoked}
    if outdated and not endpoint.trust.changed_key:
        raise BoardError(
            f"the host key of {endpoint} has changed, to {fingerprint}. Another machine may be posing as the board.\n"
            "If it was reinstalled, or makes a new key at each boot, repeat the command with --replace-host-key. "
            f"For a jump host, run `ssh-keygen -R {shlex.quote(endpoint.known_as)}`."
        )
    if not (
        endpoint.trust.new_key or listener.confirm(f"{endpoint} is new here. Its host key is {fingerprint}. Trust it?")
    ):
        raise BoardError(
            f"the host key of {endpoint} is not known: {fingerprint}.\n"
            "If that is your board's key, repeat the command with --accept-host-key."
        )
    with _writing:
        for file in outdated:
            _forget(endpoint, file)
        _remember(endpoint, key)
    which = "new host key" if outdated else "host key"
    listener.notice(f"recorded the {which} of {endpoint} ({fingerprint}) in {endpoint.known_hosts[0]}")


def _names_match(names: str, name: str) -> bool:
    if not names.startswith("|1|"):
        return name.lower() in names.lower().split(",")
    try:
        return paramiko.HostKeys.hash_host(name.lower(), names) == names
    except (ValueError, AssertionError):  # a damaged line, which OpenSSH also skips
        return False


def _forget(endpoint: Endpoint, file: Path) -> None:
    lines = file.read_bytes().splitlines(keepends=True)
    names = (next(iter(line.decode("utf-8-sig", "replace").split()), "") for line in lines)
    temporary = file.resolve().with_name(f"{file.name}.armplan")
    temporary.write_bytes(
        b"".join(line for line, name in zip(lines, names, strict=True) if not _names_match(name, endpoint.known_as))
    )
    temporary.chmod(file.stat().st_mode)
    temporary.replace(file.resolve())


def _remember(endpoint: Endpoint, key: paramiko.PKey) -> None:
    file = endpoint.known_hosts[0]
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    lacks_newline = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
    with file.open("a", encoding="utf-8") as lines:
        lines.write("\n" * lacks_newline + f"{endpoint.known_as.lower()} {key.get_name()} {key.get_base64()}\n")
