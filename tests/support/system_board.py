"""Whole boards under QEMU's system emulator: Debian's kernel, BusyBox, Dropbear, and a login on the console."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from armplan_compiler.bundle.toolchain import cache_folder
from support.arm_root import TRIPLES, arm_root
from support.ssh_board import PASSWORD_HASH, USER, write_key

BOOT_SECONDS = 600
LIBRARIES = "ld-linux* libc.so.6 libm.so.6 libgcc_s.so.1 libz.so.1 libcrypt.so.1 libtom*.so.1 libgmp.so.10"
ETHERNET_MODULES = "macb phylink libphy of_mdio fwnode_mdio fixed_phy mdio_devres"
ABSENT_FROM_YOCTO = "base64 uudecode rx timeout taskset cksum xz"
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
cd /bin; rm -f sh {ABSENT_FROM_YOCTO}; ln -s dash sh; cd /
mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev
if [ "$ethernet" ]; then
    depmod; modprobe $ethernet
    ip address add 10.0.2.15/24 dev eth0; ip link set eth0 up
    dropbear -s -R
fi
while :; do setsid getty -L 115200 $terminal; done
"""


@dataclass(frozen=True)
class Machine:
    architecture: str
    kernel_package: str
    emulator: str
    options: str
    terminal: str
    ethernet: str = ""


ZCU102 = Machine("arm64", "linux-image-arm64", "qemu-system-aarch64", "-M xlnx-zcu102 -m 1G", "ttyPS0", "macb")
# Debian's kernel leaves out the Zynq-7000. This machine has the same core.
VEXPRESS_A9 = Machine(
    "armhf", "linux-image-armmp", "qemu-system-arm", "-M vexpress-a9 -smp 2 -m 512 -global pl041.audiodev=a", "ttyAMA0"
)


@dataclass(frozen=True)
class SystemBoard:
    host: str
    key: Path
    console: str


@contextmanager
def system_board(machine, folder):
    for tool in machine.emulator, "dtc", "cpio", "mmdebstrap":
        if not shutil.which(tool):
            pytest.skip("needs qemu-system-arm, device-tree-compiler, cpio and mmdebstrap")
    kernel = _kernel(machine)
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    screen = folder / "screen"
    screen.touch()
    command = [
        *(machine.emulator, *machine.options.split(), "-display", "none", "-monitor", "none", "-audiodev", "none,id=a"),
        *("-kernel", kernel / "image", "-initrd", _initrd(machine, kernel, folder)),
        *("-dtb", _device_tree(machine, kernel, folder)),
        *("-chardev", f"pty,id=console,logfile={screen}", "-serial", "chardev:console"),
        *("-nic", f"user,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22" if machine.ethernet else "none"),
        "-append",
        f"console={machine.terminal} quiet cryptomgr.notests terminal={machine.terminal} ethernet={machine.ethernet}",
    ]
    with (folder / "log").open("w") as log:
        qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + BOOT_SECONDS
        while b"login: " not in screen.read_bytes():
            assert qemu.poll() is None and time.monotonic() < deadline, f"no boot: see the files in {folder}"
            time.sleep(0.5)
        console = re.search(r"/dev/pts/\d+", (folder / "log").read_text())[0]
        yield SystemBoard(f"root@127.0.0.1:{port}", folder / "id", console)
    finally:
        qemu.kill()
        qemu.wait()


def _kernel(machine):
    """A cached folder with the kernel's image, and the few modules and device trees that the machines use."""
    kept = cache_folder() / "test-kernels" / machine.architecture
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=kept.parent) as scratch:
            root, chosen = Path(scratch, "root"), Path(scratch, "chosen")
            options = f"--architectures={machine.architecture}", f"--include={machine.kernel_package}"
            command = ["mmdebstrap", "--variant=extract", "--mode=chrootless", *options, "bookworm", root]
            subprocess.run(command, check=True, capture_output=True)
            (modules,) = root.glob("lib/modules/*")
            (chosen / "modules" / modules.name).mkdir(parents=True)
            shutil.copy(next(root.glob("boot/vmlinuz*")), chosen / "image")
            _copy(modules, [f"**/{name}.ko" for name in ETHERNET_MODULES.split()], chosen / "modules" / modules.name)
            _copy(root, ["usr/lib/*/vexpress-v2p-ca9.dtb"], chosen)
            chosen.rename(kept)
    return kept


def _initrd(machine, kernel, folder):
    debian, root = arm_root(machine.architecture), folder / "root"
    for name in "bin", "lib", "etc/dropbear", "root/.ssh", "proc", "sys", "dev", "tmp":
        (root / name).mkdir(parents=True)
    _copy(debian, ["bin/busybox", "bin/dash", "usr/sbin/dropbear"], root / "bin")
    for libraries in "lib", "usr/lib":
        _copy(debian / libraries / TRIPLES[machine.architecture], LIBRARIES.split(), root / "lib")
    shutil.copytree(kernel / "modules", root / "lib/modules")
    (root / "root/.ssh/authorized_keys").write_text(write_key(folder / "id") + "\n")
    (root / "etc/passwd").write_text(f"root::0:0::/root:/bin/sh\n{USER}:{PASSWORD_HASH}:1000:1000::/tmp:/bin/sh\n")
    (root / "etc/group").write_text("root:x:0:\n")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o700)
    script = "chmod -R go+rX-w . && chmod 1777 tmp && find . | cpio -o -H newc -R 0:0 --quiet > ../initrd"
    subprocess.run(["sh", "-c", script], cwd=root, check=True)
    return folder / "initrd"


def _device_tree(machine, kernel, folder):
    tree = folder / "board.dtb"
    if machine is ZCU102:
        subprocess.run(["dtc", "-q", "-o", tree, Path(__file__).with_name("zcu102.dts")], check=True)
    else:
        shutil.copy(kernel / "vexpress-v2p-ca9.dtb", tree)
        names = "xlnx,zynq-7000", "arm,vexpress,v2p-ca9", "arm,vexpress"
        subprocess.run(["fdtput", "-ts", tree, "/", "compatible", *names], check=True)
    return tree


def _copy(source, patterns, destination):
    for pattern in patterns:
        for file in source.glob(pattern):
            shutil.copy(file, destination)
