"""Opens an SSH connection: reach the host, verify its key, then try the agent, key files and a password."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from armplan_compiler.errors import BoardError

from ..listener import Listener
from . import host_keys
from .ssh_config import Endpoint

CONNECT_SECONDS = 15.0
KEEPALIVE_SECONDS = 15
PASSWORD_TRIES = 3

# Without a handler, logging prints the tracebacks of paramiko's thread to stderr.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def log_in(endpoint: Endpoint, accept_host_key: bool, seconds: float, listener: Listener) -> paramiko.Transport:
    seconds = min(seconds, CONNECT_SECONDS)
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(paramiko.Transport(_reach(endpoint, seconds)))
        host_keys.verify(endpoint, _greet(connection, endpoint, seconds), accept_host_key, listener)
        try:
            _authenticate(connection, endpoint, listener)
        except (paramiko.SSHException, EOFError, ConnectionError):
            raise BoardError(
                f"{endpoint} hung up during the login. If your agent holds many keys, name one with --identity."
            ) from None
        connection.set_keepalive(KEEPALIVE_SECONDS)
        on_failure.pop_all()
    return connection


def _reach(endpoint: Endpoint, seconds: float) -> socket.socket:
    try:
        link = socket.create_connection((endpoint.host, endpoint.port), seconds)
    except (socket.gaierror, UnicodeError):
        raise BoardError(f"no host is called {endpoint.host}. Check the name, or give the board's address.") from None
    except ConnectionRefusedError:
        raise BoardError(f"{endpoint} refused the connection. Check the port, and that SSH is switched on.") from None
    except OSError as error:
        cause = error.strerror or f"no answer within {seconds:g} seconds"
        raise BoardError(f"cannot reach {endpoint}: {cause}. Check the board's power, cable and address.") from None
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _greet(connection: paramiko.Transport, endpoint: Endpoint, seconds: float) -> paramiko.PKey:
    """The host's key: of a kind that is on record, where it has several."""
    on_record = {key.algorithm.replace("ssh-rsa", "rsa-sha2-256") for key in host_keys.known_keys(endpoint)}
    security = connection.get_security_options()
    security.key_types = sorted(security.key_types, key=lambda algorithm: algorithm not in on_record)
    connection.banner_timeout = seconds
    try:
        connection.start_client(timeout=seconds)
        return connection.get_remote_server_key()
    except paramiko.ssh_exception.IncompatiblePeer as error:
        raise BoardError(
            f"the SSH server of {endpoint} offers only outdated algorithms ({error}). Update it, or build a bundle "
            "with `sdk compile` and copy it over yourself."
        ) from None
    except (paramiko.SSHException, EOFError, OSError):
        raise BoardError(
            f"{endpoint} took the connection but did not answer as an SSH server within {seconds:g} seconds. "
            "Check the port, or wait for the board to finish booting."
        ) from None


def _authenticate(connection: paramiko.Transport, endpoint: Endpoint, listener: Listener) -> None:
    try:
        connection.auth_none(endpoint.user)  # enough for development images, which have no password
        return
    except paramiko.BadAuthenticationType as refusal:
        methods = set(refusal.allowed_types)
    takes_password = bool(methods & {"password", "keyboard-interactive"})
    if "publickey" in methods:
        with closing(paramiko.Agent()) as agent:
            for key in _keys(endpoint, agent, listener):
                if _succeeds(partial(connection.auth_publickey, endpoint.user, key), connection):
                    return
    for _ in range(PASSWORD_TRIES * takes_password):
        password = listener.ask_secret(f"Password for {endpoint}")
        if password is None:
            break
        if _succeeds(partial(connection.auth_password, endpoint.user, password), connection):
            return
    raise BoardError(
        f"{endpoint} refused the login. Check the user name, and give a key that the board accepts with --identity"
        + (", or type the password in a terminal." if takes_password else "; it takes no password.")
    )


def _succeeds(attempt: Callable[[], object], connection: paramiko.Transport) -> bool:
    try:
        attempt()
    except paramiko.AuthenticationException:
        return False
    return connection.is_authenticated()


def _keys(endpoint: Endpoint, agent: paramiko.Agent, listener: Listener) -> Iterator[paramiko.PKey]:
    """Those that need no passphrase come first."""
    locked = []
    for file in endpoint.key_files:
        try:
            yield from _read_key(file, None, listener)
        except (TypeError, paramiko.PasswordRequiredException):  # cryptography's way of asking for a passphrase
            locked.append(file)
    if endpoint.use_agent:
        yield from agent.get_keys()
    for file in locked:
        if passphrase := listener.ask_secret(f"Passphrase for {file}"):
            yield from _read_key(file, passphrase.encode(), listener)
        else:
            listener.notice(f"{file} is locked by a passphrase; add it to your agent with ssh-add")


def _read_key(file: Path, passphrase: bytes | None, listener: Listener) -> list[paramiko.PKey]:
    try:
        return [paramiko.PKey.from_path(file, passphrase)]  # type: ignore[arg-type]  # it takes bytes
    except (ValueError, OSError, UnsupportedAlgorithm, paramiko.pkey.UnknownKeyType):
        cause = "the passphrase is wrong" if passphrase else "it is not a readable OpenSSH or PEM private key"
        listener.notice(f"cannot use {file}: {cause}")
        return []
