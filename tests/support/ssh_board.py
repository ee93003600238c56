"""A board on loopback: real Dropbear or OpenSSH, no SFTP, no Python, and only tools that Yocto's BusyBox has.

It is an emulated ARM userland in a user namespace. Where there are no namespaces, it is this machine's own Dropbear.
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
from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key

from support.arm_root import arm_root

USER, PASSWORD = "board", "petalinux"
PASSWORD_HASH = "$6$armplan$WnKS77eR1lsDGnp9xX0mS0mZTYl1Xt84dgy/d1shOuC6yQeT092Bmmwb6vusD80ZB6/Dm43/CU6ZmHiPiFU.21"
APPLETS = "awk cat chmod dd df id ln ls mkdir mv od rm rmdir sha256sum sleep sync tr".split()  # noqa: SIM905
BINFMT = Path("/usr/lib/binfmt.d/qemu-arm.conf")
MOUNT_BINFMT = "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc"
ENTER_ROOT = f"""
    set -e; root=$1 debian=$2 qemu=$3 cpu=$4 mounts=$5; shift 5
    {MOUNT_BINFMT}
    grep '^:' {BINFMT.parent}/$qemu.conf > /proc/sys/fs/binfmt_misc/register
    mount --rbind /dev "$root/dev"
    mount -t tmpfs -o noexec tmpfs "$root/dev/shm"
    for folder in lib usr/lib usr/sbin; do mount --bind "$debian/$folder" "$root/$folder"; done
    cd "$root"; eval "$mounts"
    exec env -i QEMU_CPU=$cpu unshare -U --map-user=1000 --map-group=1000 --root="$root" "$@"
"""
START_SECONDS = 60
DROPBEAR = ("-F", "-E", "-e", "-j", "-k")
EXPIRED_USER = "newcomer"
"""OpenSSH's boards also have this account, whose password must be changed."""


@dataclass(frozen=True)
class Hardware:
    architecture: str = "armhf"
    qemu_cpu: str = "cortex-a9"
    kernel: str = "armv7l"
    compatible: tuple[str, ...] = ("xlnx,zynq-zed", "xlnx,zynq-7000")
    parts: tuple[int, ...] = (0xC09, 0xC09)
    features: str = "half thumb fastmult vfp edsp neon vfpv3 tls vfpd32"

    @property
    def cpuinfo(self):
        entry = "processor\t: {}\nFeatures\t: {}\nCPU implementer\t: 0x41\nCPU part\t: {:#x}\n\n"
        return "".join(entry.format(index, self.features, part) for index, part in enumerate(self.parts))


ZYNQ = Hardware()
ZYNQMP = Hardware("arm64", "cortex-a53", "aarch64", ("xlnx,zynqmp",), (0xD03,) * 4, "fp asimd aes crc32 cpuid")
PI4_32_BIT = Hardware("armhf", "max", "aarch64", ("brcm,bcm2711",), (0xD08,) * 4, "fp asimd evtstrm crc32 cpuid")


@dataclass(frozen=True)
class SshBoard:
    name: str
    port: int
    home: Path
    key: Path
    root: Path

    @property
    def host(self):
        return f"{USER}@127.0.0.1:{self.port}"

    @property
    def login(self):
        return "--host", self.host, "--identity", self.key, "--accept-host-key"


def write_key(path, passphrase=None, rsa=False):
    """Returns the public half."""
    key = generate_private_key(65537, 2048) if rsa else Ed25519PrivateKey.generate()
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, lock))
    path.chmod(0o600)
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


