"""Finds the sequences of instructions that a Cortex-A53 may execute wrongly, in a linked AArch64 program."""

import struct
from collections.abc import Iterator

import numpy as np

from ..ir.graph import Array

PT_LOAD, EXECUTABLE = 1, 1
LOAD_OR_STORE, UNSIGNED_OFFSET = (0x0A000000, 0x08000000), (0x3B000000, 0x39000000)
ADRP, WIDE_MULTIPLY = (0x9F000000, 0x90000000), (0xFF000000, 0x9B000000)
"""Each is a mask and the bits under it."""

ZERO_REGISTER = 31


def sites_of_843419(program: bytes) -> list[int]:
    """An ADRP in a page's last two words, any access, and within two more an access through the ADRP's register.

    That is a little more than the erratum needs, so no real site is missed.
    """
    sites = []
    for address, words in _code(program):
        addresses = address + 4 * np.arange(len(words))
        for at in np.flatnonzero(_are(words, ADRP) & (addresses % 4096 >= 4088)).tolist():
            later = words[at + 2 : at + 4]
            uses_page = _are(later, UNSIGNED_OFFSET) & (later >> 5 & 31 == words[at] & 31)
            if uses_page.any() and _are(words[at + 1], LOAD_OR_STORE):
                sites.append(int(addresses[at]))
    return sites


def sites_of_835769(program: bytes) -> list[int]:
    """A 64-bit multiply-accumulate straight after a memory access."""
    sites = []
    for address, words in _code(program):
        accumulates = (
            _are(words, WIDE_MULTIPLY) & np.isin(words >> 21 & 7, (0, 1, 5)) & (words >> 10 & 31 != ZERO_REGISTER)
        )
        sites += (address + 4 * np.flatnonzero(_are(words[:-1], LOAD_OR_STORE) & accumulates[1:])).tolist()
    return sites


def _are(words: Array, kind: tuple[int, int]) -> Array:
    return np.asarray(words & kind[0] == kind[1])


def _code(program: bytes) -> Iterator[tuple[int, Array]]:
    """The address and the words of each executable segment of an ELF file."""
    (table,), (entry_bytes, count) = struct.unpack_from("<Q", program, 32), struct.unpack_from("<HH", program, 54)
    for index in range(count):
        kind, flags, offset, address, _, size = struct.unpack_from("<IIQQQQ", program, table + index * entry_bytes)
        if kind == PT_LOAD and flags & EXECUTABLE:
            yield address, np.frombuffer(program, "<u4", size // 4, offset)
