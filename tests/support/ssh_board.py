"""A board on loopback: real Dropbear, no SFTP, no Python, and only tools that Yocto's BusyBox has.

It is an emulated Cortex-A9 in a user namespace. Where there are no namespaces, it is this machine's own Dropbear.
"""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support.arm_root import arm_root

USER, PASSWORD = "board", "petalinux"
PASSWORD_HASH = "$6$armplan$WnKS77eR1lsDGnp9xX0mS0mZTYl1Xt84dgy/d1shOuC6yQeT092Bmmwb6vusD80ZB6/Dm43/CU6ZmHiPiFU.21"
APPLETS = "awk cat chmod dd df id ln ls mkdir mv od rm rmdir sha256sum sleep sync tr uname".split()  # noqa: SIM905
BINFMT = Path("/usr/lib/binfmt.d/qemu-arm.conf")
MOUNT_BINFMT = "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc"
ENTER_ROOT = f"""
    set -e; root=$1 debian=$2; shift 2
    {MOUNT_BINFMT}
    grep '^:' {BINFMT} > /proc/sys/fs/binfmt_misc/register
    mount --rbind /dev "$root/dev"
    for folder in lib usr/lib usr/sbin; do mount --bind "$debian/$folder" "$root/$folder"; done
    exec env -i QEMU_CPU=cortex-a9 unshare -U --map-user=1000 --map-group=1000 --root="$root" /usr/sbin/dropbear "$@"
"""
START_SECONDS = 60


@dataclass(frozen=True)
class SshBoard:
    name: str
    port: int
    home: Path
    key: Path

    @property
    def host(self):
        return f"{USER}@127.0.0.1:{self.port}"


def write_key(path, passphrase=None):
    """Returns the public half."""
    key = Ed25519PrivateKey.generate()
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, lock))
    path.chmod(0o600)
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


@contextmanager
def ssh_board(root):
    home = root / "home" / USER
    for folder in home, home / ".ssh", root / "etc":
        folder.mkdir(mode=0o700, parents=True)
    (home / ".ssh/authorized_keys").write_text(write_key(root / "id") + "\n")
    (home / ".ssh/authorized_keys").chmod(0o600)
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    name, command = ("zynq", _arm_dropbear(root)) if _has_namespaces() else ("local", _own_dropbear(root, home))
    with (root / "log").open("w") as log:
        server = subprocess.Popen([*command, "-F", "-E", "-e", "-j", "-k", "-p", f"127.0.0.1:{port}"], stderr=log)
    try:
        _wait_for(server, port, root / "log")
        yield SshBoard(name, port, home, root / "id")
    finally:
        server.kill()
        server.wait()


def _has_namespaces():
    return BINFMT.exists() and not subprocess.run(["unshare", "-Urm", "sh", "-c", MOUNT_BINFMT]).returncode


def _arm_dropbear(root):
    debian = arm_root("armhf")
    for folder in "bin", "dev", "etc/dropbear", "lib", "usr/lib", "usr/sbin":
        (root / folder).mkdir(parents=True)
    shutil.copy(debian / "bin/dash", root / "bin/sh")  # Debian's BusyBox shell would find all its other applets
    shutil.copy(debian / "bin/busybox", root / "bin")
    for applet in APPLETS:
        (root / "bin" / applet).symlink_to("busybox")
    _write_accounts(root, 1000, 1000, f"/home/{USER}")
    return ["unshare", "-Urm", "sh", "-c", ENTER_ROOT, "sh", root, debian, "-R", "-P", "/etc/pid"]


def _own_dropbear(root, home):
    """nss_wrapper gives it an account of its own, which keeps the tests out of the real home folder."""
    dropbear = shutil.which("dropbear") or shutil.which("/usr/sbin/dropbear")
    wrapper = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
    if not (dropbear and wrapper):
        pytest.skip("needs user namespaces and qemu-user-static, or else dropbear-bin and libnss-wrapper")
    _write_accounts(root, os.getuid(), os.getgid(), home)
    subprocess.run(["dropbearkey", "-t", "ed25519", "-f", root / "etc/hostkey"], check=True, capture_output=True)
    accounts = [f"NSS_WRAPPER_PASSWD={root}/etc/passwd", f"NSS_WRAPPER_GROUP={root}/etc/group"]
    return ["env", f"LD_PRELOAD={wrapper}", *accounts, dropbear, "-r", root / "etc/hostkey", "-P", root / "etc/pid"]


def _write_accounts(root, uid, gid, home):
    (root / "etc/passwd").write_text(f"{USER}:{PASSWORD_HASH}:{uid}:{gid}::{home}:/bin/sh\n")
    (root / "etc/group").write_text(f"{USER}:x:{gid}:\n")


def _wait_for(server, port, log):
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            return socket.create_connection(("127.0.0.1", port)).close()
        except ConnectionRefusedError:
            assert server.poll() is None and time.monotonic() < deadline, f"Dropbear did not start:\n{log.read_text()}"
            time.sleep(0.05)
