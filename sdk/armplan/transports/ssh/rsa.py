"""RSA with SHA-1, which paramiko dropped and old Dropbear needs. Only the connections made here allow it."""

from threading import Event
from typing import ClassVar

import paramiko
from cryptography.hazmat.primitives import hashes

SSH_RSA = "ssh-rsa"


def predates_sha2(connection: paramiko.Transport) -> bool:
    """Servers began to list their signature algorithms when RSA gained SHA-2."""
    return "server-sig-algs" not in connection.server_extensions  # type: ignore[attr-defined]


class Key(paramiko.RSAKey):
    HASHES: ClassVar = {**paramiko.RSAKey.HASHES, SSH_RSA: hashes.SHA1}  # type: ignore[misc]


class Connection(paramiko.Transport):
    """Still prefers any better algorithm that the server has."""

    _key_info: ClassVar = {**paramiko.Transport._key_info, SSH_RSA: Key}  # type: ignore[attr-defined]
    _preferred_keys = (*paramiko.Transport._preferred_keys, SSH_RSA)  # type: ignore[attr-defined]
    _preferred_pubkeys = (*paramiko.Transport._preferred_pubkeys, SSH_RSA)  # type: ignore[attr-defined]

    def auth_publickey(self, username: str, key: paramiko.PKey, event: Event | None = None) -> list[str]:
        if self.host_key_type == SSH_RSA or predates_sha2(self):
            self._preferred_pubkeys = (SSH_RSA, *self._preferred_pubkeys)
        return super().auth_publickey(username, Key(key=key.key) if isinstance(key, paramiko.RSAKey) else key, event)
