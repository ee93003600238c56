"""The generator for a core."""

from armplan_boards.cores import Core

from .aarch64 import AArch64
from .armv7 import ArmV7
from .neon import Neon
from .pipelines import PIPELINES


def new_function(core: Core) -> Neon:
    return (ArmV7 if core.architecture == "armv7" else AArch64)(PIPELINES[core.tuning])
