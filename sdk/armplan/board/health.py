"""The board's clocks, temperature and throttle flags, and whether they affected a measurement."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..transports.base import COMMAND_SECONDS, Transport

# Only the shell's own commands: a stock board may have no others, and starting programs would raise the clock.
SCRIPT = """
    cd /sys || exit 0
    for file in devices/system/cpu/cpu[0-9]*/cpu_capacity \\
        devices/system/cpu/cpu[0-9]*/cpufreq/cpuinfo_max_freq \\
        devices/system/cpu/cpu[0-9]*/cpufreq/scaling_max_freq \\
        devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq \\
        devices/system/cpu/cpu[0-9]*/cpufreq/scaling_governor \\
        class/thermal/thermal_zone*/temp class/thermal/cooling_device*/type class/thermal/cooling_device*/cur_state \\
        bus/iio/devices/*/name bus/iio/devices/*/in_temp* \\
        class/hwmon/*/name class/hwmon/*/in0_lcrit_alarm devices/platform/soc*/*firmware/get_throttled
    do
        read -r value < "$file" && echo "$file $value"
    done
    echo "vcgencmd $(vcgencmd get_throttled)"
"""

HOT_CELSIUS = 80
"""A Raspberry Pi starts to throttle at this temperature. Other boards' limits are near it."""

BIG_CAPACITY = 0.8
"""A core is big if its capacity is above this share of the largest, as in the runtime's cpus.c."""

UNDERVOLTAGE = "undervoltage"
FIRMWARE_FLAGS = (UNDERVOLTAGE, "a capped clock", "throttling", "the soft temperature limit")
"""The Raspberry Pi's flags. Bits from 0 give the present state, and bits from 16 any time since boot."""

ZYNQ_SENSORS = ("xadc", "ams", "xilinx-ams")


@dataclass(frozen=True)
class Clock:
    cpu: int
    governor: str
    mhz: int
    limit_mhz: int
    """The most that the governor may choose now."""

    top_mhz: int


@dataclass(frozen=True)
class Health:
    """What the board does not report is empty or None."""

    clocks: tuple[Clock, ...] = ()
    """The clocks of the big cores, where the runtime puts the work."""

    big_cores: int | None = None
    """This is set only where there are little cores too."""

    celsius: float | None = None
    """The hottest sensor."""

    flags: tuple[str, ...] = ()
    flags_since_boot: tuple[str, ...] = ()

    @staticmethod
    def read(transport: Transport) -> Health:
        lines = (line.partition(" ") for line in transport.execute(SCRIPT, COMMAND_SECONDS).output.splitlines())
        files = {path: value for path, _, value in lines if value}
        capacities = {int(cpu): int(value) for cpu, value in _matching(files, r".*/cpu(\d+)/cpu_capacity").items()}
        little = {cpu for cpu, capacity in capacities.items() if capacity <= BIG_CAPACITY * max(capacities.values())}
        firmware = _firmware_bits(files)
        return Health(
            tuple(clock for clock in _clocks(files) if clock.cpu not in little),
            len(capacities) - len(little) if little else None,
            max(_temperatures(files), default=None),
            tuple(dict.fromkeys([*_named_flags(firmware), *_kernel_flags(files)])),
            _named_flags(firmware >> 16),
        )

    @property
    def full_speed_mhz(self) -> int | None:
        """The clock under load. Between runs, most governors have already lowered it."""
        fixed = ("powersave", "userspace")
        return max((clock.mhz if clock.governor in fixed else clock.limit_mhz for clock in self.clocks), default=None)


