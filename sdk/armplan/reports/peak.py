"""The most multiply-accumulates a second that a board could do."""

from dataclasses import dataclass

from armplan_boards.cores import RATES, Core


@dataclass(frozen=True)
class Peak:
    """For all the threads together, in GMAC/s."""

    mhz: float
    int8: float
    float32: float

    def of(self, dtype: str) -> float:
        return {"int8": self.int8, "uint8": self.int8, "float16": 2 * self.float32}.get(dtype, self.float32)


def peak_rate(core: Core, mhz: float | None, threads: int) -> Peak | None:
    """None without a clock, and for a core that uses another core's tuning, since their peak rates differ."""
    family = core.name.removeprefix("cortex-").removesuffix("-32bit")
    rates = next((rates for tuning, rates in RATES.items() if tuning == family != "portable"), None)
    if rates is None or mhz is None:
        return None
    gigacycles = mhz * threads / 1000
    return Peak(mhz, rates.int8_macs * gigacycles, rates.float_macs * gigacycles)
