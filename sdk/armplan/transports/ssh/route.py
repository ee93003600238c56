"""Opens an SSH connection: reach the host, directly or through others, verify its key, and log in."""

import logging
import socket
import subprocess
from contextlib import ExitStack

import paramiko

from armplan_compiler.errors import BoardError

from ...listener import Listener
from . import host_keys, rsa
from .config import Endpoint
from .login import log_in

KEEPALIVE_SECONDS = 15

# Without a handler, logging prints the tracebacks of paramiko's thread to stderr.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def connect(
    endpoint: Endpoint, seconds: float, listener: Listener, opened: ExitStack, password: str | None = None
) -> paramiko.Transport:
    """Each stage may take `seconds`. Closing `opened` closes the connection, and all that carries it."""
    link: socket.socket | paramiko.Channel
    jump = endpoint.jump and connect(endpoint.jump, seconds, listener, opened)
    listener.step(f"Connecting to {endpoint}")
    if jump:
        link = _tunnel(jump, endpoint, seconds)
    elif endpoint.proxy_command:
        link = _start_proxy(endpoint.proxy_command, opened)
    else:
        link = _reach(endpoint, seconds)
    connection = opened.enter_context((rsa.Connection if endpoint.trust.ssh_rsa else paramiko.Transport)(link))
    host_keys.verify(endpoint, _handshake(connection, endpoint, seconds), listener)
    log_in(connection, endpoint, seconds, listener, password)
    connection.set_keepalive(KEEPALIVE_SECONDS)
    return connection


def _tunnel(jump: paramiko.Transport, endpoint: Endpoint, seconds: float) -> paramiko.Channel:
    try:
        return jump.open_channel("direct-tcpip", (endpoint.host, endpoint.port), ("127.0.0.1", 0), timeout=seconds)
    except (paramiko.SSHException, EOFError, OSError) as error:
        raise BoardError(
            f"the jump host {endpoint.jump} cannot reach {endpoint}: {getattr(error, 'text', error)}. "
            "Check the board's power and address, and that the jump host allows TCP forwarding."
        ) from None


def _start_proxy(command: str, opened: ExitStack) -> socket.socket:
    ours, its = socket.socketpair()
    with its:
        proxy = subprocess.Popen(["sh", "-c", f"exec {command}"], stdin=its.fileno(), stdout=its.fileno())
    opened.callback(proxy.wait)
    opened.callback(proxy.kill)
    return opened.enter_context(ours)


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


def _handshake(connection: paramiko.Transport, endpoint: Endpoint, seconds: float) -> paramiko.PKey:
    """The host's key: of a kind that is on record, where it has several."""
    on_record = {key.algorithm for key in host_keys.known_keys(endpoint) if not key.revoked}
    security = connection.get_security_options()
    security.key_types = sorted(
        security.key_types, key=lambda name: ("ssh-rsa" if "rsa" in name else name) not in on_record
    )
    connection.banner_timeout = seconds
    try:
        connection.start_client(timeout=seconds)
        return connection.get_remote_server_key()
    except paramiko.ssh_exception.IncompatiblePeer as error:
        if "host key" in str(error) and not endpoint.trust.ssh_rsa:
            raise BoardError(
                f"the SSH server of {endpoint} has no modern host key. Old Dropbear, as in PetaLinux up to 2020, signs "
                "only with ssh-rsa (SHA-1).\nIf you trust the network in between, repeat the command with --legacy-ssh."
            ) from None
        raise BoardError(
            f"the SSH server of {endpoint} offers only outdated algorithms ({error}). Update it, or build a bundle "
            "with `sdk compile` and copy it over yourself."
        ) from None
    except (paramiko.SSHException, EOFError, OSError):
        raise BoardError(
            f"{endpoint} took the connection but did not answer as an SSH server within {seconds:g} seconds. "
            "Check the port, or wait for the board to finish booting."
        ) from None
