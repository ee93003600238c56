"""The Makefile with which users rebuild a bundle with their own compiler."""

from string import Template

from armplan_boards import Core

from ..backends.source_paths import PACKAGE
from .sources import SCHEDULE_UNIT, SYSTEM_UNITS, Sources, core_macros

NEXT_LINE = " \\\n    "

GCC_NEON_FLOATS = (
    "-funsafe-math-optimizations -fno-associative-math -fno-reciprocal-math -fsigned-zeros -ftrapping-math"
)
"""On ARMv7, GCC puts float vectors on NEON only with the first flag. The rest take back what it would change."""


def makefile(sources: Sources, core: Core) -> bytes:
    api_units = (SCHEDULE_UNIT, *SYSTEM_UNITS)
    template = Template((PACKAGE / "native/Makefile").read_text(encoding="utf-8"))
    return template.safe_substitute(
        cpu_flags=cpu_flags(core),
        link_flags="-Wl,--fix-cortex-a53-843419" * core.may_meet_a53,
        gcc_flags=GCC_NEON_FLOATS * (core.architecture == "armv7"),
        libraries="-lm -lpthread" + " -ldl" * sources.loads_driver,
        plan_sources=NEXT_LINE.join(unit for unit in sources.plan_units if unit not in api_units),
        api_sources=NEXT_LINE.join(api_units),
    ).encode()


def cpu_flags(core: Core) -> str:
    """The flags that select the core, in a form that both GCC and Clang accept."""
    cpu = " ".join(
        [
            f"-mcpu={core.name.removesuffix('-32bit')}",
            *core_macros(core),
            *["-mfix-cortex-a53-835769"] * core.may_meet_a53,
        ]
    )
    return {"armv7": f"{cpu} -marm -mfpu=neon -mfloat-abi=hard", "aarch64": cpu, "native": ""}[core.architecture]
