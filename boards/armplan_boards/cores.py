"""The CPU cores that code can be built and tuned for."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Architecture: TypeAlias = Literal["armv7", "aarch64", "native"]
"""`native` is the compiling machine, whatever it is, in portable C."""

Tuning: TypeAlias = Literal["a9", "a53", "a55", "a72", "a76", "portable"]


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


KIB = 1024

# The A53 and A72 of the Raspberry Pi lack the crypto extension that their LLVM names imply.
CORES = {
    core.name: core
    for core in (
        Core("portable", "native", "portable", "native", "", 32 * KIB, 1024 * KIB),
        Core("cortex-a9", "armv7", "a9", "cortex_a9+neon", "cortex-a9", 32 * KIB, 512 * KIB),
        Core("cortex-a53", "aarch64", "a53", "cortex_a53-aes-sha2", "cortex-a53", 32 * KIB, 512 * KIB),
        Core("cortex-a72", "aarch64", "a72", "cortex_a72-aes-sha2", "cortex-a72", 32 * KIB, 1024 * KIB),
        Core("cortex-a76", "aarch64", "a76", "cortex_a76", "cortex-a76", 64 * KIB, 2048 * KIB, True, True),
    )
}
