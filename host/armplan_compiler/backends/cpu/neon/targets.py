"""Chooses the instruction set and the pipeline model for a core."""

from armplan_boards.cores import Core

from .aarch64 import AArch64
from .armv7 import ArmV7
from .builder import NeonBuilder
from .pipelines import PIPELINES


def new_function(core: Core) -> NeonBuilder:
    return (ArmV7 if core.architecture == "armv7" else AArch64)(PIPELINES[core.tuning])