def timing_warnings(before: Health, after: Health, threads: int) -> Iterator[str]:
    """Why times taken between these readings may not be the board's best, each with its remedy."""
    newly = [flag for flag in after.flags_since_boot if flag not in before.flags_since_boot]
    flags = dict.fromkeys([*before.flags, *after.flags, *newly])
    if UNDERVOLTAGE in flags:
        yield "the board reported undervoltage, which slows its clock. Use a stronger power supply and a short cable."
    if slowing := [flag for flag in flags if flag != UNDERVOLTAGE]:
        yield f"the board reported {' and '.join(slowing)}. Check its cooling and power, then measure again."
    if (celsius := max(before.celsius or 0, after.celsius or 0)) >= HOT_CELSIUS:
        yield f"the board reached {celsius:.0f} C, where many slow their clock. Cool it, then measure again."
    clocks = (*before.clocks, *after.clocks)
    if capped := next((clock for clock in clocks if clock.limit_mhz < clock.top_mhz), None):
        yield (
            f"CPU {capped.cpu} was limited to {capped.limit_mhz} of its {capped.top_mhz} MHz. "
            "Check its cooling, and scaling_max_freq in /sys/devices/system/cpu/cpufreq."
        )
    if slow := next(
        (clock for clock in clocks if clock.mhz < clock.limit_mhz and clock.governor != "performance"), None
    ):
        yield (
            f"the {slow.governor} governor had CPU {slow.cpu} at {slow.mhz} of {slow.limit_mhz} MHz. For steady "
            "times, run on the board: echo performance | sudo tee /sys/devices/system/cpu/cpufreq/*/scaling_governor"
        )
    if after.big_cores and threads > after.big_cores:
        yield f"some threads ran on little cores, and held up the rest. Try --threads {after.big_cores}."


def describe_change(before: Health, after: Health) -> Iterator[str]:
    if before != Health():
        yield f"Before: {_summary(before)}"
        yield f"After: {_summary(after)}"


def _summary(health: Health) -> str:
    clocks = dict.fromkeys(f"{clock.mhz} MHz ({clock.governor})" for clock in health.clocks)
    temperature = [] if health.celsius is None else [f"{health.celsius:.1f} C"]
    earlier = [f"{flag} since boot" for flag in health.flags_since_boot if flag not in health.flags]
    return ", ".join([*clocks, *temperature, *health.flags, *earlier]) or "no clock or temperature is reported"


def _matching(files: Mapping[str, str], pattern: str) -> dict[str, str]:
    """The values of the files whose paths match, by the pattern's one group."""
    return {match[1]: value for path, value in files.items() if (match := re.fullmatch(pattern, path))}


def _clocks(files: Mapping[str, str]) -> Iterator[Clock]:
    governors = _matching(files, r".*/cpu(\d+)/cpufreq/scaling_governor")
    for cpu in sorted(governors, key=int):
        names = ("scaling_cur_freq", "scaling_max_freq", "cpuinfo_max_freq")
        kilohertz = [files.get(f"devices/system/cpu/cpu{cpu}/cpufreq/{name}", "") for name in names]
        if all(map(str.isdigit, kilohertz)):  # some drivers say "<unknown>"
            yield Clock(int(cpu), governors[cpu], *(round(int(value) / 1000) for value in kilohertz))


def _temperatures(files: Mapping[str, str]) -> Iterator[float]:
    yield from (int(value) / 1000 for value in _matching(files, r"(.*/thermal_zone\d+)/temp").values())
    # A Zynq has no thermal zone: its sensors are analogue inputs. On a ZynqMP those are channels 7, 8 and 20.
    for stem, raw in _matching(files, r"(bus/iio/.*/in_temp\d+_.*)raw").items():
        name = files.get(f"{stem.rpartition('/')[0]}/name", "")
        if name.endswith(ZYNQ_SENSORS) and f"{stem}offset" in files and f"{stem}scale" in files:
            yield round((int(raw) + float(files[f"{stem}offset"])) * float(files[f"{stem}scale"]) / 1000, 1)


def _firmware_bits(files: Mapping[str, str]) -> int:
    """Newer kernels have dropped the file, and only some users may run vcgencmd."""
    said = [*_matching(files, r"(.*)/get_throttled").values(), files.get("vcgencmd", "").removeprefix("throttled=0x")]
    return next((int(text, 16) for text in said if re.fullmatch("[0-9a-f]+", text)), 0)


def _named_flags(bits: int) -> tuple[str, ...]:
    return tuple(flag for bit, flag in enumerate(FIRMWARE_FLAGS) if bits >> bit & 1)


def _kernel_flags(files: Mapping[str, str]) -> Iterator[str]:
    for monitor, alarm in _matching(files, r"(.*)/in0_lcrit_alarm").items():
        if alarm != "0" and files.get(f"{monitor}/name") == "rpi_volt":
            yield UNDERVOLTAGE
    for device, state in _matching(files, r"(.*)/cur_state").items():
        if state != "0" and "cpufreq" in files.get(
            f"{device}/type", ""
        ):  # a fan is a cooling device too, but does not throttle
            yield "thermal throttling"
