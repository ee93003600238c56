"""Resolves `[user@]host[:port]` as OpenSSH does, by asking it."""

from __future__ import annotations

import getpass
import os
import pwd
import re
import shlex
import shutil
import socket
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import paramiko

from armplan_compiler.errors import UsageError

Settings: TypeAlias = Mapping[str, Any]
"""By OpenSSH's keywords, in lower case."""

SSH_PORT = 22
MAX_JUMPS = 8

DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
ADDRESS = re.compile(r"(?:(?P<user>\S+)@)?(?:\[(?P<ipv6>[^\s\]]+)\]|(?P<host>[^\s:@/\[\]]+))(?::(?P<port>[0-9]+))?")
SHELL_SYNTAX = re.compile(r"""^-|['`";&<>|(){}]|\$.|\\$""")
"""Refused in names, as by OpenSSH: no quoting suits every ProxyCommand and `Match exec` that they are put into."""


@dataclass(frozen=True)
class Trust:
    new_key: bool = False
    changed_key: bool = False
    ssh_rsa: bool = False


@dataclass(frozen=True)
class Endpoint:
    user: str
    host: str
    port: int
    key_files: tuple[Path, ...]
    identities_only: bool
    """Whether the agent may offer only the keys of `key_files`."""

    known_hosts: tuple[Path, ...]
    """New keys go into the first."""

    known_as: str
    """Its name in those files."""

    trust: Trust
    jump: Endpoint | None
    proxy_command: str | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.user}@{host}" + (f":{self.port}" if self.port != SSH_PORT else "")


def resolve(address: str, identity: Path | None, trust: Trust) -> Endpoint:
    if identity is not None and not identity.is_file():
        raise UsageError(f"there is no key file {identity}. Give --identity a private key, such as ~/.ssh/id_ed25519.")
    return _endpoint(address, identity, trust, via=[], depth=0)


def _endpoint(address: str, identity: Path | None, trust: Trust, via: list[str], depth: int) -> Endpoint:
    """`via` holds the jump hosts that come before this one in a ProxyJump list."""
    parts = ADDRESS.fullmatch(address)
    if parts is None or not address.isprintable() or any(map(SHELL_SYNTAX.search, parts.groups(""))):
        where = "ProxyJump" if depth else "--host"
        raise UsageError(f"{where} takes [user@]host[:port], such as root@192.168.1.10, not {address!r}")
    if depth > MAX_JUMPS:
        raise UsageError(f"~/.ssh/config reaches {address} through itself. Give the jump host `ProxyJump none`.")
    alias = parts["host"] or parts["ipv6"]
    if parts["port"] and not 0 < int(parts["port"]) < 1 << 16:
        raise UsageError(f"the port of {address} must be a number from 1 to 65535, not {parts['port']}")
    config = (_ask_openssh if shutil.which("ssh") else _ask_paramiko)(alias, parts["user"], parts["port"])
    host, port, user = config["hostname"], config["port"], config["user"]
    tokens = {"h": host, "n": alias, "p": port, "r": user, "u": getpass.getuser(), "d": str(Path.home())}
    tokens |= {"l": socket.gethostname(), "L": socket.gethostname().partition(".")[0], "i": str(os.getuid())}
    usual_keys = [Path(_expanded(os.path.expandvars(name), tokens)).expanduser() for name in config["identityfile"]]
    jumps = via or [hop.strip().removeprefix("ssh://") for hop in _proxy(config, "proxyjump").split(",") if hop]
    quoted = {letter: shlex.quote(value) for letter, value in tokens.items()}
    return Endpoint(
        user=user,
        host=host,
        port=int(port),
        key_files=(identity,) if identity else tuple(path for path in usual_keys if path.is_file()),
        identities_only=config.get("identitiesonly", "no").lower() == "yes",
        known_hosts=_known_hosts(config),
        known_as=config.get("hostkeyalias", host if int(port) == SSH_PORT else f"[{host}]:{int(port)}"),
        trust=_with_configured_trust(trust, config),
        # --legacy-ssh and --replace-host-key apply to the board only, and not to its jump hosts.
        jump=_endpoint(jumps[-1], None, Trust(trust.new_key), jumps[:-1], depth + 1) if jumps else None,
        proxy_command=_expanded(_proxy(config, "proxycommand"), quoted) or None,
    )


def _expanded(text: str, tokens: Mapping[str, str]) -> str:
    return re.sub("%(.)", lambda token: "%" if token[1] == "%" else tokens.get(token[1], token[0]), text)


def _proxy(config: Settings, key: str) -> str:
    return "" if (config.get(key) or "none").lower() == "none" else str(config[key])


def _known_hosts(config: Settings) -> tuple[Path, ...]:
    """OpenSSH takes ~ from the password database, where armplan takes $HOME."""
    listed = f"{config.get('userknownhostsfile', '~/.ssh/known_hosts')} {config.get('globalknownhostsfile', '')}"
    names = (os.devnull if name == "none" else name for name in re.split(r" (?=[/~]|none\b)", listed.strip()))
    paths, account = [Path(name).expanduser() for name in names], _account_home() / ".ssh"
    return tuple(Path.home() / ".ssh" / x.relative_to(account) if x.is_relative_to(account) else x for x in paths)


def _account_home() -> Path:
    return Path(pwd.getpwuid(os.getuid()).pw_dir)


def _with_configured_trust(trust: Trust, config: Settings) -> Trust:
    checking = config.get("stricthostkeychecking", "ask").lower()
    algorithms = config.get("hostkeyalgorithms", "")
    return Trust(
        new_key=trust.new_key or trust.changed_key or checking in ("accept-new", "no", "off", "false"),
        changed_key=trust.changed_key,
        ssh_rsa=trust.ssh_rsa or ("ssh-rsa" in algorithms.lstrip("+^").split(",") and not algorithms.startswith("-")),
    )


def _ask_openssh(alias: str, user: str | None, port: str | None) -> Settings:
    """The user and the port go along, since `Match` lines may depend on them."""
    file, command = Path.home() / ".ssh/config", ["ssh", "-G", "-T"]
    if Path.home() != _account_home():
        command += ["-F", str(file) if file.exists() else "none"]
    command += [*["-l", user or ""] * bool(user), *["-p", port or ""] * bool(port), "--", alias]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
    if done.returncode:
        hint = " Save it without a byte-order mark." if r"\357\273\277" in done.stderr else ""
        raise UsageError(f"OpenSSH refuses {file} or the name {alias!r}: {done.stderr.splitlines()[0]}.{hint}")
    lines = [line.partition(" ") for line in done.stdout.splitlines()]
    keys = [value for key, _, value in lines if key == "identityfile"]
    return {key: value for key, _, value in lines} | {"identityfile": keys}


def _ask_paramiko(alias: str, user: str | None, port: str | None) -> Settings:
    file = Path.home() / ".ssh/config"
    try:
        text = file.read_text(encoding="utf-8-sig") if file.exists() else ""
        config = paramiko.SSHConfig.from_text(text).lookup(alias)
        port = port or str(config.as_int("port") if "port" in config else SSH_PORT)
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise UsageError(f"cannot read {file}: {error}") from None
    user = user or config.get("user") or getpass.getuser()
    return {"identityfile": DEFAULT_KEYS, **config, "user": user, "port": port}
