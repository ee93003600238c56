"""Logs in over an SSH connection: with no secret, then with key files, the agent and a password."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from armplan_compiler.errors import BoardError

from ...listener import Listener
from .config import Endpoint
from .rsa import predates_sha2

PASSWORD_TRIES = 3
REFUSAL_DELAY_SECONDS = 5
"""Servers wait before they refuse a password."""

EXPIRED = re.compile(r"password.* expired|change your password|(new|current)\)? (unix )?password", re.IGNORECASE)


def log_in(
    connection: paramiko.Transport,
    endpoint: Endpoint,
    seconds: float,
    listener: Listener,
    known_password: str | None = None,
) -> None:
    connection.auth_timeout = seconds + REFUSAL_DELAY_SECONDS
    try:
        _authenticate(connection, endpoint, listener, known_password)
    except TimeoutError:
        raise BoardError(f"{endpoint} went silent during the login. Check the board's power and load.") from None
    except (paramiko.SSHException, EOFError, ConnectionError) as error:
        if "info request" in str(error):  # how paramiko reports SSH_MSG_USERAUTH_PASSWD_CHANGEREQ
            raise expired_password(str(endpoint)) from None
        raise BoardError(
            f"{endpoint} hung up during the login. If your agent holds many keys, name one with --identity."
        ) from None


def expired_password(login: str) -> BoardError:
    return BoardError(
        f"the password of {login} has expired, as it has on the first boot of PetaLinux and Armbian.\n"
        "Log in once on the console or with ssh, set a new password, then retry."
    )


def _authenticate(
    connection: paramiko.Transport, endpoint: Endpoint, listener: Listener, known_password: str | None
) -> None:
    try:
        connection.auth_none(endpoint.user)  # enough for development images, which have no password
        return
    except paramiko.BadAuthenticationType as refusal:
        methods = set(refusal.allowed_types)
    except paramiko.AuthenticationException as error:
        _raise_unless_refused(error, connection)
        methods = set()
    takes_password = bool(methods & {"password", "keyboard-interactive"})
    if "publickey" in methods:
        with closing(paramiko.Agent()) as agent:
            for key in _keys(endpoint, agent, listener):
                if _succeeds(partial(connection.auth_publickey, endpoint.user, key), connection):
                    return
    for attempt in range(PASSWORD_TRIES * takes_password):
        is_known = known_password is not None and not attempt
        password = known_password if is_known else listener.ask_secret(f"Password for {endpoint}")
        if password is None:
            break
        if _succeeds(partial(_give_password, connection, endpoint, password, "password" in methods), connection):
            return
    if EXPIRED.search((connection.get_banner() or b"").decode(errors="replace")):
        raise expired_password(str(endpoint))
    needs_sha1 = predates_sha2(connection) and not endpoint.trust.ssh_rsa
    raise BoardError(
        f"{endpoint} refused the login. Check the user name, and give a key that the board accepts with --identity"
        + (", or type the password in a terminal." if takes_password else "; it takes no password.")
        + " Its server is old, so an RSA key needs --legacy-ssh." * needs_sha1
        + "\nA new PetaLinux also refuses every login until its first password is set on the console."
    )


def _give_password(connection: paramiko.Transport, endpoint: Endpoint, password: str, directly: bool) -> None:
    """Paramiko's own fallback to prompts would type the old password as the new one too."""

    def answer(title: str, instructions: str, prompts: Sequence[tuple[str, bool]]) -> list[str]:
        if EXPIRED.search(" ".join([title, instructions, *(prompt for prompt, _ in prompts)])):
            raise expired_password(str(endpoint))
        return ["" if is_shown else password for _, is_shown in prompts]

    if directly:
        connection.auth_password(endpoint.user, password, fallback=False)
    else:
        connection.auth_interactive(endpoint.user, answer)


def _succeeds(attempt: Callable[[], object], connection: paramiko.Transport) -> bool:
    try:
        attempt()
    except paramiko.AuthenticationException as error:
        _raise_unless_refused(error, connection)
    return connection.is_authenticated()


def _raise_unless_refused(error: paramiko.AuthenticationException, connection: paramiko.Transport) -> None:
    """Paramiko has one exception for a refusal, for silence and for hanging up."""
    if "timeout" in str(error):
        raise TimeoutError
    if not connection.is_active():
        raise EOFError


def _keys(endpoint: Endpoint, agent: paramiko.Agent, listener: Listener) -> Iterator[paramiko.PKey]:
    """Keys that need no passphrase come first."""
    locked = []
    for file in (file for file in endpoint.key_files if file.suffix != ".pub"):
        try:
            yield from _read_key(file, None, listener)
        except (TypeError, paramiko.PasswordRequiredException):  # cryptography's way of asking for a passphrase
            locked.append(file)
    public_files = (file if file.suffix == ".pub" else Path(f"{file}.pub") for file in endpoint.key_files)
    listed = {word for file in public_files if file.is_file() for word in file.read_text(errors="replace").split()}
    yield from (key for key in agent.get_keys() if not endpoint.identities_only or key.get_base64() in listed)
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
