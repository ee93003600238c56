"""Resolves `[user@]host[:port]` through ~/.ssh/config."""

from __future__ import annotations

import getpass
import glob
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import paramiko

from armplan_compiler.errors import UsageError

SSH_PORT = 22
MAX_DEPTH = 8
"""The deepest nesting of jump hosts, and of Include lines."""

RAW_PROXY = "rawproxycommand"
"""ProxyCommand, renamed: paramiko would fill in its port and user without those given to --host."""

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
    use_agent: bool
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
    if depth > MAX_DEPTH:
        raise UsageError(f"~/.ssh/config reaches {address} through itself. Give the jump host `ProxyJump none`.")
    alias = parts["host"] or parts["ipv6"]
    config = _configured(alias)
    host, port = config["hostname"], parts["port"] or config.get("port", str(SSH_PORT))
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise UsageError(f"the port of {address} must be a number from 1 to 65535, not {port}")
    user = parts["user"] or config.get("user") or getpass.getuser()
    usual_keys = [Path(name).expanduser() for name in config.get("identityfile", DEFAULT_KEYS)]
    known_hosts = config.get("userknownhostsfile", "~/.ssh/known_hosts").split()
    jumps = via or [hop.strip().removeprefix("ssh://") for hop in _proxy(config, "proxyjump").split(",") if hop]
    tokens = {"h": shlex.quote(host), "n": shlex.quote(alias), "p": port, "r": shlex.quote(user), "%": "%"}
    return Endpoint(
        user=user,
        host=host,
        port=int(port),
        key_files=(identity,) if identity else tuple(path for path in usual_keys if path.is_file()),
        use_agent=config.get("identitiesonly", "no").lower() != "yes",
        known_hosts=tuple(Path(name).expanduser() for name in known_hosts),
        known_as=config.get("hostkeyalias", host if int(port) == SSH_PORT else f"[{host}]:{int(port)}"),
        trust=_with_configured_trust(trust, config),
        # --legacy-ssh and --replace-host-key apply to the board only, and not to its jump hosts.
        jump=_endpoint(jumps[-1], None, Trust(trust.new_key), jumps[:-1], depth + 1) if jumps else None,
        proxy_command=re.sub("%([hnpr%])", lambda token: tokens[token[1]], _proxy(config, RAW_PROXY)) or None,
    )


def _proxy(config: paramiko.SSHConfigDict, key: str) -> str:
    return "" if config.get(key, "none").lower() == "none" else config[key]


def _with_configured_trust(trust: Trust, config: paramiko.SSHConfigDict) -> Trust:
    checking = config.get("stricthostkeychecking", "ask").lower()
    algorithms = config.get("hostkeyalgorithms", "")
    return Trust(
        new_key=trust.new_key or trust.changed_key or checking in ("accept-new", "no", "off"),
        changed_key=trust.changed_key,
        ssh_rsa=trust.ssh_rsa or ("ssh-rsa" in algorithms.lstrip("+^").split(",") and not algorithms.startswith("-")),
    )


def _configured(alias: str) -> paramiko.SSHConfigDict:
    path = Path("~/.ssh/config").expanduser()
    try:
        lines = _lines(path, "Host *", 0) if path.exists() else []
        return paramiko.SSHConfig.from_text("\n".join(lines)).lookup(alias)
    except (OSError, ValueError, paramiko.SSHException) as error:
        raise UsageError(f"cannot read {path}: {error}") from None


def _lines(path: Path, block: str, depth: int) -> Iterator[str]:
    """Yields the lines with each Include expanded, which paramiko does not do. `block` is the current Host line."""
    if depth > MAX_DEPTH:
        raise UsageError(f"{path} includes itself. Remove that Include line.")
    for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
        keyword, value, *_ = *re.split(r"[\s=]+", line.strip(), maxsplit=1), ""
        match keyword.lower():
            case "include":
                for pattern in shlex.split(value, comments=True):
                    for name in sorted(glob.glob(str(Path("~/.ssh").expanduser() / Path(pattern).expanduser()))):  # noqa: PTH207
                        yield from _lines(Path(name), block, depth + 1)
                        yield block
            case "proxycommand":
                yield f"{RAW_PROXY} {value}"
            case "host" | "match":
                yield (block := line)
            case _:
                yield line
