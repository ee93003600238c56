"""A board on a pseudo-terminal, with only tools that Yocto's BusyBox has, and a cable that can be made bad.

It is an emulated Cortex-A9 in a user namespace. Where there are no namespaces, it is this machine's own shell.
"""

import os
import random
import select
import shutil
import subprocess
import termios
import threading
import tty
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from armplan import Listener, Target
from armplan_boards import CORES
from support.arm_root import arm_root

APPLETS = (
    "awk cat chmod dd df gunzip id kill ln ls mkdir mv od printf rm rmdir sha256sum sleep stty sync tar touch tr uname"
)
BINFMT = Path("/usr/lib/binfmt.d/qemu-arm.conf")
MOUNT_BINFMT = "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc"
ENTER_ROOT = f"""
    set -e; root=$1 debian=$2; shift 2
    {MOUNT_BINFMT}
    grep '^:' {BINFMT} > /proc/sys/fs/binfmt_misc/register
    mount --rbind /dev "$root/dev"
    for folder in lib usr/lib; do mount --bind "$debian/$folder" "$root/$folder"; done
    exec env -i QEMU_CPU=cortex-a9 HOME=/home USER=root unshare --root="$root" /bin/sh -c "$1"
"""
CPUINFO = "processor : 0\nFeatures : half thumb vfp edsp neon vfpv3 vfpd32\nCPU implementer : 0x41\nCPU part : 0xc09\n"
KERNEL_LINES = (b"[  312.004211] macb e000b000.ethernet eth0: link down\r\n", b"random: crng init done\r\n")
OPEN_SHELL = "exec sh -i"


class ScriptedListener(Listener):
    def __init__(self, *secrets):
        self.secrets, self.notices = list(secrets), []

    def ask_secret(self, prompt):
        return self.secrets.pop(0) if self.secrets else None

    def notice(self, text):
        self.notices.append(text)


def connect(address, listener=None, **options):
    return closing(Target(serial=address, **options).connect(CORES["cortex-a9"], listener or ScriptedListener()))


class Cable:
    """Carries bytes between two pseudo-terminals. Rates are per byte, and noise goes both ways."""

    def __init__(self, host_end, board_end):
        self.corruption_rate = self.kernel_line_rate = 0
        self.cut_after = None
        """A count of sent bytes, after which nothing passes."""
        self.sent = self.returned = self.corrupted = self.kernel_lines = 0
        self._host_end, self._board_end = host_end, board_end
        self._random = random.Random(0)
        self._port_errors = True

    def carry(self):
        queues = {self._host_end: bytearray(), self._board_end: bytearray()}
        for end in queues:
            os.set_blocking(end, False)
        while self._port_errors:
            readable, writable, _ = select.select(queues, [end for end in queues if queues[end]], [], 0.05)
            for end in writable:
                with suppress(BlockingIOError):
                    del queues[end][: os.write(end, queues[end])]
            for end in readable:
                with suppress(BlockingIOError):  # Ctrl-C empties a terminal's queues
                    data = os.read(end, 4096)
                    if self.cut_after is not None and self.sent >= self.cut_after:
                        continue
                    if end == self._host_end:
                        self.sent += len(data)
                        queues[self._board_end] += self._corrupt(data)
                    else:
                        self.returned += len(data)
                        queues[self._host_end] += self._corrupt(self._interject(data))

    def unplug(self):
        self._port_errors = False

    def _corrupt(self, data):
        data = bytearray(data)
        for place in self._places(data, self.corruption_rate):
            data[place] ^= self._random.randrange(1, 256)
            self.corrupted += 1
        return data

    def _interject(self, data):
        for place in reversed(self._places(data, self.kernel_line_rate)):
            data = data[:place] + self._random.choice(KERNEL_LINES) + data[place:]
            self.kernel_lines += 1
        return data

    def _places(self, data, rate):
        return [place for place in range(len(data)) if self._random.random() < rate] if rate else []


@dataclass(frozen=True)
class SerialBoard:
    name: str
    device: str
    home: Path
    scratch: Path
    """Where the receiver goes."""

    cable: Cable
    terminal: int

    def terminal_settings(self):
        return termios.tcgetattr(self.terminal)


@contextmanager
def serial_board(root, program=OPEN_SHELL):
    """`program` is the script that holds the console."""
    (root / "home").mkdir(parents=True)
    name, scratch, command = _arm_shell(root) if _has_namespaces() else _own_shell(root)
    with ExitStack() as stack:
        (host_end, port), (board_end, terminal) = os.openpty(), os.openpty()
        for end in host_end, port, board_end, terminal:
            stack.callback(os.close, end)
        tty.setraw(port)
        cable = Cable(host_end, board_end)
        carrier = threading.Thread(target=cable.carry, daemon=True)
        carrier.start()
        stack.callback(carrier.join)
        stack.callback(cable.unplug)
        shell = subprocess.Popen(["setsid", "-c", *command, program], stdin=terminal, stdout=terminal, stderr=terminal)
        stack.callback(shell.wait)
        stack.callback(shell.kill)
        yield SerialBoard(name, os.ttyname(port), root / "home", scratch, cable, terminal)


def _has_namespaces():
    return BINFMT.exists() and not subprocess.run(["unshare", "-Urm", "sh", "-c", MOUNT_BINFMT]).returncode


def _arm_shell(root):
    debian = arm_root("armhf")
    for folder in "bin", "dev", "lib", "proc", "tmp", "usr/lib":
        (root / folder).mkdir(parents=True)
    shutil.copy(debian / "bin/dash", root / "bin/sh")  # Debian's BusyBox shell would find all its other applets
    shutil.copy(debian / "bin/busybox", root / "bin")
    for applet in APPLETS.split():
        (root / "bin" / applet).symlink_to("busybox")
    (root / "proc/cpuinfo").write_text(CPUINFO)
    return "zynq", root / "tmp/.armplan-root", ["unshare", "-Urm", "sh", "-c", ENTER_ROOT, "sh", root, debian]


def _own_shell(root):
    user = f"test-{os.getpid()}"
    environment = ["env", "-i", "-C", root, "PATH=/usr/bin:/bin", f"HOME={root}/home", f"USER={user}"]
    return "local", Path(f"/tmp/.armplan-{user}"), [*environment, "sh", "-c"]
