"""Where `[user@]host[:port]` leads, once ~/.ssh/config has had its say."""

import getpass
import re
from dataclasses import dataclass
from pathlib import Path

import paramiko

from armplan_compiler.errors import UsageError

SSH_PORT = 22
DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
ADDRESS = re.compile(r"(?:(?P<user>\S+)@)?(?:\[(?P<ipv6>[^\s\]]+)\]|(?P<host>[^\s:@/\[\]]+))(?::(?P<port>[0-9]+))?")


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

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.user}@{host}" + (f":{self.port}" if self.port != SSH_PORT else "")


def resolve(address: str, identity: Path | None) -> Endpoint:
    parts = ADDRESS.fullmatch(address)
    if parts is None:
        raise UsageError(f"--host takes [user@]host[:port], such as root@192.168.1.10, not {address!r}")
    if identity is not None and not identity.is_file():
        raise UsageError(f"there is no key file {identity}. Give --identity a private key, such as ~/.ssh/id_ed25519.")
    config = _configured(parts["host"] or parts["ipv6"])
    host, port = config["hostname"], parts["port"] or config.get("port", str(SSH_PORT))
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise UsageError(f"the port of {address} must be a number from 1 to 65535, not {port}")
    usual_keys = [Path(name).expanduser() for name in config.get("identityfile", DEFAULT_KEYS)]
    known_hosts = config.get("userknownhostsfile", "~/.ssh/known_hosts").split()
    return Endpoint(
        user=parts["user"] or config.get("user") or getpass.getuser(),
        host=host,
        port=int(port),
        key_files=(identity,) if identity else tuple(path for path in usual_keys if path.is_file()),
        use_agent=config.get("identitiesonly", "no").lower() != "yes",
        known_hosts=tuple(Path(name).expanduser() for name in known_hosts),
        known_as=config.get("hostkeyalias", host if int(port) == SSH_PORT else f"[{host}]:{int(port)}"),
    )


def _configured(alias: str) -> paramiko.SSHConfigDict:
    path = Path("~/.ssh/config").expanduser()
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else ""
        config = paramiko.SSHConfig.from_text(text).lookup(alias)
    except (OSError, paramiko.SSHException) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if any((config.get(key) or "none") != "none" for key in ("proxyjump", "proxycommand")):
        raise UsageError(
            f"{path} reaches {alias} through a proxy, which armplan cannot do. Forward a port with "
            f"`ssh -N -L 2222:localhost:22 {alias}` and use --host USER@localhost:2222."
        )
    return config
