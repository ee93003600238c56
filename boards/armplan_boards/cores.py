"""The CPU cores that code can be built and tuned for."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

Architecture: TypeAlias = Literal["armv7", "aarch64", "native"]
"""`native` is the compiling machine, whatever it is, in portable C."""

Tuning: TypeAlias = Literal["a9", "a53", "a55", "a72", "a76", "portable"]


@dataclass(frozen=True)
class Rates:
    int8_macs: int
    float_macs: int
    """At their peak, per cycle."""

    cycles_per_missed_byte: float
    """The cost of a miss in the last cache, over the bytes in a line."""


RATES: dict[Tuning, Rates] = {
    "a9": Rates(4, 2, 54 / 32),
    "a53": Rates(4, 4, 35 / 64),
    "a55": Rates(16, 4, 35 / 64),
    "a72": Rates(8, 4, 32 / 64),
    "a76": Rates(32, 8, 8 / 64),
    "portable": Rates(16, 8, 0.2),
}


@dataclass(frozen=True)
class Core:
    name: str
    architecture: Architecture
    tuning: Tuning
    """The core whose pipeline its kernels are chosen and scheduled for."""

    zig_cpu: str
    qemu_cpu: str
    l1_bytes: int
    l2_bytes: int
    dot_product: bool = False
    fp16: bool = False
    part: int | None = None
    """The `CPU part` of /proc/cpuinfo."""

    @property
    def rates(self) -> Rates:
        return RATES[self.tuning]


KIB = 1024

# Crypto is optional, and the Raspberry Pi lacks it, but LLVM's names imply it.
# Where QEMU 7.2 has no model of a core, one with the same instructions stands in.
_A7 = Core("cortex-a7", "armv7", "a9", "cortex_a7", "cortex-a7", 32 * KIB, 512 * KIB, part=0xC07)
_A9 = Core("cortex-a9", "armv7", "a9", "cortex_a9+neon", "cortex-a9", 32 * KIB, 512 * KIB, part=0xC09)
_A15 = Core("cortex-a15", "armv7", "a9", "cortex_a15", "cortex-a15", 32 * KIB, 2048 * KIB, part=0xC0F)
_A53 = Core("cortex-a53", "aarch64", "a53", "cortex_a53-aes-sha2", "cortex-a53", 32 * KIB, 512 * KIB, part=0xD03)
_A55 = Core("cortex-a55", "aarch64", "a55", "cortex_a55-aes-sha2", "cortex-a76", 32 * KIB, 512 * KIB, True, True, 0xD05)
_A72 = Core("cortex-a72", "aarch64", "a72", "cortex_a72-aes-sha2", "cortex-a72", 32 * KIB, 1024 * KIB, part=0xD08)
_A73 = Core("cortex-a73", "aarch64", "a72", "cortex_a73-aes-sha2", "cortex-a72", 64 * KIB, 1024 * KIB, part=0xD09)
_A76 = Core("cortex-a76", "aarch64", "a76", "cortex_a76", "cortex-a76", 64 * KIB, 2048 * KIB, True, True, 0xD0B)
_PORTABLE = Core("portable", "native", "portable", "native", "", 32 * KIB, 1024 * KIB)


def _in_32_bit_mode(core: Core) -> Core:
    name, zig_cpu = f"{core.name}-32bit", f"{core.zig_cpu}-crypto"
    return replace(core, name=name, architecture="armv7", tuning="a9", zig_cpu=zig_cpu, qemu_cpu="max")


CORES = {
    core.name: core
    for core in (_PORTABLE, _A7, _A9, _A15, _A53, _in_32_bit_mode(_A53), _A55, _A72, _in_32_bit_mode(_A72), _A73, _A76)
}