@contextmanager
def ssh_board(root, hardware=None, mounts="", openssh=None, native=False):
    """`mounts` is a script, run in the root before the server starts. `openssh` is a list of sshd's options."""
    emulated = not native and _has_namespaces()
    if not emulated and (hardware or mounts or openssh is not None):
        pytest.skip("needs user namespaces and qemu-user-static")
    home = root / "home" / USER
    for folder in home, home / ".ssh", root / "etc":
        folder.mkdir(mode=0o700, parents=True)
    (home / ".ssh/authorized_keys").write_text(write_key(root / "id") + "\n")
    (home / ".ssh/authorized_keys").chmod(0o600)
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    address = f"127.0.0.1:{port}"
    if not emulated:
        command = [*_own_dropbear(root, home), *DROPBEAR, "-p", address]
    elif openssh is None:
        command = [*_enter(root, hardware or ZYNQ, mounts), "/usr/sbin/dropbear", *DROPBEAR, "-R", "-p", address]
    else:
        command = [*_enter(root, ZYNQ, mounts, "openssh-server"), *_sshd(root, [f"ListenAddress {address}", *openssh])]
    with (root / "log").open("w") as log:
        server = subprocess.Popen(command, stderr=log)
    try:
        _wait_for(server, port, root / "log")
        yield SshBoard("zynq" if emulated else "local", port, home, root / "id", root)
    finally:
        server.kill()
        server.wait()


def _has_namespaces():
    return BINFMT.exists() and not subprocess.run(["unshare", "-Urm", "sh", "-c", MOUNT_BINFMT]).returncode


def _enter(root, hardware, mounts, package=None):
    debian = arm_root(hardware.architecture)
    for folder in "bin", "dev", "etc/dropbear", "lib", "proc/device-tree", "usr/lib", "usr/sbin", "var/tmp":
        (root / folder).mkdir(parents=True)
    shutil.copy(debian / "bin/dash", root / "bin/sh")  # Debian's BusyBox shell would find all its other applets
    shutil.copy(debian / "bin/busybox", root / "bin")
    for applet in APPLETS:
        (root / "bin" / applet).symlink_to("busybox")
    (root / "bin/uname").write_text(f'#!/bin/sh\n[ "$1" = -m ] && echo {hardware.kernel} || echo 6.1.0\n')
    (root / "bin/uname").chmod(0o755)
    (root / "proc/cpuinfo").write_text(hardware.cpuinfo)
    (root / "proc/meminfo").write_text("MemTotal:  500000 kB\nMemFree:  300000 kB\nMemAvailable:  400000 kB\n")
    (root / "proc/mounts").write_text("/dev/root / ext4 rw 0 0\n")
    (root / "proc/device-tree/model").write_text("Test board\0")
    (root / "proc/device-tree/compatible").write_text("".join(f"{name}\0" for name in hardware.compatible))
    _write_accounts(root, 1000, 1000, f"/home/{USER}")
    qemu = {"armhf": "qemu-arm", "arm64": "qemu-aarch64"}[hardware.architecture]
    libraries = arm_root(hardware.architecture, package)
    return ["unshare", "-Urm", "sh", "-c", ENTER_ROOT, "sh", root, libraries, qemu, hardware.qemu_cpu, mounts]


def _sshd(root, options):
    write_key(root / "etc/ed25519")
    write_key(root / "etc/rsa", rsa=True)
    with (root / "etc/passwd").open("a") as accounts:
        accounts.write(f"{EXPIRED_USER}:x:1000:1000::/home/{USER}:/bin/sh\n")
    (root / "etc/shadow").write_text(f"{EXPIRED_USER}:{PASSWORD_HASH}:0:0:99999:7:::\n")
    usual = ["HostKey /etc/ed25519", "HostKey /etc/rsa", "PidFile none", "StrictModes no", "SetEnv QEMU_CPU=cortex-a9"]
    (root / "etc/sshd_config").write_text("\n".join([*options, *usual, ""]))
    return ["/usr/sbin/sshd", "-D", "-e", "-f", "/etc/sshd_config"]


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
            assert server.poll() is None and time.monotonic() < deadline, (
                f"The server did not start:\n{log.read_text()}"
            )
            time.sleep(0.05)
