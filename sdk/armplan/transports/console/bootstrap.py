"""Installs the receiver by typing printf commands, and checks it with sha256sum. Yocto's BusyBox has no base64."""

import gzip
import hashlib
from pathlib import Path

from armplan_compiler.bundle.toolchain import build_freestanding
from armplan_compiler.errors import BoardError

from .shell import Shell

RECEIVER = "receiver"
PLACES = '/tmp /var/tmp /dev/shm /run "$HOME"'
PIECE_BYTES = 200
"""At up to four characters each, a piece fits the 1,024 of BusyBox's line editor."""

ARCHITECTURES = {"aarch64": "aarch64", "armv7l": "armv7", "armv8l": "armv7", "x86_64": "x86_64"}
FIND_FOLDER = (
    f"for p in {PLACES}; do d=$p/.armplan-$USER; mkdir -pm700 $d && [ -O $d ] && echo : >$d/t && chmod +x $d/t && $d/t"
    " && echo $d && break; done 2>/dev/null"
)


def install_receiver(shell: Shell, name: str) -> str:
    """Returns the receiver's folder, which is private, and is the same each time so that uploads can resume."""
    machine = shell.ask("uname -m")
    if machine not in ARCHITECTURES:
        raise BoardError(f"the board on {name} is {machine!r}, but armplan needs little-endian ARMv7 or AArch64.")
    program = build_freestanding(Path(__file__).with_name("receiver.c"), ARCHITECTURES[machine])
    folder = shell.ask(FIND_FOLDER)
    if not folder:
        raise BoardError(f"none of {PLACES} on {name} is both writable and executable. Free some space, or mount one.")

    packed = gzip.compress(program, mtime=0)
    pieces = {f"p{at // PIECE_BYTES}": packed[at : at + PIECE_BYTES] for at in range(0, len(packed), PIECE_BYTES)}
    for file, piece in pieces.items():
        _write(shell, name, folder, file, f"printf '{_printf_escaped(piece)}'", piece)
    _write(shell, name, folder, RECEIVER, f"cat {' '.join(pieces)} | gunzip", program)
    return folder


def _write(shell: Shell, name: str, folder: str, file: str, producer: str, data: bytes) -> None:
    digest = hashlib.sha256(data).hexdigest()
    command = f"exec 2>&1; cd {folder} && {producer} >{file} && chmod +x {file} && sha256sum {file}"
    answer = shell.ask(command, lambda answer: digest in answer)
    if digest not in answer:
        raise BoardError(
            f"cannot write to {folder} on {name}: {answer.strip()}\n"
            "It needs free space, and the board needs printf, gunzip and sha256sum."
        )


def _printf_escaped(data: bytes) -> str:
    """Escapes every byte but letters, so that a garbled quote cannot turn the rest into a command."""
    return "".join(chr(byte) if bytes([byte]).isalpha() else f"\\{byte:o}" for byte in data)
