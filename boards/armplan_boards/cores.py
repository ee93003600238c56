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
    """Both are peak rates, per cycle."""

    miss_cycles: float
    """The cost of a miss in the last-level cache."""

    line_bytes: int
    cycles_per_instruction: float
    """Of the scalar code around the kernels' inner loops."""

    copied_bytes: float
    """How many cached bytes `memcpy` moves in a cycle."""

    @property
    def cycles_per_missed_byte(self) -> float:
        return self.miss_cycles / self.line_bytes


# fmt: off
RATES: dict[Tuning, Rates] = {
    #                 MACs         miss    line   cycles per   copied
    #                 int8  float  cycles  bytes  instruction  bytes
    "a9":       Rates(4,    2,     54,     32,    0.9,         3.5),
    "a53":      Rates(4,    4,     35,     64,    0.9,         5),
    "a55":      Rates(16,   4,     35,     64,    0.9,         5),
    "a72":      Rates(8,    4,     32,     64,    0.55,        7),
    "a76":      Rates(32,   8,     8,      64,    0.4,         14),
    "portable": Rates(16,   8,     13,     64,    0.4,         14),
}
# fmt: on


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
    """The last-level cache, which all the cores of this kind share. Each has an L1 of its own."""

    dot_product: bool = False
    fp16: bool = False
    part: int | None = None
    """The `CPU part` of /proc/cpuinfo."""

    features: tuple[str, ...] = ()
    """The `Features` of /proc/cpuinfo that its code uses."""

    in_32_bit_mode: str | None = None
    """For an AArch64 core, the name of the core to build for when the userland is 32-bit."""

    @property
    def out_of_order(self) -> bool:
        """Whether its kernels are written for a NEON unit that issues out of order."""
        return self.tuning in ("a72", "a76")

    @property
    def may_meet_a53(self) -> bool:
        """Whether its code can run on a Cortex-A53, which is also the little core beside an A72 or an A73."""
        return self.architecture == "aarch64" and not self.dot_product

    @property
    def modelled_as(self) -> str | None:
        """The core whose pipeline the cost model describes. For most cores that is another one, which is only alike."""
        return None if self.architecture == "native" else f"cortex-{'a53' if self.tuning == 'a55' else self.tuning}"

    @property
    def rates(self) -> Rates:
        return RATES[self.tuning]


KIB = 1024

ARMV7VE_FEATURES = ("neon", "vfpv4", "idiva")
_ARMV8_2_FEATURES = ("asimd", "atomics", "asimdrdm", "asimdhp", "asimddp")


def _armv7(model: str, part: int, zig_cpu: str, l2_kib: int, features: tuple[str, ...]) -> Core:
    name = f"cortex-{model}"
    return Core(name, "armv7", "a9", zig_cpu, name, 32 * KIB, l2_kib * KIB, part=part, features=features)


def _aarch64(
    model: str,
    part: int,
    tuning: Tuning,
    zig_cpu: str,
    qemu_model: str,
    cache_kib: tuple[int, int],
    features: tuple[str, ...],
    model_in_32_bit_mode: str,
) -> Core:
    return Core(
        name=f"cortex-{model}",
        architecture="aarch64",
        tuning=tuning,
        zig_cpu=zig_cpu,
        qemu_cpu=f"cortex-{qemu_model}",
        l1_bytes=cache_kib[0] * KIB,
        l2_bytes=cache_kib[1] * KIB,
        dot_product="asimddp" in features,
        fp16="asimdhp" in features,
        part=part,
        features=features,
        in_32_bit_mode=f"cortex-{model_in_32_bit_mode}-32bit",
    )


def _as_32_bit(core: Core) -> Core:
    return replace(
        core,
        name=f"{core.name}-32bit",
        architecture="armv7",
        tuning="a9",
        zig_cpu=f"{core.zig_cpu}-crypto",
        qemu_cpu="max",
        features=(*ARMV7VE_FEATURES, "crc32"),
        in_32_bit_mode=None,
    )


# Each table goes from slow to fast. On a board with two kinds of core, code is built for the later one.
# Crypto is optional, and the Raspberry Pi lacks it, but LLVM's names imply it.
# Where QEMU 7.2 has no model of a core, one with the same instructions stands in.
_AARCH64 = (
    _aarch64("a53", 0xD03, "a53", "cortex_a53-aes-sha2", "a53", (32, 512), ("asimd",), "a53"),
    _aarch64("a72", 0xD08, "a72", "cortex_a72-aes-sha2", "a72", (32, 1024), ("asimd",), "a72"),
    _aarch64("a73", 0xD09, "a72", "cortex_a73-aes-sha2", "a72", (64, 1024), ("asimd",), "a72"),
    _aarch64("a55", 0xD05, "a55", "cortex_a55-aes-sha2", "a76", (32, 512), _ARMV8_2_FEATURES, "a53"),
    _aarch64("a76", 0xD0B, "a76", "cortex_a76", "a76", (64, 2048), _ARMV8_2_FEATURES, "a72"),
)
_ARMV7 = (
    _armv7("a9", 0xC09, "cortex_a9+neon", 512, ("neon",)),
    _armv7("a7", 0xC07, "cortex_a7", 512, ARMV7VE_FEATURES),
    _armv7("a15", 0xC0F, "cortex_a15", 2048, ARMV7VE_FEATURES),
    *(_as_32_bit(core) for core in _AARCH64 if core.in_32_bit_mode == f"{core.name}-32bit"),
)
_PORTABLE = Core("portable", "native", "portable", "native", "", 32 * KIB, 1024 * KIB)

CORES = {core.name: core for core in (_PORTABLE, *_AARCH64, *_ARMV7)}

FALLBACK_CORES = ("cortex-a76", "cortex-a53", "cortex-a53-32bit", "cortex-a9")
"""A CPU that is not listed gets the code of the first of these whose features it has."""
