"""What a board really is. `uname -m` names only its kernel, so this reads its shell's ELF header and /proc."""

import json
import re
import struct
from collections import Counter
from dataclasses import dataclass
from shlex import quote

from ..transports.base import Transport
from .folder import Storage, find_storage

ELF_MACHINES = {3: "i686", 40: "armv7", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
ELF_HEADER_BYTES = 52
EF_ARM_ABI_FLOAT_HARD = 0x400
AT_PAGESZ = 6
ARM_LIMITED = 0x41

PYTHONS = "/usr/local/share/pynq-venv/bin/python3 python3"
"""PYNQ's virtualenv is on the PATH of login shells only."""

PYTHON_QUERY = (
    "import sys, json, importlib.util as u; "
    'print(json.dumps([sys.executable, sys.version.split()[0], *(bool(u.find_spec(m)) for m in ("numpy", "cffi"))]))'
)
# Yocto's od has only the traditional options, and no -t, -A or -N.
QUERIES = {
    "kernel": "uname -m; uname -r",
    "elf": f"dd if=/bin/sh bs={ELF_HEADER_BYTES} count=1 | od -bv",
    "auxv": "od -bv /proc/self/auxv",
    "cpuinfo": "cat /proc/cpuinfo",
    "meminfo": "awk '/^Mem/' /proc/meminfo",
    "model": r"tr '\0' '\n' < /proc/device-tree/model",
    "compatible": r"tr '\0' '\n' < /proc/device-tree/compatible",
    "libc": "ls /lib/ld-musl*; for c in /lib*/libc.so.6 /lib/*/libc.so.6; do $c | awk 'NR == 1'; done",
    "python": f"for p in {PYTHONS}; do $p -c {quote(PYTHON_QUERY)} && break; done",
    "opencl": "ls -d /etc/OpenCL/vendors/*.icd /usr/lib*/libOpenCL.so* /usr/lib/*/libOpenCL.so* /usr/lib/*/libmali*",
}


@dataclass(frozen=True)
class Cpus:
    part: int | None
    """The `CPU part` of /proc/cpuinfo, for cores of Arm's own design."""

    count: int


@dataclass(frozen=True)
class Python:
    path: str
    version: str
    numpy: bool
    cffi: bool


@dataclass(frozen=True)
class System:
    """A field is None or empty where the board does not report it."""

    target: str
    model: str | None
    compatible: tuple[str, ...]
    kernel_machine: str
    kernel_release: str
    userland: str
    """armv7 for any 32-bit ARM, aarch64, or another machine's name."""

    soft_float: bool
    cpus: tuple[Cpus, ...]
    features: tuple[str, ...]
    """The features that all the cores have."""

    page_bytes: int | None
    libc: str | None
    memory_bytes: int | None
    available_memory_bytes: int | None
    storage: Storage
    python: Python | None
    opencl: tuple[str, ...]


def probe(transport: Transport, folder: str | None = None) -> System:
    answers = _ask(transport)
    machine, release, *_ = (*answers["kernel"].split(), "", "")
    userland, word_bytes, soft_float = _userland(_parse_octal_dump(answers["elf"]), machine)
    cpus, features = read_cpuinfo(answers["cpuinfo"])
    memory = {name: int(size) * 1024 for name, size in re.findall(r"(\w+): +(\d+) kB", answers["meminfo"])}
    return System(
        target=transport.name,
        model=answers["model"] or None,
        compatible=tuple(answers["compatible"].split()),
        kernel_machine=machine,
        kernel_release=release,
        userland=userland,
        soft_float=soft_float,
        cpus=cpus,
        features=features,
        page_bytes=_page_bytes(_parse_octal_dump(answers["auxv"]), word_bytes),
        libc=_libc(answers["libc"]),
        memory_bytes=memory.get("MemTotal"),
        available_memory_bytes=memory.get("MemAvailable"),
        storage=find_storage(transport, folder),
        python=_python(answers["python"]),
        opencl=tuple(answers["opencl"].splitlines()),
    )


def read_cpuinfo(text: str) -> tuple[tuple[Cpus, ...], tuple[str, ...]]:
    def values(key: str) -> list[str]:
        return re.findall(rf"^{key}[ \t]*:[ \t]*(.*)$", text, re.MULTILINE)

    designs = zip(values("CPU implementer"), values("CPU part"), strict=False)
    parts = [int(part, 16) if int(maker, 16) == ARM_LIMITED else None for maker, part in designs]
    if len(parts) <= 1:  # old kernels describe only the first core
        parts = (parts or [None]) * max(len(values("processor")), len(parts))
    features = [set(line.split()) for line in values("Features")] or [set()]
    return tuple(Cpus(*group) for group in Counter(parts).items()), tuple(sorted(set.intersection(*features)))


def _ask(transport: Transport) -> dict[str, str]:
    script = "\n".join(f"echo; echo @@; {{ {command}; }} 2> /dev/null" for command in QUERIES.values())
    _, *answers = transport.check_output("probe the system", f"{script}\necho").split("\n@@\n")
    return dict(zip(QUERIES, map(str.strip, answers), strict=True))


def _parse_octal_dump(dump: str) -> bytes:
    return bytes(int(octal, 8) for line in dump.splitlines() for octal in line.split()[1:])


def _userland(header: bytes, kernel_machine: str) -> tuple[str, int, bool]:
    """Its architecture, the bytes in a word, and whether floats are passed in integer registers."""
    if len(header) < ELF_HEADER_BYTES or not header.startswith(b"\x7fELF"):
        return ("armv7", 4, False) if kernel_machine.startswith("armv") else (kernel_machine, 8, False)
    word_bytes, machine, flags = 4 * header[4], *struct.unpack_from("<H16xI", header, 18)
    name = ELF_MACHINES.get(machine, f"ELF machine {machine}")
    return name, word_bytes, name == "armv7" and not flags & EF_ARM_ABI_FLOAT_HARD


def _page_bytes(auxv: bytes, word_bytes: int) -> int | None:
    words = [int.from_bytes(auxv[start : start + word_bytes], "little") for start in range(0, len(auxv), word_bytes)]
    return dict(zip(words[::2], words[1::2], strict=False)).get(AT_PAGESZ)


def _libc(answer: str) -> str | None:
    if version := re.search(r"GNU C Library.* version (\d+\.\d+)", answer):
        return f"glibc {version[1]}"
    return "musl" if "ld-musl" in answer else None


def _python(answer: str) -> Python | None:
    """Reads the last line only, since a sitecustomize may print others."""
    return Python(*json.loads(answer.splitlines()[-1])) if answer.endswith("]") else None
